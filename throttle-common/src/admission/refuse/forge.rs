//! Rewrites the client's segment, in place, into one that the kernel sends.
//!
//! The TCP header stays at its offset, where a device that finishes checksums expects it. A frame
//! that could not be rewritten is dropped.

use bytemuck::{Pod, Zeroable};

use super::reply::Text;
use crate::admission::kernel::{Kernel, Verdict};
use crate::admission::segment::Segment;
use crate::admission::work::Work;
use crate::packet::{protocol, tcp_flags};

const HEADER_BYTES: u32 = size_of::<Header>() as u32;
const CHECKSUM_OFFSET: u32 = 16;
const OPTIONS_OFFSET: u32 = 20;
const IPV6_HEADER_BYTES: u32 = 40;
const HOP_LIMIT: u8 = 64;
/// Two no-ops and the timestamp option's kind and length, as RFC 7323's appendix A lays it out.
const TIMESTAMPS: u32 = u32::from_ne_bytes([1, 1, 8, 10]);
const NO_OPS: u32 = u32::from_ne_bytes([1; 4]);

/// In network order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    ports: [u16; 2],
    sequence: u32,
    acknowledgment: u32,
    data_offset: u8,
    flags: u8,
    window: u16,
    checksum_and_urgent: u32,
    options: [u32; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wire {
    header: Header,
    pub text: Text,
}

/// The segment that is to be sent.
#[derive(Zeroable)]
#[repr(C)]
pub struct Draft {
    pub(super) wire: Wire,
    pub(super) text_length: u32,
}

impl Draft {
    /// With no text.
    #[inline(always)]
    pub(super) fn set(&mut self, sequence: u32, acknowledgment: u32, flags: u8) {
        let header = &mut self.wire.header;
        (header.sequence, header.acknowledgment) = (sequence.to_be(), acknowledgment.to_be());
        (header.data_offset, header.flags) = ((HEADER_BYTES as u8 / 4) << 4, flags);
        (header.window, header.checksum_and_urgent) = (u16::MAX, 0);
        self.text_length = 0;
    }
}

/// Sends the draft back to the client.
#[inline(always)]
pub fn answer(kernel: &impl Kernel, work: &mut Work) -> Verdict {
    if into_answer(kernel, work).is_none() {
        return Verdict::Drop;
    }
    kernel.redirect(kernel.ifindex(), work.segment.way_back());
    Verdict::Redirect
}

/// Sends the draft back to the client, and passes on a reset for the server, which expects
/// `sequence`.
#[inline(always)]
pub fn answer_and_reset(kernel: &impl Kernel, work: &mut Work, sequence: u32) -> Verdict {
    if into_answer(kernel, work).is_none() {
        return Verdict::Drop;
    }
    kernel.send_copy(kernel.ifindex(), work.segment.way_back());
    let flags = tcp_flags::RST | tcp_flags::ACK;
    work.draft.set(sequence, work.segment.acknowledgment, flags);
    rewrite(kernel, work).map_or(Verdict::Drop, |()| Verdict::Pass)
}

#[inline(always)]
pub fn reset_both(kernel: &impl Kernel, work: &mut Work, sequence: u32) -> Verdict {
    let flags = tcp_flags::RST | tcp_flags::ACK;
    work.draft.set(work.segment.acknowledgment, sequence, flags);
    answer_and_reset(kernel, work, sequence)
}

#[inline(never)]
fn into_answer(kernel: &impl Kernel, work: &mut Work) -> Option<()> {
    let (segment, header) = (&work.segment, &mut work.draft.wire.header);
    header.ports = [
        segment.key.client_port.to_be(),
        segment.key.server_port.to_be(),
    ];
    // A peer that has agreed on timestamps may drop a segment without them.
    let options_end = segment.transport_offset + HEADER_BYTES;
    header.options = match kernel.read::<[u32; 3]>(segment.transport_offset + OPTIONS_OFFSET) {
        Some(options @ [TIMESTAMPS, _, _]) if options_end <= segment.payload_start => options,
        _ => [NO_OPS; 3],
    };
    rewrite(kernel, work)
}

/// Turns the frame around and puts the draft in it.
#[inline(never)]
fn rewrite(kernel: &impl Kernel, work: &mut Work) -> Option<()> {
    let (segment, draft) = (&work.segment, &mut work.draft);
    draft.wire.header.ports.swap(0, 1);
    draft.wire.header.options.swap(1, 2);
    if draft.text_length == 0 {
        draft.wire.text = Text::default();
    }
    let (start, length) = (segment.transport_offset, HEADER_BYTES + draft.text_length);
    // The change of length also voids a sum that the receiving device made of the old bytes.
    kernel.resize(start + size_of::<Wire>() as u32)?;
    kernel.write(start, &draft.wire)?;
    kernel.resize(start + length)?;

    if segment.ip_offset != 0 {
        swap_ends::<[u16; 3]>(kernel, 0)?;
    }
    let ip_length = start + length - segment.ip_offset;
    if segment.is_ipv6 {
        turn_ipv6(kernel, segment.ip_offset, ip_length)?;
    } else {
        turn_ipv4(kernel, segment.ip_offset, ip_length)?;
    }
    kernel.add_to_checksum(start + CHECKSUM_OFFSET, pseudo_sum(segment, length), true)?;
    kernel.add_to_checksum(start + CHECKSUM_OFFSET, sum(&draft.wire), false)
}

#[inline(always)]
fn turn_ipv4(kernel: &impl Kernel, offset: u32, length: u32) -> Option<()> {
    let old = kernel.read::<[u16; 6]>(offset)?;
    let mut new = old;
    new[1] = (length as u16).to_be();
    new[4] = u16::from_ne_bytes([HOP_LIMIT, protocol::TCP]);
    // RFC 1624, equation 3.
    let words = [!old[5], !old[1], new[1], !old[4], new[4]];
    new[5] = !fold(words.iter().map(|word| u64::from(*word)).sum());
    kernel.write(offset, &new)?;
    swap_ends::<u32>(kernel, offset + 12)
}

#[inline(always)]
fn turn_ipv6(kernel: &impl Kernel, offset: u32, length: u32) -> Option<()> {
    kernel.write(offset + 4, &((length - IPV6_HEADER_BYTES) as u16).to_be())?;
    kernel.write(offset + 7, &HOP_LIMIT)?;
    swap_ends::<[u64; 2]>(kernel, offset + 8)
}

/// Swaps the two addresses at `offset`.
#[inline(always)]
fn swap_ends<T: Pod>(kernel: &impl Kernel, offset: u32) -> Option<()> {
    let mut ends = kernel.read::<[T; 2]>(offset)?;
    ends.swap(0, 1);
    kernel.write(offset, &ends)
}

/// An IPv4 address is summed in its mapped form, which adds `0xffff`: zero in this arithmetic.
#[inline(always)]
fn pseudo_sum(segment: &Segment, length: u32) -> u32 {
    let addresses: &[u32; 8] = &bytemuck::cast([segment.key.client, segment.key.server]);
    let rest = (length + u32::from(protocol::TCP)).to_be();
    fold(addresses.iter().map(|word| u64::from(*word)).sum::<u64>() + u64::from(rest)).into()
}

#[inline(always)]
fn sum(wire: &Wire) -> u32 {
    let words: &[u32; size_of::<Wire>() / 4] = bytemuck::cast_ref(wire);
    fold(words.iter().map(|word| u64::from(*word)).sum()).into()
}

#[inline(always)]
fn fold(mut sum: u64) -> u16 {
    for _ in 0..4 {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}
