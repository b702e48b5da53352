//! Finds what to protect, on a host (`--auto`) or a Kubernetes node (`--kubernetes`).
//!
//! It only reads. What it finds becomes a layer of the policy, which the config overrides.

mod containers;
mod host;
mod inventory;
mod kubernetes;
mod listeners;
mod processes;
mod programs;
mod proxies;
mod site;
mod unix;

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;

pub use self::host::Host;
pub use self::inventory::Inventory;
pub use self::kubernetes::Pods;
pub use self::listeners::Listener;
pub use self::processes::Owners;
pub use self::programs::is_proxy;

use crate::policy::{Discovered, Pool, Service};

/// A port or a socket stays protected for this long after it closes, so that a server that restarts
/// keeps what its controller has learned.
const LINGER: Duration = Duration::from_secs(3);

/// What the daemon has seen of the ports that were found.
#[derive(Default)]
pub struct Feedback {
    /// Those that have had traffic.
    pub used: HashSet<u16>,
    /// Those at which an overload would not be met.
    pub unprotected: HashSet<u16>,
    /// Whether some have found no place among the services.
    pub is_full: bool,
    pub socket_calls: Vec<SocketCall>,
}

/// The processes of a cgroup connect to a service on a Unix socket.
pub struct SocketCall {
    pub cgroup: u64,
    pub service: String,
    pub is_protected: bool,
}

pub trait Finder: Send {
    /// Cheap enough to call each second.
    fn look(&mut self, feedback: &Feedback) -> Result<Discovered>;
}

/// `service` at each of a server's addresses. They share `pool`, since they share a capacity.
fn at_each(addresses: &[Option<IpAddr>], service: &Service, pool: &Pool) -> Vec<(Service, Pool)> {
    let mut pool = pool.clone();
    if !pool.shared && addresses.len() > 1 {
        (pool.shared, pool.name) = (true, format!("{}-all", service.name));
    }
    let copies = addresses.iter().enumerate().map(|(position, address)| {
        let mut copy = service.clone();
        (copy.address, copy.pool) = (*address, pool.name.clone());
        if position > 0 {
            copy.name = format!("{}-{}", service.name, position + 1);
        }
        (copy, pool.clone())
    });
    copies.collect()
}
