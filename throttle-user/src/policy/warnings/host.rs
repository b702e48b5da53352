//! The host's own networks, and the operator's blocks that cut it off from them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use procfs::FromRead;
use procfs::net::RouteEntries;

use super::first_few;
use crate::policy::{Lists, Policy};
use crate::text::printable;

/// What this host's interfaces must be able to hear from, at one moment.
#[derive(Default)]
pub struct OwnNetworks {
    interfaces: Vec<String>,
    subnets: Vec<Subnet>,
    /// A host whose address has no network around it has its router outside of that.
    routers: Vec<IpAddr>,
}

struct Subnet {
    interface: String,
    is_loopback: bool,
    /// The host's address, with the length of its network.
    address: IpNet,
    routers: Vec<IpAddr>,
}

impl OwnNetworks {
    /// Needs no privileges. What cannot be read draws no warning.
    pub fn read() -> Self {
        let routers = ipv4_routers();
        let mut own = Self::default();
        for entry in getifaddrs().into_iter().flatten() {
            // An address may carry a label, as in `eth0:1`.
            let name = entry.interface_name.split(':').next().unwrap_or_default();
            own.interfaces.push(name.to_owned());
            let with_mask = ip(entry.address).zip(ip(entry.netmask));
            if let Some(Ok(address)) = with_mask.map(|(ip, mask)| IpNet::with_netmask(ip, mask)) {
                let routers = routers
                    .iter()
                    .filter(|(device, router)| device == name && address.contains(router));
                own.subnets.push(Subnet {
                    interface: name.to_owned(),
                    is_loopback: entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
                    address,
                    routers: routers.map(|(_, router)| *router).collect(),
                });
            }
        }
        own.routers = routers.into_iter().map(|(_, router)| router).collect();
        own
    }

    /// Those of every interface, since traffic within the host can come from any of them.
    pub(in crate::policy) fn prefixes(&self) -> BTreeSet<IpNet> {
        let networks = self.subnets.iter().map(|it| it.address.trunc());
        networks
            .chain(self.routers.iter().map(|it| IpNet::from(*it)))
            .collect()
    }

    /// Only for the interfaces of `policy`, so a config for another host draws none.
    pub fn warnings(&self, policy: &Policy) -> Vec<String> {
        let found = policy
            .found_interfaces
            .iter()
            .filter(|it| it.namespace.is_none());
        let attached: Vec<_> = (policy.interfaces.iter().chain(found.map(|it| &it.device)))
            .filter(|name| self.interfaces.contains(name))
            .collect();
        // The port of a bridge or a bond carries the traffic of addresses that are not its own.
        let carries_others = attached.iter().any(|name| {
            let mut own = self.subnets.iter().filter(|it| it.interface == **name);
            own.all(|it| matches!(it.address.addr(), IpAddr::V6(it) if it.is_unicast_link_local()))
        });
        let guarded = (self.subnets.iter())
            .filter(|it| attached.contains(&&it.interface) || carries_others && !it.is_loopback);
        first_few(guarded.filter_map(|it| it.warning(&policy.lists)))
    }
}

impl Subnet {
    fn warning(&self, lists: &Lists) -> Option<String> {
        let (network, address) = (self.address.trunc(), self.address.addr());
        let own = [("network", network), ("address", address.into())];
        let routers = self.routers.iter().map(|it| ("router", IpNet::from(*it)));
        let (what, part, block) = (own.into_iter().chain(routers))
            .find_map(|(what, part)| Some((what, part, lists.block_of(part)?)))?;
        // An allow beats a block only if it is at least as long.
        let fix = if block.contains(&network) {
            network
        } else {
            part
        };
        Some(format!(
            "the block of {block} holds this host's own {what} {part} on {}, which can cut off SSH, DHCP and DNS; remove it, or add \"{fix}\" to `allow`",
            printable(&self.interface)
        ))
    }
}

fn ip(socket: Option<SockaddrStorage>) -> Option<IpAddr> {
    let socket = socket?;
    let ipv4 = socket.as_sockaddr_in().map(|it| it.ip().into());
    ipv4.or_else(|| Some(socket.as_sockaddr_in6()?.ip().into()))
}

/// Each with its interface. Those of IPv6 are on the link-local network.
fn ipv4_routers() -> Vec<(String, IpAddr)> {
    let routes = RouteEntries::from_file("/proc/thread-self/net/route")
        .into_iter()
        .flat_map(|it| it.0);
    let through_router = routes.filter(|it| !it.gateway.is_unspecified());
    through_router
        .map(|it| (it.iface, it.gateway.into()))
        .collect()
}
