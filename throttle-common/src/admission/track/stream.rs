//! Sequence numbers: which segments are believed, which bytes are new, and when a flow is over.

use super::{client, server, turn};
use crate::admission::judge;
use crate::admission::kernel::{Kernel, Verdict};
use crate::admission::layout::flow::{Flow, Half, Mode};
use crate::admission::layout::records::{MeterKey, NO_SERVICE};
use crate::admission::refuse::queue;
use crate::admission::segment::{REORDERING_BYTES, Segment, is_after, is_near, is_within};
use crate::admission::work::Work;
use crate::packet::tcp_flags::{ACK, FIN, RST};

#[inline(never)]
pub fn follow<const FROM_CLIENT: bool>(
    kernel: &impl Kernel,
    work: &mut Work,
    flow: &mut Flow,
) -> Option<Verdict> {
    if work.segment.has(RST) {
        return reset::<FROM_CLIENT>(kernel, work, flow);
    }
    let (sender, receiver) = halves::<FROM_CLIENT>(flow);
    if !is_believable(&work.segment, sender, receiver) {
        return None;
    }
    if is_after(work.segment.acknowledgment, receiver.acknowledged) {
        receiver.acknowledged = work.segment.acknowledgment;
    }
    flow.head.last_seen_ns = work.now_ns;
    if work.segment.is_local {
        catch_up::<FROM_CLIENT>(kernel, work, flow);
    }

    let (segment, next) = (&mut work.segment, halves::<FROM_CLIENT>(flow).0.next);
    if FROM_CLIENT && segment.has(FIN) {
        queue::abandon(flow);
    }
    let seen = next.wrapping_sub(segment.sequence);
    if seen < segment.payload_length() {
        (segment.sequence, segment.payload_start) = (next, segment.payload_start + seen);
        if let verdict @ (Verdict::Drop | Verdict::Redirect) =
            payload::<FROM_CLIENT>(kernel, work, flow)
        {
            return Some(verdict);
        }
        // The frame is now a reset, and the flow a tombstone.
        if flow.mode == Mode::Refused {
            return None;
        }
    }
    close::<FROM_CLIENT>(kernel, work, flow);
    None
}

/// The sender's half, then the receiver's.
#[inline(always)]
fn halves<const FROM_CLIENT: bool>(flow: &mut Flow) -> (&mut Half, &mut Half) {
    if FROM_CLIENT {
        (&mut flow.client, &mut flow.server)
    } else {
        (&mut flow.server, &mut flow.client)
    }
}

/// Someone who cannot see the connection has to guess both numbers.
#[inline(always)]
fn is_believable(segment: &Segment, sender: &Half, receiver: &Half) -> bool {
    let oldest = receiver.acknowledged.wrapping_sub(REORDERING_BYTES);
    segment.has(ACK)
        && (segment.is_local
            || is_near(segment.sequence, sender.next)
                && is_within(segment.acknowledgment, oldest, receiver.next))
}

/// This host's numbers show bytes that passed unread: out of order, or by another interface.
#[inline(always)]
fn catch_up<const FROM_CLIENT: bool>(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    #[inline(always)]
    fn skip_to(half: &mut Half, sequence: u32) -> bool {
        let is_behind = is_after(sequence, half.next);
        if is_behind {
            half.reader.skip(sequence.wrapping_sub(half.next));
            (half.next, half.is_silent) = (sequence, false);
        }
        is_behind
    }

    let (sender, receiver) = halves::<FROM_CLIENT>(flow);
    skip_to(sender, work.segment.sequence);
    if skip_to(receiver, work.segment.acknowledgment) && !FROM_CLIENT {
        client::caught_up(kernel, work, flow);
    }
}

#[inline(always)]
fn payload<const FROM_CLIENT: bool>(
    kernel: &impl Kernel,
    work: &mut Work,
    flow: &mut Flow,
) -> Verdict {
    if flow.mode == Mode::Timed {
        if FROM_CLIENT {
            let verdict = client::payload(kernel, work, flow).unwrap_or(Verdict::Pass);
            if verdict != Verdict::Pass || flow.mode == Mode::Refused {
                return verdict;
            }
        } else {
            server::payload(kernel, work, flow);
        }
    }
    let sender = halves::<FROM_CLIENT>(flow).0;
    (sender.next, sender.is_silent) = (work.segment.end(), false);
    if flow.service != NO_SERVICE {
        let (tenant, service) = (flow.turn.tenant, flow.service);
        judge::tally::bytes(kernel, work, MeterKey { tenant, service });
    }
    Verdict::Pass
}

#[inline(always)]
fn close<const FROM_CLIENT: bool>(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    let sender = halves::<FROM_CLIENT>(flow).0;
    if work.segment.has(FIN) && !sender.has_closed && work.segment.end() == sender.next {
        (sender.next, sender.has_closed) = (sender.next.wrapping_add(1), true);
        leave::<FROM_CLIENT>(kernel, work, flow);
    }
    let is_over = |half: &Half| half.has_closed && half.acknowledged == half.next;
    if is_over(&flow.client) && is_over(&flow.server) {
        super::remove(kernel, &work.segment.key, flow);
    }
}

#[inline(always)]
fn reset<const FROM_CLIENT: bool>(
    kernel: &impl Kernel,
    work: &Work,
    flow: &mut Flow,
) -> Option<Verdict> {
    let (segment, sender) = (&work.segment, halves::<FROM_CLIENT>(flow).0);
    // As strict as the stack is (RFC 5961), which also takes the number of a FIN.
    let is_exact = segment.sequence == sender.next
        || segment.sequence == sender.next.wrapping_sub(sender.has_closed.into());
    if segment.is_local || is_exact {
        leave::<FROM_CLIENT>(kernel, work, flow);
        super::remove(kernel, &segment.key, flow);
    } else if FROM_CLIENT && is_near(segment.sequence, sender.next) {
        queue::abandon(flow);
    }
    None
}

#[inline(always)]
fn leave<const FROM_CLIENT: bool>(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    turn::abandon(kernel, work, flow);
    if !FROM_CLIENT {
        super::end_service(kernel, flow);
    }
}
