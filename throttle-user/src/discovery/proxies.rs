//! What each port of a proxy serves, by the connections that the proxy's own processes make.
//!
//! An application on this host is the one to protect: it is what runs out of capacity, and its requests
//! are plain even where clients speak HTTP/2 over TLS.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::processes::Owners;
use super::programs::{self, Purpose};
use super::site::Site;
use crate::kernel::sockets::Socket;
use crate::pacing::DutyCycle;

/// A proxy that has renewed a certificate does not serve its issuer for good.
const UNSEEN_KEPT: Duration = Duration::from_mins(10);
/// A busy proxy has many descriptors to read.
const LOOKS: DutyCycle = DutyCycle {
    pause_per_run: 100,
    shortest_pause: Duration::ZERO,
    longest_pause: Duration::from_secs(10),
};

/// A proxy had clients on `port` while it was connected to `upstream`. With clients on several ports, each is
/// taken to serve all of its upstreams.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// The proxy's container.
    pub site: Option<String>,
    pub port: u16,
    pub upstream: Upstream,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Upstream {
    /// One that listens here, and the address that it sees the proxy at.
    Port { server: SocketAddr, caller: IpAddr },
    /// On another host, or on a container's loopback.
    Unseen,
}

#[derive(Default)]
pub struct Evidence {
    /// With when each was last seen.
    routes: HashMap<Route, Instant>,
    owners: Owners,
    pub(super) next_look: Option<Instant>,
}

impl Evidence {
    pub fn update(&mut self, sites: &[Site]) -> Vec<Route> {
        let now = Instant::now();
        if self.next_look.is_none_or(|it| it <= now) {
            self.look(sites, now);
            self.next_look = Some(now + LOOKS.pause_after(now.elapsed()));
        }
        self.routes.retain(|route, seen| match route.upstream {
            Upstream::Port { server, .. } => {
                sites.iter().any(|it| it.listener_at(server).is_some())
            }
            Upstream::Unseen => now < *seen + UNSEEN_KEPT,
        });
        self.routes.keys().cloned().collect()
    }

    fn look(&mut self, sites: &[Site], now: Instant) {
        let fronts: Vec<_> = sites.iter().filter_map(Front::of).collect();
        let calls = fronts.iter().flat_map(|it| &it.calls);
        (self.owners).update_among(calls.map(|it| it.inode), programs::is_proxy);
        for Front { site, ports, calls } in fronts {
            let owned = calls
                .iter()
                .filter_map(|it| Some((self.owners.get(it.inode)?, it)));
            for (owner, call) in owned {
                let upstreams = upstreams(site, call, sites);
                for proxy in (site.proxies())
                    .filter(|it| it.owner.as_ref() == Some(owner) && ports.contains(&it.port))
                {
                    let route = |upstream: &Upstream| Route {
                        site: site.container.clone(),
                        port: proxy.port,
                        upstream: upstream.clone(),
                    };
                    self.routes
                        .extend(upstreams.iter().map(|it| (route(it), now)));
                }
            }
        }
    }
}

/// A site in which a proxy has clients.
struct Front<'a> {
    site: &'a Site,
    /// The proxies' ports that have.
    ports: HashSet<u16>,
    /// The connections that any process has made from there.
    calls: Vec<&'a Socket>,
}

impl<'a> Front<'a> {
    fn of(site: &'a Site) -> Option<Self> {
        let listening: HashSet<u16> = site.listeners.iter().map(|it| it.port).collect();
        let (accepted, calls): (Vec<&Socket>, _) = site
            .connections()
            .partition(|it| listening.contains(&it.local.port()));
        let proxying: HashSet<u16> = site.proxies().map(|it| it.port).collect();
        let ports: HashSet<u16> = accepted
            .iter()
            .map(|it| it.local.port())
            .filter(|it| proxying.contains(it))
            .collect();
        (!ports.is_empty()).then_some(Self { site, ports, calls })
    }
}

/// A published port stands for those in containers to which the host is connected.
fn upstreams(front: &Site, call: &Socket, sites: &[Site]) -> Vec<Upstream> {
    let is_visible = front.container.is_none() || !call.remote.ip().is_loopback();
    let port = |server, client: SocketAddr| Upstream::Port {
        server,
        caller: client.ip(),
    };
    match sites
        .iter()
        .filter(|_| is_visible)
        .find_map(|it| it.listener_at(call.remote))
    {
        Some(listener) if listener.purpose() == Purpose::PortForwarder => {
            let accepted = sites[1..].iter().flat_map(|site| {
                site.connections()
                    .filter(|it| site.listener_at(it.local).is_some())
            });
            (accepted.filter(|it| sites[0].addresses.contains(&it.remote.ip())))
                .map(|it| port(it.local, it.remote))
                .collect()
        }
        Some(_) => vec![port(call.remote, call.local)],
        None => vec![Upstream::Unseen],
    }
}
