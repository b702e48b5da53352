//! What is protected, and the budgets that protect it. Shares are fractions: 80% is 0.8.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use throttle_common::admission::protocol::Declared as Protocol;

use super::values::{Priority, keywords};

keywords! {
    #[derive(Default)]
    Direction {
        #[default]
        Inbound = "inbound",
        Outbound = "outbound",
    }
}

keywords! {
    #[derive(Default)]
    Algorithm {
        #[default]
        Auto = "auto",
        Gradient = "gradient",
        Gradient2 = "gradient2",
        Vegas = "vegas",
        Aimd = "aimd",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limit {
    #[default]
    Adaptive,
    /// At least 1.
    Fixed(u32),
}

/// One budget. Its services have one direction, and either all or none of them take turns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    /// That of its service, unless `shared`.
    pub name: String,
    /// Whether it comes from a `[[pool]]`.
    pub shared: bool,
    pub limit: Limit,
    pub algorithm: Algorithm,
    pub min_limit: Option<u32>,
    pub max_limit: Option<u32>,
    pub queue_allowance: Option<u32>,
    pub patience: Option<Duration>,
    pub latency_target: Option<Duration>,
    /// A share of the limit.
    pub soft_limit: Option<f64>,
    pub queue: Option<Queue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub length: u32,
    pub wait: Duration,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            length: 100,
            wait: Duration::from_secs(2),
        }
    }
}

/// No two services have the same direction, transport, port and address, or the same socket.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub name: String,
    /// 0 on a Unix socket.
    pub port: u16,
    /// An absolute path.
    pub socket: Option<PathBuf>,
    /// The server's address; `None` is any. The service that names an address wins.
    pub address: Option<IpAddr>,
    pub protocol: Protocol,
    pub direction: Direction,
    /// The name of one of the policy's pools.
    pub pool: String,
    pub priority: Priority,
    /// The name of the level from which it is switched off.
    pub off_at: Option<String>,
    /// In lower case. `host` is matched with tenants' hosts, `x-forwarded-for` with their
    /// sources, and any other with their keys.
    pub tenant_header: Option<String>,
    pub probe: Option<Probe>,
    /// Whether the config gave `probe`, if only as "none".
    pub is_probe_stated: bool,
    pub routes: Vec<Route>,
    /// Whether a request counts until its response ends. `None` is wherever a fixed cap applies.
    pub strict: Option<bool>,
    /// Whether a refusal lets the page that made the request read it.
    pub cors: bool,
    /// Whether TLS and plain TCP are refused as they connect, which also fails a TCP health check.
    /// `None` is for all but listed proxies.
    pub reset_syns: Option<bool>,
    /// Only discovery sets these: that `--auto` found it, whether its program is a web server, if that is
    /// known, and its pod.
    pub is_found: bool,
    pub is_web_server: Option<bool>,
    pub pod: Option<Pod>,
}

impl Service {
    /// Whether `auto` takes TLS for HTTPS when a client does not say what it speaks.
    pub fn is_probably_web(&self) -> bool {
        (self.is_web_server).unwrap_or_else(|| Self::is_web_port(self.port))
    }

    pub const fn is_web_port(port: u16) -> bool {
        matches!(
            port,
            443 | 3000 | 4000 | 4443 | 5000 | 8000..=8099 | 8443 | 8888 | 9443
        )
    }
}

/// The Kubernetes pod that a service was found in.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
}

impl Default for Service {
    fn default() -> Self {
        Self {
            name: String::new(),
            port: 0,
            socket: None,
            address: None,
            protocol: Protocol::default(),
            direction: Direction::default(),
            pool: String::new(),
            priority: Priority::default(),
            off_at: None,
            tenant_header: None,
            probe: None,
            is_probe_stated: false,
            routes: Vec::new(),
            strict: None,
            cors: true,
            reset_syns: None,
            is_found: false,
            is_web_server: None,
            pod: None,
        }
    }
}

/// Times an HTTP `GET` of `path`, or without one the first reply on a new connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub path: Option<String>,
    /// `None` is the service's port.
    pub port: Option<u16>,
    pub interval: Duration,
}

impl Default for Probe {
    fn default() -> Self {
        // Ten samples a second are enough to act within a second or two, and no load on a server.
        Self {
            path: None,
            port: None,
            interval: Duration::from_millis(100),
        }
    }
}

keywords! {
    /// How a route's path is compared with a request's.
    #[derive(Default)]
    Matching {
        /// Byte by byte: `/health` takes `/healthcare` too.
        Prefix = "prefix",
        /// `/health` takes `/health`, `/health/db` and `/health?full`.
        #[default]
        Segments = "segments",
    }
}

/// No two routes of a service have the same method and path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Unique in its service; by default its method and path.
    pub name: String,
    /// In upper case; `None` is any.
    pub method: Option<String>,
    /// A prefix in ASCII that begins with `/`.
    pub path: String,
    pub matching: Matching,
    /// `None` is the service's.
    pub strict: Option<bool>,
    /// `None` is the service's.
    pub priority: Option<Priority>,
    /// At least 1.
    pub cost: u32,
    pub exempt: bool,
    pub off_at: Option<String>,
}

impl Route {
    /// With escapes decoded, parameters left out and repeated slashes folded, as the programs read
    /// a request's path.
    pub fn matched_path(&self) -> Vec<u8> {
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
        let (mut rest, mut decoded) = (self.path.as_bytes(), Vec::new());
        while let [first, tail @ ..] = rest {
            let escaped = match (first, tail) {
                (b'%', [high, low, ..]) => digit(*high).zip(digit(*low)),
                _ => None,
            };
            decoded.push(escaped.map_or(*first, |(high, low)| high << 4 | low));
            rest = &tail[if escaped.is_some() { 2 } else { 0 }..];
        }
        let mut is_in_parameters = false;
        decoded.retain(|&byte| {
            is_in_parameters = byte == b';' || (is_in_parameters && byte != b'/');
            !is_in_parameters
        });
        decoded.dedup_by(|a, b| (*a, *b) == (b'/', b'/'));
        decoded
    }
}

impl Default for Route {
    fn default() -> Self {
        Self {
            name: String::new(),
            method: None,
            path: "/".into(),
            matching: Matching::default(),
            strict: None,
            priority: None,
            cost: 1,
            exempt: false,
            off_at: None,
        }
    }
}

/// A step of degradation, by demand over capacity. `leave` is below `enter`.
#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    pub name: String,
    pub enter: f64,
    pub leave: f64,
    pub hold: Duration,
}
