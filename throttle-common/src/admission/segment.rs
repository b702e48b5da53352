//! The first stage: the headers of the packet in hand.

use core::ops::Range;

use bytemuck::Zeroable;

use super::flow::Link;
use super::layout::budgets::UNATTENDED_NS;
use super::layout::flow::FlowKey;
use super::layout::rules::port_kind::{INBOUND_TCP, INBOUND_UDP, OUTBOUND_TCP, OUTBOUND_UDP};
use super::layout::settings::HostRules;
use super::memory::{Kernel, Maps, Way};
use super::protocol::Side;
use crate::packet::{self, Bytes, Fragment, Packet, Ports, Tcp, protocol};

const UDP_HEADER_BYTES: u32 = 8;
pub const MIN_TCP_HEADER_BYTES: u32 = 20;

/// The time and the policy, which hold for a whole packet.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Moment {
    pub now_ns: u64,
    pub generation: u32,
    /// Whether its heartbeat is recent enough for its limits to hold.
    pub is_daemon_alive: bool,
    /// Whether it is so recent that they still fit the load.
    pub is_attended: bool,
}

impl Moment {
    /// Of each table.
    #[inline(always)]
    pub fn half(&self) -> u32 {
        self.generation & 1
    }

    #[inline(always)]
    pub fn host<'a>(&self, maps: &'a impl Maps) -> Option<&'a HostRules> {
        maps.host_rules(self.half())
    }
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub key: FlowKey,
    pub at: Moment,
    pub sequence: u32,
    pub acknowledgment: u32,
    pub ip_offset: u32,
    pub transport_offset: u32,
    /// The payload, as offsets into the frame.
    pub payload_start: u32,
    pub payload_end: u32,
    pub flags: u8,
    /// One of [`port_kind`](super::layout::rules::port_kind).
    pub kind: u8,
    pub side: Side,
    pub is_window_closed: bool,
    pub is_ipv6: bool,
    /// It has an Ethernet header, and no tag, IP option or extension header.
    pub is_plain: bool,
    /// Sent by this host, and so believed.
    pub is_local: bool,
    /// Whether some service has its server's port.
    pub is_on_service_port: bool,
}

impl Segment {
    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub fn is_from_client(&self) -> bool {
        self.side == Side::Client
    }

    #[inline(always)]
    pub fn is_datagram(&self) -> bool {
        self.kind & (INBOUND_UDP | OUTBOUND_UDP) != 0
    }

    #[inline(always)]
    pub fn payload_length(&self) -> u32 {
        self.payload_end.wrapping_sub(self.payload_start)
    }

    #[inline(always)]
    pub fn payload(&self) -> Range<u32> {
        self.payload_start..self.payload_end
    }

    /// The sequence number past its payload.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.sequence.wrapping_add(self.payload_length())
    }

    /// Its sender, who was taken for the client, is the server.
    #[inline(always)]
    pub fn take_for_server(&mut self) {
        let key = &mut self.key;
        (key.client, key.server, self.side) = (key.server, key.client, Side::Server);
        (key.client_port, key.server_port) = (key.server_port, key.client_port);
    }

    #[inline(always)]
    pub fn way_back(&self) -> Way {
        if self.is_local { Way::In } else { Way::Out }
    }

    #[inline(always)]
    pub fn link(&self, kernel: &impl Kernel) -> Link {
        let macs = (self.ip_offset != 0).then(|| kernel.read(0)).flatten();
        Link {
            macs: macs.unwrap_or_default(),
            ifindex: kernel.ifindex(),
        }
    }
}

/// The transport protocol and the ports of a plain Ethernet packet. This is far cheaper than [`parse`].
#[inline(always)]
pub fn plain_ports(kernel: &impl Kernel) -> Option<(u8, Ports)> {
    let headers = kernel.headers();
    let transport = |packet: Packet| {
        let ports = headers.read::<Ports>(packet.transport_offset)?;
        Some((packet.protocol, ports))
    };
    match packet::parse_plain_ipv4(&headers) {
        Some(packet) => transport(packet),
        None => transport(packet::parse_plain_ipv6(&headers)?),
    }
}

/// Whether such a packet is none of admission's business. [`parse`] finds the same of any frame.
#[inline(always)]
pub fn is_bystander(kernel: &impl Kernel, protocol: u8, ports: Ports) -> Option<bool> {
    let kinds = kernel.ports(kernel.settings()?.generation.load() as u32 & 1)?;
    let kinds = kinds.of(ports.source()) | kinds.of(ports.destination());
    Some(kinds == 0 && (protocol == protocol::UDP || !kernel.counts_connections()))
}

/// Fills in all but the [time](stamp), unless the packet is none of admission's business.
#[inline(always)]
pub fn parse(
    kernel: &impl Kernel,
    link: packet::Link,
    way: Way,
    segment: &mut Segment,
) -> Option<()> {
    segment.is_local = way == Way::Out;
    let plain = match link {
        packet::Link::Ethernet => parse_plain(kernel, segment),
        packet::Link::Ip => None,
    };
    segment.is_plain = plain.is_some();
    match plain {
        Some(is_ours) => is_ours.then_some(()),
        None => parse_any(kernel, link, segment),
    }
}

/// Whether [`parse_any`] would succeed, with no helper; `None` unless the frame has the usual shape.
#[inline(never)]
fn parse_plain(kernel: &impl Kernel, segment: &mut Segment) -> Option<bool> {
    read_plain(kernel, segment)?;
    Some(assign_roles(kernel, segment).is_some())
}

/// [`read`], of a plain Ethernet packet.
#[inline(always)]
pub fn read_plain(kernel: &impl Kernel, segment: &mut Segment) -> Option<()> {
    let (headers, length) = (kernel.headers(), kernel.length());
    if let Some(packet) = packet::parse_plain_ipv4(&headers) {
        read(&headers, &packet, length, segment)
    } else {
        let packet = packet::parse_plain_ipv6(&headers)?;
        read(&headers, &packet, length, segment)
    }
}

#[inline(never)]
fn parse_any(kernel: &impl Kernel, link: packet::Link, segment: &mut Segment) -> Option<()> {
    let packet = packet::parse(kernel, link).ok()?;
    read(kernel, &packet, kernel.length(), segment)?;
    assign_roles(kernel, segment)
}

/// Takes the sender for the client of an inbound service, until [`assign_roles`] knows better.
#[inline(always)]
fn read(bytes: &impl Bytes, packet: &Packet, length: u32, segment: &mut Segment) -> Option<()> {
    let (ports, header_length) = match packet.protocol {
        _ if packet.fragment != Fragment::Whole => return None,
        protocol::TCP => {
            let tcp = bytes.read::<Tcp>(packet.transport_offset)?;
            (segment.sequence, segment.acknowledgment) = (tcp.sequence(), tcp.acknowledgment());
            (segment.kind, segment.flags) = (INBOUND_TCP, tcp.flags);
            segment.is_window_closed = tcp.is_window_closed();
            if tcp.header_length() < MIN_TCP_HEADER_BYTES {
                return None;
            }
            (tcp.ports, tcp.header_length())
        }
        protocol::UDP => {
            segment.kind = INBOUND_UDP;
            (
                bytes.read::<Ports>(packet.transport_offset)?,
                UDP_HEADER_BYTES,
            )
        }
        _ => return None,
    };
    let key = &mut segment.key;
    (key.client, key.server) = (packet.source, packet.destination);
    (key.client_port, key.server_port) = (ports.source(), ports.destination());
    (segment.ip_offset, segment.transport_offset) = (packet.ip_offset, packet.transport_offset);
    segment.is_ipv6 = packet.is_ipv6;
    segment.payload_start = packet.transport_offset + header_length;
    segment.payload_end = match packet.transport_length() {
        // An aggregate of over 64 KB states no length.
        0 => length,
        stated => length.min(packet.transport_offset + stated),
    };
    (segment.payload_start <= segment.payload_end).then_some(())
}

#[inline(always)]
fn assign_roles(kernel: &impl Kernel, segment: &mut Segment) -> Option<()> {
    segment.at.generation = kernel.settings()?.generation.load() as u32;
    let kinds = kernel.ports(segment.at.half())?;
    let (inbound, outbound) = match segment.kind {
        INBOUND_TCP => (INBOUND_TCP, OUTBOUND_TCP),
        _ => (INBOUND_UDP, OUTBOUND_UDP),
    };
    let key = &mut segment.key;
    let (local_port, remote_port) = if segment.is_local {
        (key.client_port, key.server_port)
    } else {
        (key.server_port, key.client_port)
    };
    (segment.kind, segment.is_on_service_port) = if kinds.of(local_port) & inbound != 0 {
        (inbound, true)
    } else if kinds.of(remote_port) & outbound != 0 {
        (outbound, true)
    } else if inbound == INBOUND_TCP && kernel.counts_connections() {
        (inbound, false)
    } else {
        return None;
    };

    let is_outbound = segment.kind == outbound;
    key.is_outbound = is_outbound.into();
    segment.side = Side::Client;
    if segment.is_local != is_outbound {
        segment.take_for_server();
    }
    Some(())
}

/// Reads the clock. The precise one is costly, and needed only where a request is judged or timed.
#[inline(never)]
pub fn stamp(kernel: &impl Kernel, segment: &mut Segment, is_timed: bool) -> Option<()> {
    let settings = kernel.settings()?;
    segment.at.now_ns = if is_timed && segment.is_on_service_port {
        kernel.now_ns()
    } else {
        kernel.coarse_now_ns()
    };
    segment.at.is_daemon_alive = settings.is_daemon_alive(segment.at.now_ns);
    segment.at.is_attended =
        segment.at.now_ns < settings.heartbeat_ns.load().wrapping_add(UNATTENDED_NS);
    Some(())
}
