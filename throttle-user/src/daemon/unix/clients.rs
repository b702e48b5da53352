//! Who connects to each service, by cgroup. The programs go on the cgroups of proxies, and on no other.

use std::collections::{BTreeMap, HashSet};
use std::ffi::CStr;
use std::time::{Duration, Instant};

use anyhow::Result;
use throttle_common::admission::unix::layout::{Client as ClientCounters, ClientKey};

use super::gaps::{self, MEMORY, Obstacle};
use crate::api::protection::Gap;
use crate::api::unix as api;
use crate::discovery;
use crate::kernel::cgroup::Cgroup;
use crate::kernel::sockets;
use crate::kernel::unix::{Attachment, Hooks};

/// A client without the programs is forgotten after this long, and judged afresh if it comes again.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(1);
/// Of each service: the busiest.
const CLIENTS_SHOWN: usize = 8;

#[derive(Default)]
pub struct Clients {
    /// By the ids of the service and the cgroup.
    known: BTreeMap<(u16, u64), Client>,
    /// By id.
    cgroups: BTreeMap<u64, Result<(Cgroup, Attachment), Obstacle>>,
}

struct Client {
    counts: ClientCounters,
    /// Its part of the service's recent connections.
    weight: f64,
    seen: Instant,
}

impl Clients {
    /// Returns whether a proxy has opened a connection that the programs did not see.
    pub fn update(&mut self, hooks: &Hooks, is_service: impl Fn(u16) -> bool) -> Result<bool> {
        let (now, mut has_missed) = (Instant::now(), false);
        for (key, counts) in hooks.clients.entries()? {
            let service = key.service as u16;
            let earlier = self.known.get(&(service, key.cgroup)).map(|it| it.counts);
            let earlier = earlier.unwrap_or_default();
            let new = counts.connections.saturating_sub(earlier.connections) as f64;
            if new == 0.0 {
                continue;
            }
            let kept = (-new / MEMORY).exp();
            (self.known.range_mut((service, 0)..=(service, u64::MAX)))
                .for_each(|(_, it)| it.weight *= kept);
            let weight = self
                .known
                .get(&(service, key.cgroup))
                .map_or(0.0, |it| it.weight)
                + (1.0 - kept);
            let client = Client {
                counts,
                weight,
                seen: now,
            };
            if is_service(service) && self.is_undecided(key.cgroup) {
                (self.cgroups).insert(key.cgroup, attach(hooks, key.cgroup, &client.program()));
            }
            self.known.insert((service, key.cgroup), client);
            has_missed |=
                counts.missed > earlier.missed && self.obstacle(service, key.cgroup).is_none();
        }
        self.prune(hooks, is_service, now)?;
        Ok(has_missed)
    }

    pub fn report(&self, service: u16) -> Vec<api::Client> {
        let clients = self.busiest(service).into_iter().take(CLIENTS_SHOWN);
        let report = clients.map(|(cgroup_id, client)| api::Client {
            program: client.program(),
            pid: client.counts.pid,
            cgroup_id,
            obstacle: self.obstacle(service, cgroup_id).map(Obstacle::to_string),
        });
        report.collect()
    }

    /// That of the busiest client which cannot be refused, and the share of all such.
    pub fn gap(&self, service: u16) -> Option<(Gap, f64)> {
        let clients = self.busiest(service);
        let hindered =
            || (clients.iter()).filter_map(|(id, it)| Some((it, self.obstacle(service, *id)?)));
        let (client, obstacle) = hindered().next()?;
        let all: f64 = clients.iter().map(|(_, it)| it.weight).sum();
        let share = hindered().map(|(it, _)| it.weight).sum::<f64>() / all;
        Some((gaps::of_client(&client.program(), obstacle), share))
    }

    fn busiest(&self, service: u16) -> Vec<(u64, &Client)> {
        let clients = self.known.range((service, 0)..=(service, u64::MAX));
        let mut clients: Vec<_> = clients.map(|(key, it)| (key.1, it)).collect();
        clients.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
        clients
    }

    fn obstacle(&self, service: u16, cgroup: u64) -> Option<&Obstacle> {
        let is_elsewhere = self.known.get(&(service, cgroup))?.counts.is_elsewhere != 0;
        (self.cgroups.get(&cgroup)?.as_ref().err()).or(is_elsewhere.then_some(&Obstacle::Elsewhere))
    }

    /// A proxy's own start-up script may have been the first to connect.
    fn is_undecided(&self, cgroup: u64) -> bool {
        matches!(
            self.cgroups.get(&cgroup),
            None | Some(Err(Obstacle::NoProxy))
        )
    }

    fn prune(
        &mut self,
        hooks: &Hooks,
        is_service: impl Fn(u16) -> bool,
        now: Instant,
    ) -> Result<()> {
        let gone = self.known.extract_if(.., |(service, cgroup), client| {
            let is_there = match self.cgroups.get(cgroup) {
                Some(Ok((cgroup, _))) => cgroup.exists(),
                _ => now < client.seen + FORGOTTEN_AFTER,
            };
            !is_there || !is_service(*service)
        });
        let gone: Vec<_> = gone.map(|(key, _)| key).collect();
        if gone.is_empty() {
            return Ok(());
        }
        for (service, cgroup) in gone {
            let service = service.into();
            hooks.clients.remove(&ClientKey { cgroup, service })?;
        }
        let in_use: HashSet<u64> = self.known.keys().map(|(_, cgroup)| *cgroup).collect();
        self.cgroups.retain(|id, _| in_use.contains(id));
        for (path, _) in hooks.paths.entries()? {
            if !in_use.contains(&path.cgroup) {
                hooks.paths.remove(&path)?;
            }
        }
        Ok(())
    }
}

impl Client {
    fn program(&self) -> String {
        let name = CStr::from_bytes_until_nul(&self.counts.program).unwrap_or_default();
        name.to_string_lossy().into_owned()
    }
}

/// A proxy is known by its name, or by having a port open to clients.
fn attach(hooks: &Hooks, id: u64, program: &str) -> Result<(Cgroup, Attachment), Obstacle> {
    let listens = || {
        let listeners = sockets::tcp_listeners().unwrap_or_default();
        listeners.iter().any(|it| it.cgroup == Some(id))
    };
    if !discovery::is_proxy(program) && !listens() {
        return Err(Obstacle::NoProxy);
    }
    let cgroup = Cgroup::of_server(id).map_err(|it| Obstacle::Cgroup(format!("{it:#}")))?;
    let attachment = (hooks.attach(&cgroup)).map_err(|it| Obstacle::Cgroup(format!("{it:#}")))?;
    Ok((cgroup, attachment))
}
