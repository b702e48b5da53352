//! The last stage: what becomes of a request that may not pass. It is parked, answered, reset or
//! deferred, as its protocol allows.

pub mod detour;
mod draft;
pub mod farewell;
mod forge;
pub mod patch;
pub mod queue;
pub mod reply;
pub mod tombstone;

use bytemuck::Zeroable;

pub use self::draft::Draft;
use super::flow::{Flow, Parking};
use super::judge::{Need, Request};
use super::layout::records::Reason;
use super::memory::{Kernel, Verdict};
use super::protocol::RefusalKind;
use super::segment::Segment;
use crate::packet::tcp_flags::{ACK, RST};

/// TCP doubles its wait with each try, so a request is let in at about its fourth.
const MAX_DEFERRAL_NS: u64 = 2_500_000_000;
/// Under TCP's shortest timeout of 200 ms, so that a request that can be closed has one more try.
const SHORT_DEFERRAL_NS: u64 = 150_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Action {
    #[default]
    Admit = 0,
    /// Dropped, so that TCP sends it again.
    Defer,
    Park,
    /// The client gets an HTTP reply, and the server a reset.
    Reply,
    /// Both get a reset.
    Reset,
    /// An HTTP/2 call is turned into one that the server rejects.
    Divert,
}

impl Action {
    #[inline(always)]
    pub fn is_final(self) -> bool {
        matches!(self, Self::Reply | Self::Reset)
    }
}

/// For a request that the judge refuses.
#[inline(never)]
pub fn choose(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
    request: &Request,
    refusal_kind: RefusalKind,
) -> Action {
    // Only a connection with one request at a time can be held up.
    match refusal_kind {
        _ if request.need == Need::Room => return Action::Reset,
        RefusalKind::Divert => return Action::Divert,
        RefusalKind::Farewell => return Action::Reply,
        RefusalKind::FarewellIfForbidden
            if matches!(request.refusal.reason, Reason::OverQuota | Reason::Blocked) =>
        {
            return Action::Reply;
        }
        RefusalKind::FarewellIfForbidden | RefusalKind::Unrefusable => {
            if let Some(service) = kernel.service(request.service) {
                service.escaped_calls.add(1);
            }
            return Action::Admit;
        }
        _ => {}
    }
    let is_first_try = flow.holding.since_ns == 0;
    if is_first_try {
        (flow.holding.since_ns, flow.head.parked_rank) = (segment.at.now_ns, request.rank);
    }
    if queue::take_place(kernel, segment, flow, request).is_some() {
        return Action::Park;
    }
    flow.head.parked_until_ns = 0;
    let action = turn_away(segment, flow, request.refusal.reason, refusal_kind);
    if action == Action::Reply && !reply::is_within_budget(kernel, &segment.at, request.service) {
        return Action::Defer;
    }
    if action == Action::Defer && is_first_try {
        note_deferral(kernel, request, refusal_kind);
    }
    action
}

#[inline(always)]
fn note_deferral(kernel: &impl Kernel, request: &Request, refusal_kind: RefusalKind) -> Option<()> {
    kernel.service(request.service)?.deferred.add(1);
    if refusal_kind == RefusalKind::Defer && request.refusal.reason == Reason::Busy {
        (kernel.pool(request.pool.into())?.deferred_ns).store(request.at.now_ns);
    }
    Some(())
}

#[inline(never)]
fn turn_away(segment: &Segment, flow: &Flow, reason: Reason, refusal_kind: RefusalKind) -> Action {
    let is_busy = reason == Reason::Busy;
    let held_ns = segment.at.now_ns.wrapping_sub(flow.holding.since_ns);
    // TCP goes on sending the request of a client that has given up, and that one needs room.
    let has_waited =
        held_ns > MAX_DEFERRAL_NS && !(is_busy && flow.holding.parking == Parking::Abandoned);
    let has_everything =
        !flow.tcp.server.has_closed && segment.acknowledgment == flow.tcp.server.next;
    match refusal_kind {
        RefusalKind::Reply if has_everything => Action::Reply,
        // A caller on this host is told at once, in the only way that its protocol allows.
        RefusalKind::Close | RefusalKind::Defer
            if segment.is_local || reason == Reason::Blocked =>
        {
            Action::Reset
        }
        RefusalKind::Close if is_busy && held_ns > SHORT_DEFERRAL_NS => Action::Reset,
        // Waiting would not make an answer safe, or holds up the rest of an admitted request.
        RefusalKind::NoReply if is_busy => Action::Admit,
        RefusalKind::NoReply | RefusalKind::ReplyLaterOrAdmit
            if has_waited && reason != Reason::Blocked =>
        {
            Action::Admit
        }
        _ if is_busy && has_waited => Action::Admit,
        _ => Action::Defer,
    }
}

/// The request that was held, if any, has been admitted.
#[inline(always)]
pub fn stop_holding(flow: &mut Flow) {
    (flow.holding.since_ns, flow.head.parked_until_ns) = (0, 0);
    flow.holding.parking = Parking::Allowed;
}

/// A verdict of [`Verdict::Pass`] on a refusal passes the frame on as the server's reset.
#[inline(always)]
pub fn carry_out(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
    action: Action,
    draft: &mut Draft,
) -> Verdict {
    match action {
        Action::Admit | Action::Divert => Verdict::Pass,
        Action::Defer => Verdict::Drop,
        Action::Park => queue::park(kernel, segment, flow).unwrap_or(Verdict::Drop),
        Action::Reply | Action::Reset => {
            tombstone::set(kernel, segment, flow, action == Action::Reply, draft);
            forge::answer_and_reset(kernel, segment, &flow.tcp, draft)
        }
    }
}

/// For a connection that has no flow, and gets none.
#[inline(always)]
pub fn reset_handshake(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &Flow,
    draft: &mut Draft,
) -> Verdict {
    draft.set_reset(segment.acknowledgment, flow.tcp.client.next, &flow.tcp);
    tombstone::route(kernel, segment, flow, draft);
    forge::answer_and_reset(kernel, segment, &flow.tcp, draft)
}

#[inline(never)]
pub fn reject_syn(kernel: &impl Kernel, syn: &Segment, service: u16, draft: &mut Draft) -> Verdict {
    if !reply::is_within_budget(kernel, &syn.at, service) {
        return Verdict::Drop;
    }
    draft.set(0, syn.end().wrapping_add(1), RST | ACK);
    draft.has_detour = detour::recall(kernel, syn, service, &mut draft.detour).is_some();
    forge::answer(kernel, syn, draft)
}
