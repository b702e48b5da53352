//! What well-known programs and ports are for.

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

/// The program decides, if it is known; otherwise the port.
pub fn purpose(program: Option<&str>, port: u16) -> Purpose {
    let program = program.unwrap_or_default();
    let known = (PROGRAMS.iter()).find(|(_, names)| names.iter().any(|it| program.starts_with(it)));
    match (known, port) {
        (_, 22) => Purpose::Management,
        (Some((purpose, _)), _) => *purpose,
        (None, 25 | 53 | 631 | 3306 | 5432 | 5672 | 6379 | 11211 | 27017) => Purpose::NotWeb,
        (None, 3000 | 4000 | 5000 | 8000..=8099 | 8888) => Purpose::Web,
        (None, _) => Purpose::Unknown,
    }
}
