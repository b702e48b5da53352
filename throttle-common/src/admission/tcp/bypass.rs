//! A busy connection that is only watched is followed in one entry of a small array, with no look at
//! its flow. This host's own numbers say how many bytes have gone each way.
//!
//! Whatever else happens to the connection first closes its bypass, which brings the flow up to date.

use bytemuck::Zeroable;

use super::stream;
use crate::admission::flow::{Bypass, Flow};
use crate::admission::layout::flow::FlowKey;
use crate::admission::layout::records::MeterKey;
use crate::admission::memory::{BYPASS_CELLS, Kernel, Way};
use crate::admission::protocol::Side;
use crate::admission::segment::{self, Segment};
use crate::admission::sequence::is_after;
use crate::hash::SPREAD;
use crate::packet::Ports;
use crate::packet::tcp_flags::{ACK, FIN, RST, SYN};

/// Values of [`Bypass::numbers`] that are no sequence numbers.
const FREE: u64 = 0;
const OPENING: u64 = 1;

/// A try fails only if another CPU has sent a segment meanwhile.
const TRIES: u32 = 4;

/// `Some` if the plain packet with these ports has passed, and been metered.
#[inline(always)]
pub fn pass(kernel: &impl Kernel, ports: Ports, way: Way) -> Option<()> {
    let entry = entry_of(kernel, ports.source(), ports.destination())?;
    match way {
        _ if entry.numbers.load() <= OPENING => None,
        Way::In => pass_in(kernel, entry),
        Way::Out => pass_out(kernel, entry),
    }
}

#[inline(never)]
fn pass_in(kernel: &impl Kernel, entry: &Bypass) -> Option<()> {
    read(kernel, entry, Way::In).map(drop)
}

#[inline(never)]
fn pass_out(kernel: &impl Kernel, entry: &Bypass) -> Option<()> {
    let before = entry.numbers.load();
    let (segment, (sent, received)) = (read(kernel, entry, Way::Out)?, unpack(before));
    let after = pack(segment.end(), segment.acknowledgment);
    let is_next = segment.sequence == sent && !is_after(received, segment.acknowledgment);
    if !is_next || before.min(after) <= OPENING {
        return None;
    }
    let service = entry.service.load() as u16;
    let meter = kernel.meter(MeterKey { tenant: 0, service })?;
    entry.numbers.compare_exchange(before, after).ok()?;
    meter.add_bytes(Side::Server, segment.payload_length());
    meter.add_bytes(Side::Client, segment.acknowledgment.wrapping_sub(received));
    Some(())
}

/// The segment, if it is of the entry's connection, and neither begins nor ends it.
#[inline(always)]
fn read(kernel: &impl Kernel, entry: &Bypass, way: Way) -> Option<Segment> {
    let mut segment = Segment::zeroed();
    segment::read_plain(kernel, &mut segment)?;
    segment.at.generation = kernel.settings()?.generation.load() as u32;
    if way == Way::Out {
        segment.take_for_server();
    }
    let mut words = entry.ends.iter().zip(ends(&segment));
    let is_own = words.all(|(word, value)| word.load() == value);
    (is_own && segment.flags & (SYN | ACK | FIN | RST) == ACK).then_some(segment)
}

/// For a flow that is held, and metered up to `segment`. Only a reply of this host opens one.
#[inline(never)]
pub fn open(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> Option<()> {
    let entry = entry_of(kernel, segment.key.client_port, segment.key.server_port)?;
    let numbers = pack(flow.tcp.server.next, flow.tcp.client.next);
    let is_reply = segment.is_local && !segment.is_from_client();
    if !(is_reply && segment.is_plain) || entry.numbers.load() != FREE || numbers <= OPENING {
        return None;
    }
    entry.numbers.compare_exchange(FREE, OPENING).ok()?;
    for (word, value) in entry.ends.iter().zip(ends(segment)) {
        word.store(value);
    }
    entry.service.store(flow.binding.service.into());
    entry.owner.store(flow.tcp.id);
    entry.numbers.swap(numbers);
    Some(())
}

/// `Some` if the flow had a bypass.
#[inline(never)]
pub fn close(kernel: &impl Kernel, key: &FlowKey, flow: &mut Flow) -> Option<()> {
    let entry = entry_of(kernel, key.client_port, key.server_port)?;
    for _ in 0..TRIES {
        let numbers = entry.numbers.load();
        if numbers <= OPENING || entry.owner.load() != flow.tcp.id {
            return None;
        }
        // The flow comes first, or a CPU that finds the entry free would meter the same bytes again.
        let (sent, received) = unpack(numbers);
        stream::resume(&mut flow.tcp, sent, received);
        if entry.numbers.compare_exchange(numbers, FREE).is_ok() {
            break;
        }
    }
    Some(())
}

/// The ports may come in either order.
#[inline(always)]
fn entry_of(kernel: &impl Kernel, port: u16, other: u16) -> Option<&Bypass> {
    let mixed = u64::from(port ^ other).wrapping_mul(SPREAD);
    kernel.bypass((mixed >> (u64::BITS - BYPASS_CELLS.ilog2())) as u32)
}

#[inline(always)]
fn ends(Segment { key, at, .. }: &Segment) -> [u64; 5] {
    let ports = u32::from(key.client_port) << u16::BITS | u32::from(key.server_port);
    let ([a, b], [c, d]) = (key.client.words, key.server.words);
    [pack(ports, at.generation), a, b, c, d]
}

#[inline(always)]
fn pack(high: u32, low: u32) -> u64 {
    u64::from(high) << u32::BITS | u64::from(low)
}

#[inline(always)]
fn unpack(word: u64) -> (u32, u32) {
    ((word >> u32::BITS) as u32, word as u32)
}
