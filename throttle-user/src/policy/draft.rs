//! A policy while its layers are being read: not yet validated.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::busy_page::PageFile;
use super::{Policy, Pool, Protocol, Service, Verdict};

#[derive(Clone, Default)]
pub(super) struct Draft {
    /// All but services and levels. Its pools are those of `[[pool]]` tables.
    pub policy: Policy,
    pub services: Vec<ServiceDraft>,
    pub levels: Vec<LevelDraft>,
    pub list_files: Vec<ListFile>,
    pub page_file: Option<PageFile>,
    /// Those prefixes of the fleet's blocks on which the host's own lists have the last word.
    pub listed_locally: HashSet<IpNet>,
}

#[derive(Clone, Default)]
pub(super) struct ServiceDraft {
    /// Its `port` is 0 until given, and its `pool` empty unless it shares one.
    pub service: Service,
    pub own_pool: Pool,
}

#[derive(Clone)]
pub(super) struct LevelDraft {
    pub name: String,
    pub enter: f64,
    /// Follows `enter` unless given.
    pub leave: Option<f64>,
    pub hold: Duration,
}

impl Default for LevelDraft {
    fn default() -> Self {
        Self {
            name: String::new(),
            enter: 1.0,
            leave: None,
            hold: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ListFile {
    pub path: PathBuf,
    pub verdict: Verdict,
    /// Where the config names it, in bytes.
    pub named_at: usize,
}

/// The name of a service that was given none, such as `http-8080`.
pub(super) fn default_service_name(
    protocol: Protocol,
    address: Option<std::net::IpAddr>,
    port: u16,
) -> String {
    match address {
        Some(address) => format!("{protocol}-{}", std::net::SocketAddr::new(address, port)),
        None => format!("{protocol}-{port}"),
    }
}
