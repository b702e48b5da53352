//! A refused connection, whose server is gone: the kernel plays its part until the client has read
//! the reply. Silence would hang an upload, and a reset would discard the reply unread.

use super::{forge, may_reply, reply};
use crate::admission::kernel::{Kernel, Verdict};
use crate::admission::layout::flow::{Flow, Mode};
use crate::admission::segment::{REORDERING_BYTES, is_after, is_near, is_within};
use crate::admission::track;
use crate::admission::work::Work;
use crate::packet::tcp_flags::{ACK, FIN, PSH, RST};

/// Some clients read nothing until they have sent all. Beyond this much they are reset.
const MAX_ABSORBED_BYTES: u32 = 256 << 20;
const MAX_AGE_NS: u64 = 30_000_000_000;

/// Answers the request, and turns its segment into a reset for the server.
#[inline(never)]
pub fn erect(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Verdict {
    flow.mode = Mode::Refused;
    (flow.tombstone.since_ns, flow.tombstone.refusal) = (work.now_ns, work.request.refusal);
    flow.tombstone.highest = flow.client.next;
    absorb(work, flow);
    draft_reply(work, flow);
    forge::answer_and_reset(kernel, work, flow.client.next)
}

/// Resets both ends. The tombstone is born expired, so whatever follows is reset too.
#[inline(always)]
pub fn erect_silent(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Verdict {
    flow.mode = Mode::Refused;
    let tombstone = &mut flow.tombstone;
    tombstone.since_ns = work.now_ns.wrapping_sub(MAX_AGE_NS);
    (tombstone.highest, tombstone.reply_end) = (flow.client.next, flow.server.next);
    forge::reset_both(kernel, work, flow.client.next)
}

/// The server's side is left alone, which is how the kernel's own replies pass the other hook.
#[inline(never)]
pub fn answer(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<Verdict> {
    let (segment, tombstone) = (&work.segment, &flow.tombstone);
    if !segment.is_from_client {
        return None;
    }
    let oldest = flow.server.next.wrapping_sub(REORDERING_BYTES);
    if segment.has(RST) && segment.sequence == tombstone.highest {
        track::remove(kernel, &segment.key, flow);
        return Some(Verdict::Drop);
    }
    if segment.flags & (RST | ACK) != ACK
        || !is_near(segment.sequence, tombstone.highest)
        || !is_within(segment.acknowledgment, oldest, tombstone.reply_end)
    {
        return Some(Verdict::Drop);
    }
    flow.head.last_seen_ns = work.now_ns;
    if segment.acknowledgment == tombstone.reply_end {
        flow.server.has_closed = true;
    }
    let wants_answer = segment.payload_length() != 0 || segment.has(FIN);
    absorb(work, flow);

    let tombstone = &flow.tombstone;
    let is_spent = work.now_ns.wrapping_sub(tombstone.since_ns) >= MAX_AGE_NS
        || tombstone.highest.wrapping_sub(flow.client.next) > MAX_ABSORBED_BYTES;
    let is_over = is_spent || (flow.server.has_closed && flow.client.has_closed);
    if is_spent {
        (work.draft).set(work.segment.acknowledgment, tombstone.highest, RST | ACK);
    } else if flow.server.has_closed {
        work.draft.set(tombstone.reply_end, tombstone.highest, ACK);
    } else if wants_answer && may_reply(kernel, work, flow.service) {
        draft_reply(work, flow);
    } else {
        return Some(Verdict::Drop);
    }
    if is_over {
        track::remove(kernel, &work.segment.key, flow);
    }
    Some(if wants_answer {
        forge::answer(kernel, work)
    } else {
        Verdict::Drop
    })
}

/// Lost bytes are acknowledged too: nobody will read them.
#[inline(always)]
fn absorb(work: &Work, flow: &mut Flow) {
    let closes = work.segment.has(FIN);
    let end = work.segment.end().wrapping_add(closes.into());
    if is_after(end, flow.tombstone.highest) {
        flow.tombstone.highest = end;
    }
    flow.client.has_closed |= closes;
}

#[inline(always)]
fn draft_reply(work: &mut Work, flow: &mut Flow) {
    let draft = &mut work.draft;
    draft.set(flow.server.next, flow.tombstone.highest, PSH | FIN | ACK);
    draft.text_length = reply::compose(flow.tombstone.refusal, &mut draft.wire.text);
    flow.tombstone.reply_end = flow.server.next.wrapping_add(draft.text_length + 1);
}
