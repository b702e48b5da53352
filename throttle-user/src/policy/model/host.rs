//! What a host does besides limiting. Only its own file can set these.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::values::keywords;

/// An interface that `run --auto` found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundInterface {
    /// As `status` shows it.
    pub name: String,
    pub device: String,
    /// The network namespace that holds it; `None` is the daemon's.
    pub namespace: Option<PathBuf>,
    pub has_gate: bool,
}

keywords! {
    HookEvent {
        SoftLimit = "soft_limit",
        Shedding = "shedding",
        Level = "level",
        Recovered = "recovered",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub on: Vec<HookEvent>,
    pub action: HookAction,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookAction {
    /// A program and its arguments; never empty.
    Command(Vec<String>),
    /// HTTP or HTTPS. Its path often holds a token, so it is not for logs.
    Url(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metrics {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Fleet {
    pub etcd: Vec<String>,
    /// Ends with `/`.
    pub prefix: String,
    /// This host's name in the fleet; `None` is its hostname.
    pub host: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            etcd: Vec::new(),
            prefix: "/throttle/".into(),
            host: None,
            labels: BTreeMap::new(),
            ca_file: None,
            cert_file: None,
            key_file: None,
            user: None,
            password_file: None,
        }
    }
}

impl Fleet {
    /// Whether the endpoints are reached over TLS.
    pub fn uses_tls(&self) -> bool {
        self.etcd.iter().any(|url| url.starts_with("https:"))
    }

    /// A key that does not fit the others, and why.
    pub fn flaw(&self) -> Option<(&'static str, &'static str)> {
        let plain = self.etcd.iter().any(|url| url.starts_with("http:"));
        let certificates = self.ca_file.is_some() || self.cert_file.is_some();
        let flaws = [
            (self.etcd.is_empty(), "etcd", "name at least one URL"),
            (
                plain && self.uses_tls(),
                "etcd",
                "use https:// for all or for none",
            ),
            (
                plain && certificates,
                "etcd",
                "certificates need URLs that begin with https://",
            ),
            (
                self.cert_file.is_some() != self.key_file.is_some(),
                "cert_file",
                "give both `cert_file` and `key_file`",
            ),
            (
                self.user.is_some() != self.password_file.is_some(),
                "user",
                "give both `user` and `password_file`",
            ),
        ];
        flaws
            .into_iter()
            .find(|(found, ..)| *found)
            .map(|(_, key, flaw)| (key, flaw))
    }
}
