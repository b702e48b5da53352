//! Which proxies on this host feed which applications.
//!
//! There the application is the one to protect: it is what runs out of capacity, and its requests
//! are plain HTTP/1 even where clients speak HTTP/2 over TLS. A limit on the proxy as well would
//! take the application's refusals for quick answers.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use super::host::Site;
use super::listeners::Listener;
use super::programs::Purpose;
use crate::kernel::sockets::State;

/// Connections from a site that has a proxy, seen at any time while their server has listened.
#[derive(Default)]
pub struct Evidence(HashSet<(IpAddr, SocketAddr)>);

impl Evidence {
    pub fn update(&mut self, sites: &[Site]) {
        let proxying: Vec<&Site> = sites.iter().filter(|site| site.has_proxy()).collect();
        let is_relevant = |(client, server): &(IpAddr, SocketAddr)| {
            proxying.iter().any(|site| site.owns(*client))
                && (sites.iter())
                    .any(|site| site.listeners.iter().any(|it| site.is_at(it, *server)))
        };
        if !proxying.is_empty() {
            // Either end may be the one that lingers after a close.
            let sockets = sites.iter().flat_map(|site| &site.sockets);
            let connections = (sockets.filter(|it| it.state != State::Listening))
                .flat_map(|it| [(it.local.ip(), it.remote), (it.remote.ip(), it.local)]);
            self.0.extend(connections.filter(is_relevant));
        }
        self.0.retain(is_relevant);
    }

    /// The addresses of `front` that have connected to `application`, which listens at `back`.
    pub fn callers(
        &self,
        front: &Site,
        back: &Site,
        application: &Listener,
    ) -> impl Iterator<Item = IpAddr> {
        let calls = (self.0.iter())
            .filter(|(client, server)| front.owns(*client) && back.is_at(application, *server));
        calls.map(|(client, _)| *client)
    }

    /// Whether the proxy at `front` is taken to feed `application`, which listens at `back`.
    pub fn feeds(&self, front: &Site, back: &Site, application: &Listener) -> bool {
        let is_called = self.callers(front, back, application).next().is_some();
        // Before the first request: a web server that only this host can reach is there for its proxy.
        let is_hidden = front.container.is_none() && application.is_loopback_only();
        match application.purpose() {
            Purpose::Web => is_called || is_hidden,
            Purpose::Unknown => is_called,
            _ => false,
        }
    }
}
