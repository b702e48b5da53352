//! How the devices of a namespace are stacked, and which of them lead to other namespaces.

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use rtnetlink::packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::RouteNetlinkMessage::{GetNsId, NewNsId};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
use rtnetlink::packet_route::nsid::{NsidAttribute, NsidMessage};

use super::{Namespace, netlink};

#[derive(Clone, Debug, Default)]
struct Node {
    index: u32,
    name: String,
    kind: Option<InfoKind>,
    /// The bridge or bond that it is a port of.
    controller: Option<u32>,
    /// The device beneath a VLAN, or the other end of a veth.
    link: Option<u32>,
    /// Set if `link` is in another namespace.
    link_namespace: Option<i32>,
}

#[derive(Clone, Debug, Default)]
pub struct Topology(Vec<Node>);

impl Topology {
    pub fn read() -> Result<Self> {
        let nodes = netlink::ask(async |netlink| {
            let links = netlink.link().get().execute();
            Ok(links.map_ok(Node::from).try_collect().await?)
        });
        nodes.map(Self).context("cannot list the interfaces")
    }

    pub fn index_of(&self, name: &str) -> Option<u32> {
        Some(self.find(name)?.index)
    }

    pub fn is_bridge(&self, name: &str) -> bool {
        self.find(name)
            .is_some_and(|node| node.kind == Some(InfoKind::Bridge))
    }

    /// Whether it is a bridge, such as `docker0`, with only containers and virtual machines on it.
    pub fn is_internal_bridge(&self, name: &str) -> bool {
        self.is_bridge(name) && self.lower_nodes(name).all(Node::is_virtual)
    }

    /// Whether it is a veth or a TAP.
    pub fn is_virtual(&self, name: &str) -> bool {
        self.find(name).is_some_and(Node::is_virtual)
    }

    /// The devices that `name`'s packets also cross: its ports, or a VLAN's parent.
    pub fn beneath(&self, name: &str) -> Vec<&str> {
        self.lower_nodes(name).map(|node| &*node.name).collect()
    }

    /// The namespaces in which a device of this one has its other end, by this one's ids for them.
    pub fn peers(&self) -> impl Iterator<Item = i32> {
        self.0.iter().filter_map(|node| node.link_namespace)
    }

    /// For each of `namespaces`, which of [`Self::peers`] it is.
    pub fn identify(&self, namespaces: &[Namespace]) -> Result<Vec<Option<i32>>> {
        netlink::ask(async |mut netlink| {
            let mut answers = Vec::new();
            for namespace in namespaces {
                let mut question = NsidMessage::default();
                let descriptor = namespace.as_fd().as_raw_fd() as u32;
                question.attributes.push(NsidAttribute::Fd(descriptor));
                let mut request = NetlinkMessage::from(GetNsId(question));
                request.header.flags = NLM_F_REQUEST;
                let reply = netlink.request(request)?.next().await;
                let Some(NetlinkPayload::InnerMessage(NewNsId(answer))) =
                    reply.map(|it| it.payload)
                else {
                    anyhow::bail!("the kernel gave no id for a network namespace");
                };
                let is_named = |id: &i32| answer.attributes.contains(&NsidAttribute::Id(*id));
                answers.push(self.peers().find(is_named));
            }
            Ok(answers)
        })
    }

    fn find(&self, name: &str) -> Option<&Node> {
        self.0.iter().find(|node| node.name == name)
    }

    fn lower_nodes(&self, name: &str) -> impl Iterator<Item = &Node> {
        let upper = self.find(name);
        self.0
            .iter()
            .filter(move |lower| upper.is_some_and(|upper| upper.rests_on(lower)))
    }
}

impl Node {
    fn is_virtual(&self) -> bool {
        matches!(self.kind, Some(InfoKind::Veth | InfoKind::Tun))
    }

    fn rests_on(&self, lower: &Self) -> bool {
        match self.kind {
            Some(InfoKind::Bridge | InfoKind::Bond | InfoKind::Team) => {
                lower.controller == Some(self.index)
            }
            Some(InfoKind::Vlan | InfoKind::MacVlan) => {
                self.link_namespace.is_none() && self.link == Some(lower.index)
            }
            _ => false,
        }
    }
}

impl From<LinkMessage> for Node {
    fn from(message: LinkMessage) -> Self {
        let mut node = Self {
            index: message.header.index,
            ..Self::default()
        };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => node.name = name,
                LinkAttribute::Controller(index) => node.controller = Some(index),
                LinkAttribute::Link(index) => node.link = Some(index),
                LinkAttribute::LinkNetNsId(id) => node.link_namespace = Some(id),
                LinkAttribute::LinkInfo(fields) => {
                    node.kind = fields.into_iter().find_map(|field| match field {
                        LinkInfo::Kind(kind) => Some(kind),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        node
    }
}

/// A [`Topology`] that is read again only when a device or an address has changed.
pub struct TopologyWatch {
    notices: OwnedFd,
    is_stale: bool,
    topology: Topology,
}

impl TopologyWatch {
    pub fn open() -> Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let route = SockProtocol::NetlinkRoute;
        let notices = socket(AddressFamily::Netlink, SockType::Raw, flags, route)?;
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        bind(notices.as_raw_fd(), &NetlinkAddr::new(0, groups as u32))
            .context("cannot watch the interfaces")?;
        Ok(Self {
            notices,
            is_stale: true,
            topology: Topology::default(),
        })
    }

    /// Returns whether anything has changed since the last call.
    pub fn refresh(&mut self) -> Result<bool> {
        // ENOBUFS says that notices were lost.
        while let Ok(_) | Err(Errno::ENOBUFS) =
            recv(self.notices.as_raw_fd(), &mut [0], MsgFlags::empty())
        {
            self.is_stale = true;
        }
        if self.is_stale {
            self.topology = Topology::read()?;
        }
        Ok(std::mem::take(&mut self.is_stale))
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }
}

/// The addresses by which others can reach this namespace, each with its device.
pub fn addresses() -> Result<Vec<(String, IpAddr)>> {
    let is_up = |flags: InterfaceFlags| {
        flags.contains(InterfaceFlags::IFF_UP) && !flags.contains(InterfaceFlags::IFF_LOOPBACK)
    };
    let found = getifaddrs()?.filter(|entry| is_up(entry.flags));
    let found = found.filter_map(|entry| {
        let address = entry.address?;
        let address = match address.as_sockaddr_in6() {
            Some(v6) if v6.ip().is_unicast_link_local() => return None,
            Some(v6) => v6.ip().into(),
            None => address.as_sockaddr_in()?.ip().into(),
        };
        // An IPv4 address may bear a label such as `eth0:1`.
        Some((entry.interface_name.split(':').next()?.to_owned(), address))
    });
    Ok(found.collect())
}
