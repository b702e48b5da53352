//! A refused connection, whose server is gone: the kernel plays its part until the client has read
//! the reply. Silence would hang an upload, and a reset would discard the reply unread.
//!
//! A browser gets a page. Its `Accept` may lie in a later segment than the one that was refused, and
//! the reply then waits for that.

use super::draft::Draft;
use super::reply::{self, Wording};
use super::{detour, forge};
use crate::admission::flow::Flow;
use crate::admission::layout::records::Reason;
use crate::admission::memory::{Kernel, Verdict};
use crate::admission::protocol::{GET, MAX_PENDING_BYTES, Speaks};
use crate::admission::segment::Segment;
use crate::admission::sequence::{REORDERING_BYTES, is_after, is_near, is_within};
use crate::admission::tcp::options::Multipath;
use crate::admission::tcp::table;
use crate::packet::tcp_flags::{ACK, FIN, PSH, RST};

/// Some clients read nothing until they have sent all. Beyond this much they are reset.
const MAX_ABSORBED_BYTES: u32 = 256 << 20;
const MAX_AGE_NS: u64 = 30_000_000_000;
/// A browser writes its head at once, so only a full segment has more right behind it. This is what
/// TCP's default size of 536 bytes holds beside the most options.
const MIN_FULL_SEGMENT_BYTES: u32 = 496;
/// TCP has tried several times by then, so the path is taken to be too narrow for a page.
const MAX_PAGE_AGE_NS: u64 = 2_000_000_000;

/// Drafts the client's reply. Without `replies` that is a reset, as is the answer to all that follows.
#[inline(never)]
pub(super) fn set(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
    replies: bool,
    draft: &mut Draft,
) -> bool {
    let tombstone = &mut flow.tombstone;
    (tombstone.is_set, tombstone.since_ns) = (true, segment.at.now_ns);
    if flow.conversation.speaks == Speaks::Http2 {
        // Its reply stands for all that the client may lack.
        flow.tcp.server.next = flow.tcp.server.acknowledged;
    }
    (tombstone.highest, tombstone.reply_end) = (flow.tcp.client.next, flow.tcp.server.next);
    route(kernel, segment, flow, draft);
    if !replies {
        flow.tombstone.since_ns = segment.at.now_ns.wrapping_sub(MAX_AGE_NS);
        draft.set_reset(segment.acknowledgment, flow.tcp.client.next, &flow.tcp);
        return false;
    }
    // A connection's first request acknowledges nothing. Its client takes a reply with no mapping
    // as a fall back to plain TCP.
    if let Some(next) =
        multipath(kernel, segment, flow).and_then(|it| it.data_acknowledgment(kernel))
    {
        (flow.tombstone.data_sequence, flow.tombstone.is_mapped) = (next, true);
    }
    absorb(segment, flow);
    let head_goes_on = segment.payload_length() >= MIN_FULL_SEGMENT_BYTES
        && flow.conversation.client.is_before_body();
    // No room is ever made at the Multipath level.
    if head_goes_on && !flow.tcp.is_multipath() && awaits_accept(segment, flow) {
        draft.set(flow.tombstone.reply_end, flow.tombstone.highest, ACK);
    } else {
        draft_reply(kernel, segment, flow, draft);
    }
    true
}

/// Where the next bytes of the refused head begin in the frame, if the reply waits for them.
#[inline(always)]
pub fn awaited_bytes(segment: &Segment, flow: &Flow) -> Option<u32> {
    let seen = flow.tombstone.highest.wrapping_sub(segment.sequence);
    let is_next = awaits_accept(segment, flow)
        && segment.is_from_client()
        && !segment.has(RST)
        && is_believable(segment, flow)
        && seen < segment.payload_length();
    is_next.then(|| segment.payload_start + seen)
}

/// The server's side is left alone, which is how the kernel's own replies pass the other hook.
#[inline(never)]
pub fn answer(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
    draft: &mut Draft,
) -> Verdict {
    if !segment.is_from_client() {
        // An HTTP/2 server speaks unasked, and may do so before its reset arrives. A reply has a FIN.
        let is_servers_own = segment.payload_length() != 0 && !segment.has(FIN);
        let would_clash = is_servers_own && flow.conversation.speaks == Speaks::Http2;
        return if would_clash {
            Verdict::Drop
        } else {
            Verdict::Pass
        };
    }
    if segment.has(RST) {
        if segment.sequence == flow.tcp.client.next {
            // The server's own, on its way through another hook.
            return Verdict::Pass;
        }
        if segment.sequence == flow.tombstone.highest {
            table::remove(kernel, flow);
        }
        return Verdict::Drop;
    }
    if !absorb_and_draft(kernel, segment, flow, draft) {
        return Verdict::Drop;
    }
    route(kernel, segment, flow, draft);
    forge::answer(kernel, segment, draft)
}

#[inline(always)]
pub(super) fn route(kernel: &impl Kernel, segment: &Segment, flow: &Flow, draft: &mut Draft) {
    (draft.detour, draft.server_timestamp) = (flow.tcp.way_back, flow.tcp.server_timestamp);
    draft.has_detour = detour::is_needed(kernel, segment, &draft.detour);
}

/// False if the segment gets no answer.
#[inline(never)]
fn absorb_and_draft(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
    draft: &mut Draft,
) -> bool {
    let (tombstone, now_ns) = (&flow.tombstone, segment.at.now_ns);
    // A head is read in order, so what follows a gap has to come again.
    let is_early = awaits_accept(segment, flow) && is_after(segment.sequence, tombstone.highest);
    if is_early || !is_believable(segment, flow) {
        return false;
    }
    flow.head.last_seen_ns = now_ns;
    note_receipt(segment, flow);
    // No room is ever made at the Multipath level, so whatever such a client sends ends it.
    let option = multipath(kernel, segment, flow).filter(|_| flow.tcp.server.has_closed);
    let wants_answer = segment.payload_length() != 0
        || segment.has(FIN)
        || option.is_some_and(Multipath::is_data_fin);
    absorb(segment, flow);

    let tombstone = &flow.tombstone;
    let is_spent = now_ns.wrapping_sub(tombstone.since_ns) >= MAX_AGE_NS
        || tombstone.highest.wrapping_sub(flow.tcp.client.next) > MAX_ABSORBED_BYTES
        || (option.is_some() && wants_answer);
    if is_spent {
        draft.set_reset(segment.acknowledgment, tombstone.highest, &flow.tcp);
    } else if flow.tcp.server.has_closed || awaits_accept(segment, flow) {
        draft.set(tombstone.reply_end, tombstone.highest, ACK);
    } else if wants_answer && reply::is_within_budget(kernel, &segment.at, flow.binding.service) {
        draft_reply(kernel, segment, flow, draft);
    } else {
        return false;
    }
    if is_spent || (flow.tcp.server.has_closed && flow.tcp.client.has_closed) {
        table::remove(kernel, flow);
    }
    wants_answer
}

#[inline(always)]
fn is_believable(segment: &Segment, flow: &Flow) -> bool {
    let tombstone = &flow.tombstone;
    let oldest = flow.tcp.server.next.wrapping_sub(REORDERING_BYTES);
    segment.has(ACK)
        && is_near(segment.sequence, tombstone.highest)
        && is_within(segment.acknowledgment, oldest, tombstone.reply_end)
}

/// Closes the server's side when the client has all of the reply.
#[inline(always)]
fn note_receipt(segment: &Segment, flow: &mut Flow) {
    if flow.tcp.server.has_closed || !is_after(segment.acknowledgment, flow.tcp.server.next) {
        return;
    }
    // After a page and then the plain reply, only the client knows which of them it took.
    let is_http1 = flow.conversation.speaks != Speaks::Http2;
    if is_http1 && flow.conversation.head.accept.is_html() && !may_get_page(segment, flow) {
        flow.tombstone.reply_end = segment.acknowledgment;
    }
    flow.tcp.server.has_closed = segment.acknowledgment == flow.tombstone.reply_end;
}

#[inline(always)]
fn multipath(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> Option<Multipath> {
    flow.tcp
        .is_multipath()
        .then(|| Multipath::find(kernel, segment))?
}

/// Lost bytes are acknowledged too: nobody will read them.
#[inline(always)]
fn absorb(segment: &Segment, flow: &mut Flow) {
    let closes = segment.has(FIN);
    let end = segment.end().wrapping_add(closes.into());
    if is_after(end, flow.tombstone.highest) {
        flow.tombstone.highest = end;
    }
    flow.tcp.client.has_closed |= closes;
}

/// A blocked client is not asked to come back.
#[inline(always)]
fn may_get_page(segment: &Segment, flow: &Flow) -> bool {
    let tombstone = &flow.tombstone;
    tombstone.refusal.reason != Reason::Blocked
        && flow.conversation.speaks != Speaks::Http2
        && !tombstone.refusal.is_bodiless
        && segment.at.now_ns.wrapping_sub(tombstone.since_ns) < MAX_PAGE_AGE_NS
}

/// There has been no reply, and what the client sends next may yet earn it a page.
#[inline(always)]
fn awaits_accept(segment: &Segment, flow: &Flow) -> bool {
    flow.tombstone.reply_end == flow.tcp.server.next
        && !flow.conversation.head.accept.is_known()
        && !flow.tcp.client.has_closed
        && flow.tombstone.highest.wrapping_sub(flow.tcp.client.next) <= MAX_PENDING_BYTES
        && may_get_page(segment, flow)
}

#[inline(always)]
fn wording(segment: &Segment, flow: &Flow) -> Wording {
    let gets_page = flow.conversation.head.accept.is_html() && may_get_page(segment, flow);
    match flow.conversation.client.code {
        _ if !gets_page => Wording::Plain,
        GET => Wording::Reloading,
        _ => Wording::Unsent,
    }
}

#[inline(never)]
fn draft_reply(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow, draft: &mut Draft) -> u32 {
    draft.wording = wording(segment, flow);
    let (tombstone, sequence) = (&mut flow.tombstone, flow.tcp.server.next);
    draft.set(sequence, tombstone.highest, PSH | FIN | ACK);
    draft.text_length = match flow.conversation.speaks {
        Speaks::Http2 => draft.farewell_length,
        _ => reply::compose(tombstone.refusal, draft.wording, &mut draft.text),
    };
    draft.page_length = (draft.wording.page(kernel, &segment.at)).map_or(0, |page| page.length);
    let (conversation, length) = (&flow.conversation, draft.payload_length());
    (conversation.speaks).wrap(
        &conversation.client,
        length,
        &mut draft.text[0],
        &mut draft.envelope,
    );
    let end = sequence.wrapping_add(draft.payload_length() + 1);
    // A longer reply that was sent before may still arrive.
    if is_after(end, tombstone.reply_end) {
        tombstone.reply_end = end;
    }
    if tombstone.is_mapped {
        let relative = sequence
            .wrapping_sub(flow.tcp.first_sequence)
            .wrapping_add(1);
        draft.map_text(tombstone.data_sequence, relative);
    }
    end
}
