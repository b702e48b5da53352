//! Judges a request of any protocol, and admits it or chooses how it is turned away.

use super::scratch::Scratch;
use super::stages::Stages;
use crate::admission::act::{self, Action};
use crate::admission::flow::Flow;
use crate::admission::judge::{Need, Request, classify};
use crate::admission::layout::rules::strictness;
use crate::admission::protocol::Event;
use crate::admission::requests;

/// Takes what the scan's events tell of. True if that may not pass; the trace then has the action.
#[inline(never)]
pub fn turns_away(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> bool {
    let (segment, scan, request) = (&scratch.segment, &scratch.scan, &mut scratch.request);
    let events = &scan.events;
    let mut need = Need::Nothing;
    if events.has(Event::Begin) {
        need = requests::need(kernel, flow, events.stream);
    }
    request.at = segment.at;
    if classify::events(kernel, flow, scan, need, request).is_none() {
        return false;
    }
    (request.server, request.is_sampled) = (segment.key.server, scratch.is_sampled);
    scratch.trace.is_judged = true;
    request.must_queue =
        events.stream == 0 && act::queue::has_others_ahead(kernel, segment, flow, request);
    if !act::queue::is_stranded(kernel, segment, flow) && kernel.refuses(request) {
        let refusal_kind = scan.speaks.refusal_kind(&flow.conversation, scan);
        let action = act::choose(kernel, segment, flow, request, refusal_kind);
        if action != Action::Admit {
            scratch.trace.action = action;
            return true;
        }
    }
    if request.need != Need::Room {
        if events.may_end_unseen {
            request.class.strictness = strictness::NEVER;
        }
        kernel.admit(request);
        requests::admit(kernel, flow, events, request);
        book(request, flow);
        act::stop_holding(flow);
    }
    false
}

/// A datagram or a SYN, which has no flow to be held in and leaves no request in flight.
#[inline(always)]
pub fn turns_packet_away(kernel: &impl Stages, request: &mut Request) -> bool {
    let is_refused = kernel.refuses(request);
    if !is_refused {
        kernel.admit(request);
    }
    is_refused
}

/// The connection's bytes are this request's tenant's from here on.
#[inline(always)]
pub fn book(request: &Request, flow: &mut Flow) {
    let account = &mut flow.account;
    (account.tenant, account.class) = (request.tenant, request.class);
    account.billed = account.billed.wrapping_add(request.billed);
}
