//! What becomes of a request that may not pass: it is parked, answered, reset or deferred.

pub mod forge;
pub mod queue;
mod reply;
pub mod tombstone;

pub use self::forge::Draft;
use super::judge::{self, tally};
use super::kernel::{Kernel, Verdict};
use super::layout::flow::{Flow, Parking};
use super::layout::records::Reason;
use super::layout::rules::protocol;
use super::scan::State;
use super::track;
use super::work::Work;
use crate::gcra;
use crate::packet::tcp_flags::{ACK, RST};

/// TCP doubles its wait with each try, so a request is let in at about its fourth.
const MAX_DEFERRAL_NS: u64 = 2_500_000_000;

/// Judges the request. `None` if it is to be admitted.
#[inline(always)]
pub fn unless_admitted(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<Verdict> {
    queue::prepare(kernel, work, flow)?;
    if judge::check(kernel, work)? || !is_enforced(kernel, work)? {
        return None;
    }
    let is_first_try = flow.held_since_ns == 0;
    if is_first_try {
        (flow.held_since_ns, flow.head.parked_rank) = (work.now_ns, work.request.rank);
    }
    if queue::park(kernel, work, flow).is_some() {
        return Some(Verdict::Redirect);
    }
    flow.head.parked_until_ns = 0;
    turn_away(kernel, work, flow, is_first_try)
}

/// Counts a request that failed its check. False in a dry run, where it passes all the same.
#[inline(always)]
pub fn is_enforced(kernel: &impl Kernel, work: &mut Work) -> Option<bool> {
    tally::turned_away(kernel, work);
    work.request.is_rehearsed = work.host(kernel)?.dry_run != 0;
    if work.request.is_rehearsed {
        tally::rehearsal(kernel, work);
    }
    Some(!work.request.is_rehearsed)
}

#[inline(always)]
pub fn reject_syn(kernel: &impl Kernel, work: &mut Work) -> Verdict {
    if !may_reply(kernel, work, work.request.service) {
        return Verdict::Drop;
    }
    let acknowledgment = work.segment.end().wrapping_add(1);
    work.draft.set(0, acknowledgment, RST | ACK);
    forge::answer(kernel, work)
}

#[inline(always)]
fn turn_away(
    kernel: &impl Kernel,
    work: &mut Work,
    flow: &mut Flow,
    is_first_try: bool,
) -> Option<Verdict> {
    let is_http = flow.protocol == protocol::HTTP;
    let is_busy = work.request.refusal.reason == Reason::Busy;
    if is_http && is_safe_to_answer(work, flow) {
        if !may_reply(kernel, work, flow.service) {
            return Some(Verdict::Drop);
        }
        tally::refusal(kernel, work);
        track::end_service(kernel, flow);
        return Some(tombstone::erect(kernel, work, flow));
    }
    if !is_http && work.segment.is_local {
        // A caller on this host is told at once, in the only way that its protocol allows.
        tally::refusal(kernel, work);
        track::end_service(kernel, flow);
        return Some(tombstone::erect_silent(kernel, work, flow));
    }

    // Waiting would not make an answer safe, or holds up the rest of an admitted request.
    let is_hopeless = is_http && is_busy && flow.server.reader.state == State::Lost;
    let is_bounded = is_busy || (is_http && !flow.client.reader.is_before_body());
    // TCP goes on sending the request of a client that has given up, and that one needs room.
    let has_waited = work.now_ns.wrapping_sub(flow.held_since_ns) > MAX_DEFERRAL_NS
        && !(is_busy && flow.parking == Parking::Abandoned);
    if is_hopeless || (is_bounded && has_waited) {
        return None;
    }
    if is_first_try {
        kernel.service(flow.service)?.deferred.add(1);
    }
    Some(Verdict::Drop)
}

/// Whether a reply would be read as this request's: every earlier response has provably arrived
/// whole, and the segment holds nothing of an earlier request.
#[inline(always)]
fn is_safe_to_answer(work: &Work, flow: &Flow) -> bool {
    let client = &flow.client.reader;
    let continues_head = client.is_inside_message() && client.state != State::Lost;
    (!continues_head || client.is_before_body())
        && flow.unanswered() == u32::from(continues_head)
        && flow.server.reader.state == State::Idle
        && !flow.server.has_closed
        && work.segment.acknowledgment == flow.server.next
}

/// Charges the budget of replies.
#[inline(never)]
fn may_reply(kernel: &impl Kernel, work: &Work, service: u16) -> bool {
    let (Some(host), Some(settings)) = (work.host(kernel), kernel.settings()) else {
        return false;
    };
    let (cost_ns, tolerance_ns) = (host.replies.cost_ns(1), host.replies.tolerance_ns);
    let may = !host.replies.is_limited()
        || gcra::charge(&settings.reply_bucket, work.now_ns, cost_ns, tolerance_ns).is_ok();
    if !may && let Some(service) = kernel.service(service) {
        service.replies_withheld.add(1);
    }
    may
}
