//! Which segments are believed, which bytes are new, and when a flow is over.

use bytemuck::Zeroable;

use super::options;
use crate::admission::flow::{Connection, Flow, Half};
use crate::admission::memory::Kernel;
use crate::admission::protocol::Side;
use crate::admission::segment::Segment;
use crate::admission::sequence::{REORDERING_BYTES, WINDOW_BYTES, is_after, is_near, is_within};
use crate::packet::tcp_flags::{ACK, FIN, RST};

/// What a segment tells that was not known.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Fresh {
    /// Bytes of each side that have passed unread: out of order, or by another interface.
    pub missed_of_client: u32,
    pub missed_of_server: u32,
    /// How much of the payload, at its end, is next in the stream.
    pub payload_length: u32,
    /// The client has closed or reset, though perhaps out of order.
    pub may_have_left: bool,
}

/// What becomes of a connection with a segment that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    GoesOn,
    SenderCloses,
    /// Both ends have closed, or the sender has reset.
    Ends,
}

/// False if the segment is not believed.
#[inline(never)]
pub fn follow(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow, fresh: &mut Fresh) -> bool {
    *fresh = Fresh::default();
    let (sender, receiver) = halves(&mut flow.tcp, segment.side);
    if !is_believable(segment, sender, receiver) {
        return false;
    }
    fresh.may_have_left = segment.is_from_client() && segment.has(FIN | RST);
    if segment.has(FIN) {
        (sender.fin, sender.has_sent_fin) = (segment.end(), true);
    }
    if !segment.has(ACK) || (segment.has(RST) && !segment.is_local) {
        return true;
    }
    if is_after(segment.acknowledgment, receiver.acknowledged) {
        receiver.acknowledged = segment.acknowledgment;
    }
    let is_repeated = is_after(sender.next, segment.sequence);
    if segment.is_local {
        let own = catch_up(sender, segment.sequence);
        let other = catch_up(receiver, segment.acknowledgment);
        (fresh.missed_of_client, fresh.missed_of_server) = match segment.side {
            Side::Client => (own, other),
            Side::Server => (other, own),
        };
    }
    let seen = sender.next.wrapping_sub(segment.sequence);
    if !segment.has(RST) {
        fresh.payload_length = segment.payload_length().saturating_sub(seen);
    }

    flow.head.last_seen_ns = segment.at.now_ns;
    if !segment.is_from_client()
        && let Some([_, value, _]) = options::timestamps(kernel, segment)
    {
        flow.tcp.server_timestamp = u32::from_be(value);
    }
    if !segment.is_local {
        flow.head.had_socket = 0;
    } else if is_repeated {
        note_retransmission(kernel, segment, flow);
    } else if fresh.payload_length != 0 {
        flow.tcp.way_back = segment.link(kernel);
    }
    true
}

/// Whether this host's own segments will tell all that matters of this one.
#[inline(always)]
pub fn may_go_unseen(segment: &Segment, connection: &Connection) -> bool {
    let Connection { client, server, .. } = connection;
    let receiver = if segment.is_from_client() {
        server
    } else {
        client
    };
    !(segment.is_local || segment.has(FIN | RST) || client.has_sent_fin || server.has_sent_fin)
        // Numbers wrap, so what has been acknowledged must not fall far behind.
        && is_near(segment.acknowledgment, receiver.acknowledged)
}

/// Whether the segment is the next in order on an open connection. Only with `may_miss` may it tell of
/// bytes that have passed unseen.
#[inline(always)]
pub fn is_next(segment: &Segment, may_miss: bool, connection: &mut Connection) -> bool {
    let (sender, receiver) = halves(connection, segment.side);
    segment.flags & (ACK | FIN | RST) == ACK
        && segment.sequence == sender.next
        && (is_within(segment.acknowledgment, receiver.acknowledged, receiver.next)
            || may_miss && segment.is_local && is_after(segment.acknowledgment, receiver.next))
        && !(sender.has_sent_fin || receiver.has_sent_fin)
}

/// Such a segment passes.
#[inline(always)]
pub fn pass_next(segment: &Segment, flow: &mut Flow, now_ns: u64) {
    flow.head.last_seen_ns = now_ns;
    if !segment.is_local {
        flow.head.had_socket = 0;
    }
    let (sender, receiver) = halves(&mut flow.tcp, segment.side);
    (sender.next, receiver.acknowledged) = (segment.end(), segment.acknowledgment);
    if segment.is_local {
        catch_up(receiver, segment.acknowledgment);
    }
}

/// The server has sent and received so far, and all of it has been metered elsewhere.
#[inline(always)]
pub fn resume(Connection { client, server, .. }: &mut Connection, sent: u32, received: u32) {
    (client.next, client.metered, client.acknowledged) = (received, received, received);
    // The client's acknowledgments were not seen.
    (server.next, server.metered) = (sent, sent);
    server.acknowledged = sent.wrapping_sub(WINDOW_BYTES);
}

/// Whether a segment that is not believed has only been overtaken, so that its receiver may take it.
#[inline(always)]
pub fn is_overtaken(segment: &Segment, connection: &mut Connection) -> bool {
    let (sender, receiver) = halves(connection, segment.side);
    is_near(segment.sequence, sender.next)
        && is_near(segment.acknowledgment, receiver.next)
        && !is_after(segment.acknowledgment, receiver.next)
}

/// The segment passes.
#[inline(always)]
pub fn accept(segment: &Segment, fresh: &Fresh, connection: &mut Connection) -> Progress {
    let sender = connection.half(segment.side);
    if segment.has(RST) {
        // As strict as the stack is (RFC 5961), which also takes the number of a FIN.
        let is_exact = segment.sequence == sender.next
            || segment.sequence == sender.next.wrapping_sub(sender.has_closed.into());
        return if segment.is_local || is_exact {
            Progress::Ends
        } else {
            Progress::GoesOn
        };
    }
    sender.next = sender.next.wrapping_add(fresh.payload_length);
    let closes = segment.has(FIN) && !sender.has_closed && segment.end() == sender.next;
    if closes {
        close(sender);
    }
    let is_over = |half: &Half| half.has_closed && half.acknowledged == half.next;
    if is_over(&connection.client) && is_over(&connection.server) {
        Progress::Ends
    } else if closes {
        Progress::SenderCloses
    } else {
        Progress::GoesOn
    }
}

/// The bytes of one side that its socket has sent, or this host's has received, since the last call.
#[inline(always)]
pub fn take_unmetered(half: &mut Half) -> u32 {
    let next = half.next;
    next.wrapping_sub(core::mem::replace(&mut half.metered, next))
}

/// What the server has sent, with the segment in hand, that the client has not acknowledged.
#[inline(always)]
pub fn unacknowledged(segment: &Segment, connection: &Connection) -> u32 {
    let end = match segment.side {
        Side::Client => connection.server.next,
        Side::Server => segment.end(),
    };
    end.wrapping_sub(connection.server.acknowledged)
}

/// The sender's half, then the receiver's.
#[inline(always)]
fn halves(connection: &mut Connection, side: Side) -> (&mut Half, &mut Half) {
    match side {
        Side::Client => (&mut connection.client, &mut connection.server),
        Side::Server => (&mut connection.server, &mut connection.client),
    }
}

/// Someone who cannot see the connection has to guess both numbers, or for a reset one exactly.
#[inline(always)]
fn is_believable(segment: &Segment, sender: &Half, receiver: &Half) -> bool {
    let oldest = receiver.acknowledged.wrapping_sub(REORDERING_BYTES);
    let fits = segment.has(ACK)
        && (segment.is_local || is_within(segment.acknowledgment, oldest, receiver.next));
    (segment.is_local || is_near(segment.sequence, sender.next)) && (fits || segment.has(RST))
}

/// This host's own number shows that `half` has come to `sequence`. Returns the bytes missed.
#[inline(always)]
fn catch_up(half: &mut Half, sequence: u32) -> u32 {
    if half.has_closed || !is_after(sequence, half.next) {
        return 0;
    }
    let closes = half.has_sent_fin && sequence == half.fin.wrapping_add(1);
    let missed = sequence.wrapping_sub(half.next) - u32::from(closes);
    half.next = half.next.wrapping_add(missed);
    if closes {
        close(half);
    }
    missed
}

/// A FIN takes a sequence number, but is no byte.
#[inline(always)]
fn close(half: &mut Half) {
    (half.next, half.metered) = (half.next.wrapping_add(1), half.metered.wrapping_add(1));
    half.has_closed = true;
}

/// The socket may give up before the daemon first looks for it.
#[inline(always)]
fn note_retransmission(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow) {
    let holds_place = flow.tcp.is_counted.load() != 0 || flow.request.is_strict;
    if flow.head.had_socket == 0 && holds_place {
        flow.head.had_socket = kernel.has_socket(&segment.key).into();
    }
}
