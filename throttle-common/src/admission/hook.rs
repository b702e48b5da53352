//! Where the programs enter the logic.

use super::kernel::{Kernel, Maps, Verdict, Way};
use super::layout::flow::{FlowKey, REAP_KEY_OFFSET};
use super::layout::rules::port_kind::{INBOUND_TCP, INBOUND_UDP, OUTBOUND_TCP, OUTBOUND_UDP};
use super::segment::Segment;
pub use super::work::Work;
use super::{refuse, track};
use crate::packet::{self, Bytes, Fragment, Link, Ports, Tcp, protocol, tcp_flags};

const UDP_HEADER_BYTES: u32 = 8;
const MIN_TCP_HEADER_BYTES: u32 = 20;

/// A packet on a protected interface.
#[inline(always)]
pub fn packet(kernel: &impl Kernel, work: &mut Work, link: Link, way: Way) -> Verdict {
    let verdict = match describe(kernel, work, link, way) {
        None => None,
        Some(()) if work.segment.kind & (INBOUND_UDP | OUTBOUND_UDP) != 0 => {
            track::datagram(kernel, work)
        }
        Some(()) if work.segment.has(tcp_flags::SYN) => track::syn(kernel, work),
        Some(()) => track::segment(kernel, work),
    };
    verdict.unwrap_or(Verdict::Pass)
}

/// Whether `headers` show a plain Ethernet packet that is none of admission's business. It is far
/// cheaper than [`packet`], which finds the same of any frame.
#[inline(always)]
pub fn is_bystander(maps: &impl Maps, headers: &impl Bytes) -> Option<bool> {
    let packet = match packet::parse_plain_ipv4(headers) {
        Some(packet) => packet,
        None => packet::parse_plain_ipv6(headers)?,
    };
    let ports = headers.read::<Ports>(packet.transport_offset)?;
    let kinds = maps.ports(maps.settings()?.generation.load() as u32 & 1)?;
    let kinds = kinds.of(ports.source()) | kinds.of(ports.destination());
    Some(kinds == 0 && (packet.protocol == protocol::UDP || !maps.counts_connections()))
}

/// A frame that the daemon has written back to the holding queue's TAP.
#[inline(always)]
pub fn release(kernel: &impl Kernel, work: &mut Work) -> Verdict {
    describe(kernel, work, Link::Ethernet, Way::In)
        .and_then(|()| refuse::queue::release(kernel, work))
        .unwrap_or(Verdict::Drop)
}

/// Ends the flow that the frame names.
#[inline(always)]
pub fn reap(kernel: &impl Kernel) -> Option<()> {
    let key = kernel.read::<FlowKey>(REAP_KEY_OFFSET)?;
    track::remove(kernel, &key, kernel.flow(&key)?);
    Some(())
}

/// Fills in the segment, unless the packet is none of admission's business.
#[inline(never)]
fn describe(kernel: &impl Kernel, work: &mut Work, link: Link, way: Way) -> Option<()> {
    let packet = packet::parse(kernel, link).ok()?;
    let (inbound, outbound) = match packet.protocol {
        _ if packet.fragment != Fragment::Whole => return None,
        protocol::TCP => (INBOUND_TCP, OUTBOUND_TCP),
        protocol::UDP => (INBOUND_UDP, OUTBOUND_UDP),
        _ => return None,
    };
    let segment = &mut work.segment;
    (segment.key.client, segment.key.server) = (packet.source, packet.destination);
    (segment.ip_offset, segment.transport_offset) = (packet.ip_offset, packet.transport_offset);
    (segment.is_ipv6, segment.is_local) = (packet.is_ipv6, way == Way::Out);
    segment.payload_end = match packet.transport_length() {
        // An aggregate of over 64 KB states no length.
        0 => kernel.length(),
        length => kernel.length().min(packet.transport_offset + length),
    };
    assign_roles(kernel, work, inbound, outbound)
}

#[inline(never)]
fn assign_roles(kernel: &impl Kernel, work: &mut Work, inbound: u8, outbound: u8) -> Option<()> {
    let settings = kernel.settings()?;
    work.generation = settings.generation.load() as u32;
    let kinds = kernel.ports(work.half())?;
    let segment = &mut work.segment;
    let ports = kernel.read::<Ports>(segment.transport_offset)?;
    let (local_port, remote_port) = if segment.is_local {
        (ports.source(), ports.destination())
    } else {
        (ports.destination(), ports.source())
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

    let (key, is_outbound) = (&mut segment.key, segment.kind == outbound);
    key.is_outbound = is_outbound.into();
    (key.client_port, key.server_port) = if is_outbound {
        (local_port, remote_port)
    } else {
        (remote_port, local_port)
    };
    segment.is_from_client = segment.is_local == is_outbound;
    if !segment.is_from_client {
        (key.client, key.server) = (key.server, key.client);
    }
    read_transport(kernel, segment, inbound == INBOUND_TCP)?;
    work.now_ns = kernel.now_ns();
    work.is_steered = settings.is_steered(work.now_ns);
    Some(())
}

#[inline(always)]
fn read_transport(kernel: &impl Kernel, segment: &mut Segment, is_tcp: bool) -> Option<()> {
    let mut header_length = UDP_HEADER_BYTES;
    if is_tcp {
        let tcp = kernel.read::<Tcp>(segment.transport_offset)?;
        (segment.sequence, segment.acknowledgment) = (tcp.sequence(), tcp.acknowledgment());
        (segment.flags, header_length) = (tcp.flags, tcp.header_length());
        if header_length < MIN_TCP_HEADER_BYTES {
            return None;
        }
    }
    segment.payload_start = segment.transport_offset + header_length;
    (segment.payload_start <= segment.payload_end).then_some(())
}
