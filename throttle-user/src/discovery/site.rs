//! One network namespace, and what listens in it.

use std::net::{IpAddr, SocketAddr};

use super::listeners::{Listener, service_name};
use super::programs::Purpose;
use crate::kernel::sockets::{Socket, State};
use crate::policy::FoundInterface;

/// The host's own network namespace, or a container's.
#[derive(Default)]
pub struct Site {
    /// Its name, unless this is the host.
    pub container: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub interfaces: Vec<FoundInterface>,
    pub sockets: Vec<Socket>,
    pub listeners: Vec<Listener>,
}

impl Site {
    pub fn owns(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || (self.container.is_none() && address.is_loopback())
    }

    pub fn listener_at(&self, server: SocketAddr) -> Option<&Listener> {
        let mut listeners = self.listeners.iter().filter(|_| self.owns(server.ip()));
        listeners.find(|it| it.port == server.port() && it.accepts(server.ip()))
    }

    pub fn proxies(&self) -> impl Iterator<Item = &Listener> {
        (self.listeners.iter()).filter(|listener| listener.purpose() == Purpose::Proxy)
    }

    pub fn connections(&self) -> impl Iterator<Item = &Socket> {
        (self.sockets.iter()).filter(|it| it.state == State::Established)
    }

    pub fn name_of(&self, listener: &Listener) -> String {
        (self.container.as_ref())
            .map_or_else(|| listener.name(), |it| service_name(it, listener.port))
    }

    /// A container's service names its addresses, since another container may have the same port.
    pub fn addresses_of(&self, listener: &Listener) -> Vec<Option<IpAddr>> {
        if self.container.is_none() {
            return vec![listener.address()];
        }
        let accepted = self.addresses.iter().filter(|it| listener.accepts(**it));
        accepted.copied().map(Some).collect()
    }
}
