//! What listens at one moment, and which of it is to be protected.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Feedback;
use super::listeners::Listener;
use super::programs::{self, Purpose};
use super::proxies::{Route, Upstream};
use super::site::Site;
use crate::kernel::sockets::State;
use crate::policy::{Discovered, LeftAlone, Pool, Protocol, Service, Why};

const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

pub struct Inventory {
    /// The host first.
    pub(super) sites: Vec<Site>,
    pub(super) routes: Vec<Route>,
}

impl Inventory {
    /// Those of the host itself.
    pub fn listeners(&self) -> &[Listener] {
        &self.sites[0].listeners
    }

    pub fn proxies(&self) -> impl Iterator<Item = &Listener> {
        self.sites[0].proxies()
    }

    /// Those of [`Self::listeners`] that a proxy may feed: it was seen to, or only this host can reach them.
    pub fn behind_proxy(&self) -> impl Iterator<Item = &Listener> {
        let fed: Vec<_> = self
            .routes
            .iter()
            .filter_map(|it| self.application(&it.upstream))
            .collect();
        let has_proxy = self.proxies().next().is_some();
        self.listeners().iter().filter(move |listener| {
            let is_hidden = listener.purpose() == Purpose::Web && listener.is_loopback_only();
            has_proxy && is_hidden
                || fed
                    .iter()
                    .any(|(site, it)| site.container.is_none() && it == listener)
        })
    }

    /// Where applications see their proxies' requests come from.
    pub fn proxy_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let callers = self.routes.iter().filter_map(|route| match route.upstream {
            Upstream::Port { caller, .. } => Some(caller),
            Upstream::Unseen => None,
        });
        callers.chain(LOOPBACK).collect::<BTreeSet<_>>().into_iter()
    }

    /// The ports that clients are connected to, or lately were.
    pub(super) fn ports_in_use(&self) -> impl Iterator<Item = u16> {
        let sockets = self.sites.iter().flat_map(|site| &site.sockets);
        (sockets.filter(|it| it.state != State::Listening)).map(|it| it.local.port())
    }

    pub(super) fn layer(&self, feedback: &Feedback) -> Discovered {
        let (mut layer, mut taken, mut names) =
            (Discovered::default(), HashSet::new(), HashSet::new());
        layer.passthrough_proxies = self.proxy_addresses().map(Into::into).collect();
        for site in &self.sites {
            let earlier = layer.services.len();
            for listener in &site.listeners {
                if let Some(left_alone) = self.left_alone(site, listener, feedback) {
                    layer.left_alone.push(left_alone);
                    continue;
                }
                let mut name = site.name_of(listener);
                if !names.insert(name.clone()) {
                    name = format!("{name}-{}", layer.services.len());
                }
                let mut addresses = site.addresses_of(listener);
                addresses.retain(|address| taken.insert((*address, listener.port)));
                let service = Service {
                    name,
                    port: listener.port,
                    protocol: Protocol::Auto,
                    is_found: true,
                    is_web_server: programs::is_web_server(listener.program(), listener.port),
                    ..Service::default()
                };
                (layer.services).extend(super::at_each(&addresses, &service, &Pool::default()));
            }
            if site.container.is_none() || layer.services.len() > earlier {
                layer.interfaces.extend_from_slice(&site.interfaces);
            }
        }
        layer
    }

    fn left_alone(
        &self,
        site: &Site,
        listener: &Listener,
        feedback: &Feedback,
    ) -> Option<LeftAlone> {
        let (reason, in_front_of) = match listener.purpose() {
            Purpose::Management => (Why::Management, Vec::new()),
            Purpose::PortForwarder => (Why::Forwarder, Vec::new()),
            Purpose::Proxy => (Why::Proxy, self.protected_behind(site, listener, feedback)?),
            _ => return None,
        };
        Some(LeftAlone {
            in_front_of,
            ..LeftAlone::new(site.name_of(listener), listener.port, reason)
        })
    }

    /// The names of what a proxy's port serves, if that is known and all of it is protected.
    fn protected_behind(
        &self,
        site: &Site,
        proxy: &Listener,
        feedback: &Feedback,
    ) -> Option<Vec<String>> {
        let routes =
            (self.routes.iter()).filter(|it| it.site == site.container && it.port == proxy.port);
        let names = routes.map(|route| {
            let (site, application) = self.application(&route.upstream)?;
            let can_be_protected = matches!(application.purpose(), Purpose::Web | Purpose::Unknown);
            (can_be_protected && !feedback.unprotected.contains(&application.port))
                .then(|| site.name_of(application))
        });
        let listens = |cgroup| {
            (site.sockets.iter())
                .any(|it| (it.local.port(), it.cgroup) == (proxy.port, Some(cgroup)))
        };
        let on_sockets = (feedback.socket_calls.iter()).filter(|it| listens(it.cgroup));
        let names = names.chain(on_sockets.map(|it| it.is_protected.then(|| it.service.clone())));
        let names: BTreeSet<String> = names.collect::<Option<_>>()?;
        (!names.is_empty()).then(|| names.into_iter().collect())
    }

    fn application(&self, upstream: &Upstream) -> Option<(&Site, &Listener)> {
        let Upstream::Port { server, .. } = upstream else {
            return None;
        };
        (self.sites.iter()).find_map(|site| Some((site, site.listener_at(*server)?)))
    }
}
