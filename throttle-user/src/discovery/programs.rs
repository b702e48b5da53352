//! What well-known programs and ports are for.

use crate::policy::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Operators and orchestrators need it most during an overload.
    Management,
    /// Passes a published port on to a container.
    PortForwarder,
    Proxy,
    /// Known to speak no HTTP, or to stand behind no proxy.
    NotWeb,
    /// Probably a web application.
    Web,
    Unknown,
}

/// By the start of a process's name, which the kernel cuts at 15 bytes.
#[rustfmt::skip]
const PROGRAMS: [(Purpose, &[&str]); 5] = [
    (Purpose::Management, &[
        "sshd", "dropbear", "kubelet", "kube-", "etcd", "containerd", "dockerd", "crio",
        "consul", "nomad", "tailscaled", "node_exporter", "prometheus-node", "systemd-resolve",
    ]),
    (Purpose::PortForwarder, &["docker-proxy", "conmon", "rootlessport"]),
    (Purpose::Proxy, &[
        "nginx", "openresty", "haproxy", "caddy", "envoy", "traefik", "apache2", "httpd",
        "lighttpd", "varnishd", "cache-main",
    ]),
    (Purpose::NotWeb, &[
        "redis", "valkey", "postgres", "pgbouncer", "mysqld", "mariadbd", "mongo", "memcached",
        "php-fpm", "uwsgi", "exim", "cupsd", "dnsmasq", "named", "unbound",
    ]),
    (Purpose::Web, &["gunicorn", "uvicorn", "daphne", "hypercorn", "granian", "puma", "unicorn"]),
];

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

fn known(program: Option<&str>) -> Option<Purpose> {
    let program = program?;
    let known = (PROGRAMS.iter()).find(|(_, names)| names.iter().any(|it| program.starts_with(it)));
    known.map(|(purpose, _)| *purpose)
}

/// The program decides, if it is known; otherwise the port.
pub fn purpose(program: Option<&str>, port: u16) -> Purpose {
    match (known(program), port) {
        (_, 22) => Purpose::Management,
        (Some(purpose), _) => purpose,
        (None, _) if NOT_WEB_PORTS.contains(&port) => Purpose::NotWeb,
        (None, _) if Service::is_web_port(port) => Purpose::Web,
        (None, _) => Purpose::Unknown,
    }
}
