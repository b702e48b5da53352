//! `--auto`: the interfaces and listening ports of this host and its containers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::containers::{Container, Containers};
use super::inventory::Inventory;
use super::listeners::{Listener, plain_name};
use super::processes::Owners;
use super::proxies::Evidence;
use super::site::Site;
use super::unix::Applications;
use super::{Feedback, Finder, LINGER};
use crate::kernel::sockets::{self, Socket, State};
use crate::kernel::{self, TopologyWatch};
use crate::policy::limits::MAX_SERVICES;
use crate::policy::{Discovered, FoundInterface};

/// Nothing announces a new listener in a container, so each is examined in turn.
const CONTAINERS_PER_LOOK: usize = 4;
/// A proxy's connections are brief, so a command that runs once looks so many times, this far apart.
const LOOKS_OF_COMMAND: usize = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// Looks at this host again and again, and remembers what is dear to find out.
pub struct Host {
    watch: TopologyWatch,
    addresses: Vec<(String, IpAddr)>,
    containers: Containers,
    /// By the id of their namespace.
    container_sockets: HashMap<u64, Vec<Socket>>,
    /// The host's listening sockets, and when each was last seen.
    listening: BTreeMap<SocketAddr, (Socket, Instant)>,
    owners: Owners,
    evidence: Evidence,
    applications: Applications,
    /// The ports of services that have had clients.
    used: HashSet<u16>,
}

impl Host {
    pub fn new() -> Result<Self> {
        Ok(Self {
            watch: TopologyWatch::open()?,
            addresses: Vec::new(),
            containers: Containers::new(CONTAINERS_PER_LOOK),
            container_sockets: HashMap::new(),
            listening: BTreeMap::new(),
            owners: Owners::default(),
            evidence: Evidence::default(),
            applications: Applications::default(),
            used: HashSet::new(),
        })
    }

    /// For a command that runs once.
    pub fn after_watching() -> Result<Self> {
        let mut host = Self::new()?;
        for _ in 0..LOOKS_OF_COMMAND {
            if host.inventory()?.proxies().next().is_none() {
                break;
            }
            thread::sleep(BETWEEN_LOOKS);
            host.evidence.next_look = None;
        }
        Ok(host)
    }

    pub fn inventory(&mut self) -> Result<Inventory> {
        let has_changed = self.watch.refresh()?;
        if has_changed {
            self.addresses = kernel::addresses()?;
        }
        (self.containers).refresh(self.watch.topology(), has_changed)?;
        let mut sites = vec![self.own_site()?];
        sites.extend(self.container_sites());

        let sockets = sites.iter().flat_map(|site| &site.sockets);
        let listening = sockets.filter(|socket| socket.state == State::Listening);
        self.owners.update(listening.map(|socket| socket.inode));
        for site in &mut sites {
            site.listeners = Listener::among(&site.sockets, &self.owners);
        }
        let routes = self.evidence.update(&sites);
        Ok(Inventory { sites, routes })
    }

    fn own_site(&mut self) -> Result<Site> {
        let all = sockets::tcp(Path::new("/proc/self")).context("cannot list the sockets")?;
        let (listening, mut sockets): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| it.state == State::Listening);
        let now = Instant::now();
        (self.listening).extend(listening.into_iter().map(|it| (it.local, (it, now))));
        self.listening.retain(|_, (_, seen)| now < *seen + LINGER);
        sockets.extend(self.listening.values().map(|(socket, _)| socket));

        let devices = self.addresses.iter().map(|(device, _)| device.as_str());
        let devices: BTreeSet<&str> = devices.chain(["lo"]).collect();
        let interface = |device: &str| FoundInterface {
            name: device.to_owned(),
            device: device.to_owned(),
            namespace: None,
            // Public block lists hold loopback and private networks.
            has_gate: device != "lo" && !self.watch.topology().is_internal_bridge(device),
        };
        Ok(Site {
            addresses: self.addresses.iter().map(|(_, it)| *it).collect(),
            interfaces: devices.into_iter().map(interface).collect(),
            sockets,
            ..Site::default()
        })
    }

    /// Pods are left to `--kubernetes`, which knows their probes.
    fn container_sites(&mut self) -> Vec<Site> {
        let mut remembered = std::mem::take(&mut self.container_sockets);
        let (mut sites, mut names) = (Vec::new(), HashSet::new());
        for (id, container) in
            (self.containers.iter()).filter(|(_, it)| it.has_own_pids && !it.is_pod)
        {
            let sockets = (remembered.remove(&id).filter(|_| !container.is_fresh))
                .unwrap_or_else(|| reachable_sockets(container));
            self.container_sockets.insert(id, sockets.clone());
            let mut name = plain_name(&container.hostname, "container");
            if !names.insert(name.clone()) {
                name = format!("{name}-{id}");
            }
            let devices: BTreeSet<_> = container.addresses.iter().map(|(it, _)| it).collect();
            sites.push(Site {
                addresses: container.addresses.iter().map(|(_, it)| *it).collect(),
                interfaces: (devices.iter().map(|it| container.interface(&name, it))).collect(),
                container: Some(name),
                sockets,
                listeners: Vec::new(),
            });
        }
        sites
    }
}

/// A container that ends while it is read has none.
fn reachable_sockets(container: &Container) -> Vec<Socket> {
    let mut sockets = sockets::tcp(&container.process()).unwrap_or_default();
    sockets.retain(|it| it.state != State::Listening || !it.local.ip().is_loopback());
    sockets
}

impl Finder for Host {
    fn look(&mut self, feedback: &Feedback) -> Result<Discovered> {
        let inventory = self.inventory()?;
        let mut layer = inventory.layer(feedback);
        (self.applications).add_to(&mut layer, inventory.proxies().next().is_some());
        let used = inventory
            .ports_in_use()
            .chain(feedback.used.iter().copied());
        let used: HashSet<u16> = used.chain(self.used.drain()).collect();
        let ports = layer.services.iter().map(|(it, _)| it.port);
        self.used = ports.filter(|it| used.contains(it)).collect();
        // Only then, since each new order is a new policy.
        if feedback.is_full || layer.services.len() > MAX_SERVICES {
            (layer.services).sort_by_key(|(it, _)| !self.used.contains(&it.port));
        }
        layer.warnings.extend(self.containers.warning());
        if !kernel::sees_all_processes() {
            layer.warnings.push(
                "without CAP_SYS_PTRACE, proxies, containers and the names of servers are not \
                 found: see --auto in the manual"
                    .to_owned(),
            );
        }
        Ok(layer)
    }
}
