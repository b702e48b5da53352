//! From sockets to the servers behind them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::processes::{Owner, Owners};
use super::programs::{self, Purpose};
use crate::kernel::sockets::{Socket, State};

/// One program's sockets on one port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub port: u16,
    pub addresses: Vec<IpAddr>,
    pub owner: Option<Owner>,
}

impl Listener {
    /// In the order of their ports.
    pub fn among(sockets: &[Socket], owners: &Owners) -> Vec<Self> {
        let mut found = BTreeMap::new();
        for socket in sockets.iter().filter(|it| it.state == State::Listening) {
            let (port, owner) = (socket.local.port(), owners.get(socket.inode));
            let key = (port, owner.map(|it| (&it.program, &it.unit)));
            let listener = found.entry(key).or_insert_with(|| Self {
                port,
                addresses: Vec::new(),
                owner: owner.cloned(),
            });
            if !listener.addresses.contains(&socket.local.ip()) {
                listener.addresses.push(socket.local.ip());
            }
        }
        found.into_values().collect()
    }

    pub fn program(&self) -> Option<&str> {
        self.owner.as_ref().map(|owner| &*owner.program)
    }

    /// Such as `gunicorn-8000`.
    pub fn name(&self) -> String {
        let owner = self.owner.as_ref();
        let label = owner.map(|it| it.unit.as_ref().unwrap_or(&it.program));
        service_name(label.map_or("", String::as_str), self.port)
    }

    pub fn is_loopback_only(&self) -> bool {
        self.addresses.iter().all(IpAddr::is_loopback)
    }

    /// The address that its service should name, if it listens on only one.
    pub fn address(&self) -> Option<IpAddr> {
        match self.addresses[..] {
            [only] if !only.is_unspecified() => Some(only),
            _ => None,
        }
    }

    /// A socket on `::` takes IPv4 too, unless it was told not to.
    pub fn accepts(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|bound| {
            *bound == address || (bound.is_unspecified() && (bound.is_ipv6() || address.is_ipv4()))
        })
    }

    pub fn is_management(&self) -> bool {
        self.purpose() == Purpose::Management
    }

    pub(super) fn purpose(&self) -> Purpose {
        if self.owner.as_ref().is_some_and(|owner| owner.is_self) {
            return Purpose::Management;
        }
        programs::purpose(self.program(), self.port)
    }
}

pub fn service_name(label: &str, port: u16) -> String {
    format!("{}-{port}", plain_name(label, "port"))
}

/// A process or a container may call itself anything, and a name must also fit in
/// `throttle set service.NAME.KEY`.
pub fn plain_name(label: &str, otherwise: &str) -> String {
    let words = label.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    if words.is_empty() {
        return otherwise.to_owned();
    }
    words.join("-").chars().take(64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_label_makes_a_plain_name() {
        for (label, name) in [
            ("gunicorn", "gunicorn-80"),
            ("postgresql@15-main", "postgresql-15-main-80"),
            ("python3.11", "python3-11-80"),
            ("\"\n\x1b[2J", "2J-80"),
            ("東京", "port-80"),
        ] {
            assert_eq!(service_name(label, 80), name);
        }
    }
}
