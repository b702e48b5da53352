//! `--auto`: the interfaces and listening ports of this host and its containers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::containers::{Container, Containers};
use super::listeners::{Listener, plain_name, service_name};
use super::processes::Owners;
use super::programs::{self, Purpose};
use super::proxies::Evidence;
use super::{Finder, Findings};
use crate::kernel::sockets::{self, Socket, State};
use crate::kernel::{self, TopologyWatch};
use crate::policy::{FoundInterface, Pool, Protocol, Service};

/// A port stays protected for this long after it closes, so that a server that restarts keeps
/// what its controller has learned.
const LINGER: Duration = Duration::from_secs(3);
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// The host's own network namespace, or a container's.
#[derive(Default)]
pub struct Site {
    /// Its name, unless this is the host.
    pub(super) container: Option<String>,
    addresses: Vec<IpAddr>,
    interfaces: Vec<FoundInterface>,
    pub(super) sockets: Vec<Socket>,
    pub(super) listeners: Vec<Listener>,
}

impl Site {
    pub(super) fn owns(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || (self.container.is_none() && address.is_loopback())
    }

    pub(super) fn is_at(&self, listener: &Listener, server: SocketAddr) -> bool {
        listener.port == server.port() && listener.accepts(server.ip()) && self.owns(server.ip())
    }

    pub(super) fn has_proxy(&self) -> bool {
        (self.listeners.iter()).any(|listener| listener.purpose() == Purpose::Proxy)
    }

    fn name_of(&self, listener: &Listener) -> String {
        (self.container.as_ref())
            .map_or_else(|| listener.name(), |it| service_name(it, listener.port))
    }

    /// A container's service names its addresses, since another container may have the same port.
    fn addresses_of(&self, listener: &Listener) -> Vec<Option<IpAddr>> {
        if self.container.is_none() {
            return vec![listener.address()];
        }
        let accepted = self.addresses.iter().filter(|it| listener.accepts(**it));
        accepted.copied().map(Some).collect()
    }
}

/// What listens at one moment.
pub struct Inventory {
    /// The host first.
    sites: Vec<Site>,
    /// For each site, the applications that its proxy feeds: their sites and their listeners.
    fed: Vec<Vec<(usize, usize)>>,
    /// Where those applications see their requests come from.
    proxy_addresses: BTreeSet<IpAddr>,
}

impl Inventory {
    /// Those of the host itself.
    pub fn listeners(&self) -> &[Listener] {
        &self.sites[0].listeners
    }

    /// Those of [`Self::listeners`] that a proxy among them feeds.
    pub fn behind_proxy(&self) -> impl Iterator<Item = &Listener> {
        let on_host = self.fed[0].iter().filter(|(site, _)| *site == 0);
        on_host.map(|(_, position)| &self.listeners()[*position])
    }

    pub fn proxy_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.proxy_addresses.iter().copied()
    }

    pub fn proxies(&self) -> impl Iterator<Item = &Listener> {
        (self.listeners().iter()).filter(|listener| listener.purpose() == Purpose::Proxy)
    }

    fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        let (layer, mut taken) = (&mut findings.layer, HashSet::new());
        layer.passthrough_proxies = self.proxy_addresses().map(Into::into).collect();
        for (site, fed) in self.sites.iter().zip(&self.fed) {
            let earlier = layer.services.len();
            for listener in &site.listeners {
                let mut name = site.name_of(listener);
                if let Some(reason) = self.reason_to_leave(listener, fed) {
                    findings.left_alone.push(format!("{name} ({reason})"));
                    continue;
                }
                if layer.services.iter().any(|(it, _)| it.name == name) {
                    name = format!("{name}-{}", layer.services.len());
                }
                let mut addresses = site.addresses_of(listener);
                addresses.retain(|address| taken.insert((*address, listener.port)));
                let service = Service {
                    name,
                    port: listener.port,
                    protocol: Protocol::Auto,
                    is_web_server: programs::is_web_server(listener.program(), listener.port),
                    ..Service::default()
                };
                (layer.services).extend(super::at_each(&addresses, &service, &Pool::default()));
            }
            if site.container.is_none() || layer.services.len() > earlier {
                layer.interfaces.extend_from_slice(&site.interfaces);
            }
        }
        findings
    }

    fn reason_to_leave(&self, listener: &Listener, fed: &[(usize, usize)]) -> Option<String> {
        match listener.purpose() {
            Purpose::Management => Some("for management".to_owned()),
            Purpose::PortForwarder => Some("its container is protected instead".to_owned()),
            Purpose::Proxy if !fed.is_empty() => {
                let name = |(site, position): &(usize, usize)| {
                    self.sites[*site].name_of(&self.sites[*site].listeners[*position])
                };
                let names: Vec<String> = fed.iter().map(name).collect();
                Some(format!("a proxy in front of {}", names.join(", ")))
            }
            _ => None,
        }
    }
}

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
}

impl Host {
    pub fn new() -> Result<Self> {
        Ok(Self {
            watch: TopologyWatch::open()?,
            addresses: Vec::new(),
            containers: Containers::default(),
            container_sockets: HashMap::new(),
            listening: BTreeMap::new(),
            owners: Owners::default(),
            evidence: Evidence::default(),
        })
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
        self.evidence.update(&sites);
        let fed: Vec<_> = sites.iter().map(|it| self.fed_by(it, &sites)).collect();
        let mut proxy_addresses = BTreeSet::from(LOOPBACK);
        for (front, applications) in sites.iter().zip(&fed) {
            for &(site, position) in applications {
                let (back, application) = (&sites[site], &sites[site].listeners[position]);
                proxy_addresses.extend(self.evidence.callers(front, back, application));
            }
        }
        Ok(Inventory {
            sites,
            fed,
            proxy_addresses,
        })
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

    fn fed_by(&self, front: &Site, sites: &[Site]) -> Vec<(usize, usize)> {
        let mut fed = Vec::new();
        for (site, back) in sites.iter().enumerate().filter(|_| front.has_proxy()) {
            // Only the host's own loopback has the programs.
            if front.container.is_none() || front.container != back.container {
                let listeners = back.listeners.iter().enumerate();
                let found = listeners.filter(|(_, it)| self.evidence.feeds(front, back, it));
                fed.extend(found.map(|(position, _)| (site, position)));
            }
        }
        fed
    }
}

/// A container that ends while it is read has none.
fn reachable_sockets(container: &Container) -> Vec<Socket> {
    let mut sockets = sockets::tcp(&container.process()).unwrap_or_default();
    sockets.retain(|socket| !socket.local.ip().is_loopback());
    sockets
}

impl Finder for Host {
    fn look(&mut self) -> Result<Findings> {
        let mut findings = self.inventory()?.findings();
        findings.layer.warnings.extend(self.containers.warning());
        if !kernel::sees_all_processes() {
            findings.layer.warnings.push(
                "without CAP_SYS_PTRACE, proxies, containers and the names of servers are not \
                 found: see --auto in the manual"
                    .to_owned(),
            );
        }
        Ok(findings)
    }
}
