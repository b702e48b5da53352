//! Finds what to protect, on a host (`--auto`) or a Kubernetes node (`--kubernetes`).
//!
//! It only reads. What it finds becomes a layer of the policy, which the config overrides.

mod containers;
mod host;
mod kubernetes;
mod listeners;
mod processes;
mod programs;
mod proxies;

use std::net::IpAddr;

use anyhow::Result;

pub use self::host::{Host, Inventory};
pub use self::kubernetes::Pods;
pub use self::listeners::Listener;
pub use self::processes::Owners;
use crate::policy::{Discovered, Pool, Service};

/// The result of one look.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub layer: Discovered,
    /// What is left alone on purpose, and why; a line each.
    pub left_alone: Vec<String>,
}

pub trait Finder: Send {
    /// Cheap enough to call each second.
    fn look(&mut self) -> Result<Findings>;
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
