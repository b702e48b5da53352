//! HTTPS servers of three stacks, whose flights and tickets differ.
//!
//! Each answers `GET /N` after N milliseconds with `<SUBJECT>`, of the client's certificate if it has
//! verified one. It asks for a certificate on one of its two ports, and serves those who have none too.

use throttle_tests::servers::{nginx, start, wait_for_listener};
use throttle_tests::{Host, Process};

use super::programs::{go, java};

/// Of the plain HTTP server behind nginx.
const BACKEND_PORT: u16 = 7000;

/// The value is its first port.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    Nginx = 7010,
    Go = 7020,
    Jdk = 7030,
}

impl Server {
    pub const ALL: [Self; 3] = [Self::Nginx, Self::Go, Self::Jdk];

    pub fn port(self, asks_for_certificate: bool) -> u16 {
        self as u16 + u16::from(asks_for_certificate)
    }

    pub fn start(self, host: &Host) -> Process {
        let ports @ [port, asking] = [false, true].map(|asks| self.port(asks));
        let process = match self {
            Self::Nginx => {
                let location =
                    format!("location / {{ proxy_pass http://127.0.0.1:{BACKEND_PORT}; }}");
                let http = format!(
                    "ssl_protocols TLSv1.2 TLSv1.3;
                     ssl_certificate site.pem;
                     ssl_certificate_key site.key;
                     ssl_client_certificate clients.pem;
                     proxy_set_header Client $ssl_client_s_dn;
                     server {{ listen {port} ssl; {location} }}
                     server {{ listen {asking} ssl; ssl_verify_client optional; {location} }}"
                );
                nginx(host, &http, port)
            }
            Self::Go => {
                let mut go = go(host, "server", &[port, asking, BACKEND_PORT]);
                start(host, &mut go, BACKEND_PORT)
            }
            Self::Jdk => start(host, &mut java(host, "server", &ports), port),
        };
        for port in ports {
            wait_for_listener(host, port);
        }
        process
    }
}
