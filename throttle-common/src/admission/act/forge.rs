//! Rewrites the client's segment, in place, into one that the kernel sends.
//!
//! The TCP header stays at its offset, where a device that finishes checksums expects it. A frame
//! that could not be rewritten is dropped.

use bytemuck::Pod;

use super::detour;
use super::draft::{Draft, Header, NO_OPS};
use super::reply::Text;
use crate::admission::flow::Connection;
use crate::admission::layout::rules::PAGE_BYTES;
use crate::admission::memory::{Kernel, Verdict, Way};
use crate::admission::protocol::{Envelope, Side};
use crate::admission::segment::Segment;
use crate::admission::sequence::is_after;
use crate::admission::tcp::options::{self, CHECKSUM_OFFSET, TIMESTAMPS};
use crate::packet::{protocol, tcp_flags};

const IPV6_HEADER_BYTES: u32 = 40;
const HOP_LIMIT: u8 = 64;

/// Sends the draft back to the client.
#[inline(always)]
pub fn answer(kernel: &impl Kernel, segment: &Segment, draft: &mut Draft) -> Verdict {
    address(kernel, segment, draft);
    send_to_client(kernel, segment, draft)
}

/// Sends the draft back to the client, and a reset on to the server. One of them goes as a copy.
#[inline(never)]
pub fn answer_and_reset(
    kernel: &impl Kernel,
    segment: &Segment,
    connection: &Connection,
    draft: &mut Draft,
) -> Verdict {
    let reset = &mut draft.for_server;
    reset.set(
        connection.client.next,
        segment.acknowledgment,
        tcp_flags::RST | tcp_flags::ACK,
    );
    reset.close_all_paths(connection.multipath_keys[1]);
    address(kernel, segment, draft);
    // A header that is added for a detour cannot be taken off again, so that frame goes last.
    let first = if draft.has_detour {
        Side::Server
    } else {
        Side::Client
    };
    if rewrite(kernel, segment, draft, first).is_none() {
        return Verdict::Drop;
    }
    if draft.has_detour {
        kernel.send_copy(kernel.ifindex(), Way::In);
        return send_to_client(kernel, segment, draft);
    }
    kernel.send_copy(kernel.ifindex(), segment.way_back());
    rewrite(kernel, segment, draft, Side::Server).map_or(Verdict::Drop, |()| Verdict::Pass)
}

#[inline(always)]
fn send_to_client(kernel: &impl Kernel, segment: &Segment, draft: &mut Draft) -> Verdict {
    if rewrite(kernel, segment, draft, Side::Client).is_none() {
        return Verdict::Drop;
    }
    if !draft.has_detour {
        kernel.redirect(kernel.ifindex(), segment.way_back());
    } else if detour::take(kernel, segment, &draft.detour).is_some() {
        kernel.redirect(draft.detour.ifindex, Way::Out);
    } else {
        return Verdict::Drop;
    }
    Verdict::Redirect
}

/// Gives both headers what they take from the client's.
#[inline(never)]
fn address(kernel: &impl Kernel, segment: &Segment, draft: &mut Draft) -> bool {
    let (client, server) = (
        segment.key.client_port.to_be(),
        segment.key.server_port.to_be(),
    );
    (draft.for_client.ports, draft.for_server.ports) = ([server, client], [client, server]);
    // A peer that has agreed on timestamps may drop a segment without them.
    let [kind, value, echo] = options::timestamps(kernel, segment).unwrap_or([NO_OPS; 3]);
    // It also drops one that is older than the last that it has (RFC 7323, section 5), and the server
    // may have acknowledged the start of a request since this was sent.
    let latest = core::mem::take(&mut draft.server_timestamp);
    let is_stale = kind == TIMESTAMPS && latest != 0 && is_after(latest, u32::from_be(echo));
    draft.for_client.timestamps = [kind, if is_stale { latest.to_be() } else { echo }, value];
    draft.for_server.timestamps = [kind, value, echo];
    core::mem::take(&mut draft.is_turned)
}

/// Puts what is drafted for `receiver` in the frame.
#[inline(never)]
fn rewrite(
    kernel: &impl Kernel,
    segment: &Segment,
    draft: &mut Draft,
    receiver: Side,
) -> Option<()> {
    let is_reply = receiver == Side::Client;
    if core::mem::replace(&mut draft.is_turned, is_reply) != is_reply {
        turn_around(kernel, segment)?;
    }
    let (header, payload_length) = if is_reply {
        (&draft.for_client, draft.payload_length())
    } else {
        (&draft.for_server, 0)
    };
    let (start, length) = (segment.transport_offset, header.length() + payload_length);
    // The change of length also voids a sum that the receiving device made of the old bytes.
    kernel
        .resize(start + (size_of::<Header>() + size_of::<Envelope>() + size_of::<Text>()) as u32)?;
    kernel.write(start, header)?;
    let mut content_sum = sum(header);
    if payload_length != 0 {
        kernel.write(
            start + header.length() + draft.envelope.bytes_before(),
            &draft.text,
        )?;
        content_sum += sum(&draft.text);
        if draft.page_length != 0 {
            content_sum += u32::from(write_page(kernel, segment, draft)?);
        }
        if draft.envelope.is_used {
            content_sum += u32::from(write_envelope(kernel, segment, draft)?);
        }
    }
    kernel.resize(start + length)?;
    set_length(kernel, segment, length)?;
    kernel.add_to_checksum(start + CHECKSUM_OFFSET, pseudo_sum(segment, length), true)?;
    kernel.add_to_checksum(start + CHECKSUM_OFFSET, content_sum, false)
}

/// After the text. Returns what it adds to the checksum.
#[inline(never)]
fn write_page(kernel: &impl Kernel, segment: &Segment, draft: &Draft) -> Option<u16> {
    let page = draft.wording.page(kernel, &segment.at)?;
    let start = segment.transport_offset + draft.for_client.length() + draft.text_end();
    kernel.resize(start + PAGE_BYTES as u32)?;
    kernel.write(start, &page.bytes)?;
    Some(fold(sum_at(page.sum, draft.text_end())))
}

/// Likewise, once the text and the page are in place.
#[inline(never)]
fn write_envelope(kernel: &impl Kernel, segment: &Segment, draft: &Draft) -> Option<u16> {
    let (start, envelope) = (
        segment.transport_offset + draft.for_client.length(),
        &draft.envelope,
    );
    kernel.resize(start + draft.payload_length())?;
    kernel.write(start, &envelope.before)?;
    kernel.write(start + draft.page_end(), &envelope.after)?;
    let after = sum_at(sum(&envelope.after), draft.page_end());
    Some(fold(u64::from(sum(&envelope.before)) + after))
}

/// At an odd offset, the bytes of each word change places.
#[inline(always)]
fn sum_at(sum: u32, offset: u32) -> u64 {
    u64::from(sum) << (offset % 2 * 8)
}

#[inline(never)]
fn turn_around(kernel: &impl Kernel, segment: &Segment) -> Option<()> {
    if segment.ip_offset != 0 {
        swap_ends::<[u16; 3]>(kernel, 0)?;
    }
    if segment.is_ipv6 {
        swap_ends::<[u64; 2]>(kernel, segment.ip_offset + 8)
    } else {
        swap_ends::<u32>(kernel, segment.ip_offset + 12)
    }
}

/// In the IP header, with a fresh hop limit.
#[inline(never)]
fn set_length(kernel: &impl Kernel, segment: &Segment, transport_length: u32) -> Option<()> {
    let offset = segment.ip_offset;
    let length = segment.transport_offset + transport_length - offset;
    if segment.is_ipv6 {
        kernel.write(offset + 4, &((length - IPV6_HEADER_BYTES) as u16).to_be())?;
        return kernel.write(offset + 7, &HOP_LIMIT);
    }
    let old = kernel.read::<[u16; 6]>(offset)?;
    let mut new = old;
    new[1] = (length as u16).to_be();
    new[4] = u16::from_ne_bytes([HOP_LIMIT, protocol::TCP]);
    // RFC 1624, equation 3.
    let words = [!old[5], !old[1], new[1], !old[4], new[4]];
    new[5] = !fold(words.iter().map(|word| u64::from(*word)).sum());
    kernel.write(offset, &new)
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
fn sum<T: Pod>(value: &T) -> u32 {
    let words: &[u32] = bytemuck::cast_slice(core::slice::from_ref(value));
    fold(words.iter().map(|word| u64::from(*word)).sum()).into()
}

#[inline(always)]
fn fold(mut sum: u64) -> u16 {
    for _ in 0..4 {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}
