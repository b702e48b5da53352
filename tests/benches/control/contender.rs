//! What protects the servers: throttle, or a proxy whose limit is their first number of workers.

use std::{
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use throttle::{
    control::Algorithm,
    demo::{Load, Results, Server},
};
use throttle_tests::{Daemon, Host, Lan, Process, require, wait_until};

use crate::rows::{PORT, Row, SERVICE_TIME};

const PROXY_PORT: u16 = 8081;

#[derive(Clone, Copy)]
pub enum Contender {
    Throttle(Algorithm),
    Nginx,
    Haproxy,
}

/// One contender's network, with everything running.
pub struct Site {
    daemons: Vec<Daemon>,
    proxies: Vec<Process>,
    servers: Vec<Server>,
    lan: Lan,
}

impl Contender {
    /// `auto` comes first.
    pub fn all() -> impl Iterator<Item = Self> {
        Algorithm::ALL
            .into_iter()
            .map(Self::Throttle)
            .chain([Self::Nginx, Self::Haproxy])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Throttle(algorithm) => algorithm.name(),
            Self::Nginx => "nginx limit_conn",
            Self::Haproxy => "HAProxy maxconn",
        }
    }

    pub fn set_up(self, row: &Row) -> Site {
        let mut site = Site {
            daemons: Vec::new(),
            proxies: Vec::new(),
            servers: Vec::new(),
            lan: Lan::new(row.servers.len()),
        };
        for (host, spec) in site.lan.servers.iter().zip(&row.servers) {
            site.servers
                .push(Server::start(host, spec.clone()).unwrap());
            let workers = spec.phases[0].workers;
            match self {
                Self::Throttle(algorithm) => site.daemons.push(host.start(&format!(
                    "[[service]]\nname = \"api\"\nport = {PORT}\nprotocol = \"http\"\nalgorithm = \"{algorithm}\"\n"
                ))),
                Self::Nginx => site.proxies.push(nginx(host, workers)),
                Self::Haproxy => site.proxies.push(haproxy(host, workers)),
            }
        }
        site
    }
}

impl Site {
    pub fn offer(&self, row: &Row) -> Results {
        let port = if self.proxies.is_empty() {
            PORT
        } else {
            PROXY_PORT
        };
        let servers: Vec<_> = (0..self.servers.len())
            .map(|index| SocketAddr::new(Lan::address4(index), port))
            .collect();
        let usual = Load::new(servers[0], row.streams.clone())
            .keep_alive()
            .timeout(Duration::from_secs(2));
        Load {
            retry_elsewhere: servers.len() > 1,
            servers,
            ..usual
        }
        .run(&self.lan.client)
        .unwrap()
    }
}

fn nginx(host: &Host, limit: usize) -> Process {
    let config = host.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
            events {{ worker_connections 1000; }}
            http {{
                access_log off;
                limit_conn_zone $server_port zone=all:1m;
                upstream model {{ server 127.0.0.1:{PORT}; keepalive {limit}; }}
                server {{
                    listen {PROXY_PORT};
                    limit_conn all {limit};
                    location / {{
                        proxy_pass http://model;
                        proxy_http_version 1.1;
                        proxy_set_header Connection '';
                    }}
                }}
            }}"
        ),
    );
    let mut command = host.command(require("nginx", "nginx"));
    listening(
        host,
        Process::spawn(command.arg("-p").arg(host.dir()).arg("-c").arg(config)),
    )
}

/// HAProxy queues what is over `maxconn`, here for one service time at most.
fn haproxy(host: &Host, limit: usize) -> Process {
    let config = host.write(
        "haproxy.cfg",
        format!(
            "global
                nbthread 1
                maxconn 400
            listen api
                mode http
                bind :{PROXY_PORT}
                timeout client 30s
                timeout server 30s
                timeout connect 1s
                timeout queue {}ms
                server model 127.0.0.1:{PORT} maxconn {limit}\n",
            SERVICE_TIME.as_millis()
        ),
    );
    let mut command = host.command(require("haproxy", "haproxy"));
    listening(
        host,
        Process::spawn(command.args(["-db", "-f"]).arg(config)),
    )
}

fn listening(host: &Host, proxy: Process) -> Process {
    wait_until("the proxy to listen", || {
        host.enter(|| TcpStream::connect(("127.0.0.1", PROXY_PORT)).is_ok())
    });
    proxy
}
