//! What well-known programs and ports are for.

use crate::policy::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Operators and orchestrators need it most during an overload.
    Management,
    /// Passes a published port on to a container.
    PortForwarder,
    Proxy,
    /// Known to speak no HTTP.
    NotWeb,
    /// Probably a web application.
    Web,
    Unknown,
}

/// Whole names, as the kernel cuts them at 15 bytes. A version may follow one.
#[rustfmt::skip]
const PROGRAMS: [(Purpose, &[&str]); 5] = [
    (Purpose::Management, &[
        "sshd", "sshd-session", "dropbear", "tailscaled", "systemd-resolve", "node_exporter", "prometheus-node",
        "containerd", "dockerd", "crio", "cri-dockerd", "consul", "nomad", "etcd",
        "kubelet", "kube-apiserver", "kube-controller", "kube-scheduler", "kube-proxy", "kube-router", "kube-vip",
        "kube-rbac-proxy", "k3s", "k3s-server", "k3s-agent", "k0s", "rke2", "kubelite", "k8s-dqlite",
        "cluster-agent", "konnectivity-se", "cilium-agent", "cilium-operator", "calico-node", "calico-typha",
    ]),
    (Purpose::PortForwarder, &["docker-proxy", "conmon", "rootlessport"]),
    (Purpose::Proxy, &[
        "nginx", "nginx-debug", "openresty", "haproxy", "caddy", "envoy", "traefik", "apache2", "httpd",
        "httpd-prefork", "httpd-worker", "httpd-event", "lighttpd", "varnishd", "cache-main",
    ]),
    (Purpose::NotWeb, &[
        "redis-server", "redis-sentinel", "valkey-server", "valkey-sentinel", "postgres", "postmaster", "pgbouncer",
        "mysqld", "mariadbd", "mongod", "mongos", "memcached", "exim", "cupsd", "dnsmasq", "named", "unbound",
    ]),
    (Purpose::Web, &[
        "gunicorn", "uvicorn", "daphne", "hypercorn", "granian", "puma", "unicorn", "php-fpm", "uwsgi", "uwsgi-core",
    ]),
];

/// Of etcd, and of Kubernetes' API server, kubelet, controller manager and scheduler, whatever bundles them.
const CONTROL_PLANE_PORTS: [u16; 6] = [2379, 2380, 6443, 10250, 10257, 10259];

/// Of mail, DNS, printing, databases and brokers, with and without TLS.
const NOT_WEB_PORTS: [u16; 21] = [
    25, 53, 465, 631, 636, 853, 993, 995, 1433, 3306, 5432, 5671, 5672, 6379, 6380, 6432, 8883,
    9042, 9093, 11211, 27017,
];

/// `None` unless the program says more than its port does.
pub fn is_web_server(program: Option<&str>, port: u16) -> Option<bool> {
    match known(program)? {
        Purpose::Web => Some(true),
        // A proxy can stand in front of a database too.
        Purpose::Proxy => Some(!NOT_WEB_PORTS.contains(&port)),
        _ => Some(false),
    }
}

pub fn is_proxy(program: &str) -> bool {
    known(Some(program)) == Some(Purpose::Proxy)
}

fn known(program: Option<&str>) -> Option<Purpose> {
    let program = program?;
    let is_version = |text: &str| text.chars().all(|it| it.is_ascii_digit() || it == '.');
    let is_named = |name: &&str| program.strip_prefix(name).is_some_and(is_version);
    let known = (PROGRAMS.iter()).find(|(_, names)| names.iter().any(is_named));
    known.map(|(purpose, _)| *purpose)
}

/// The program decides, if it is known; otherwise the port.
pub fn purpose(program: Option<&str>, port: u16) -> Purpose {
    match (known(program), port) {
        (_, 22) => Purpose::Management,
        (Some(purpose), _) => purpose,
        (None, _) if CONTROL_PLANE_PORTS.contains(&port) => Purpose::Management,
        (None, _) if NOT_WEB_PORTS.contains(&port) => Purpose::NotWeb,
        (None, _) if Service::is_web_port(port) => Purpose::Web,
        (None, _) => Purpose::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_known_by_its_whole_name() {
        for (purpose, names) in PROGRAMS {
            for name in names {
                assert!(name.len() <= 15, "the kernel would cut {name}");
                assert_eq!(known(Some(name)), Some(purpose));
                assert_eq!(known(Some(&format!("{name}8.2"))), Some(purpose));
                for other in ["ting-api", "-exporter", "_app"] {
                    assert_eq!(known(Some(&format!("{name}{other}"))), None);
                }
            }
        }
    }
}
