//! Tells each stage's record what the others have found: requests, meters and the flow's end.

use super::admit::book;
use super::scratch::Scratch;
use super::stages::Stages;
use crate::admission::act::{self, Action};
use crate::admission::flow::Flow;
use crate::admission::judge::{Request, classify, count, remote};
use crate::admission::layout::flow::FlowKey;
use crate::admission::layout::records::{MeterKey, NO_SERVICE};
use crate::admission::memory::Kernel;
use crate::admission::protocol::{Event, Side, Speaks};
use crate::admission::requests::reads;
use crate::admission::segment::Segment;
use crate::admission::tcp::stream::{self, Fresh, Progress};
use crate::admission::tcp::{bypass, connections, table};
use crate::admission::{binding, requests};

#[inline(always)]
pub fn follow_policy(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow) {
    if flow.binding.generation != segment.at.generation && binding::renew(kernel, segment, flow) {
        requests::forget(kernel, &mut flow.request);
    }
}

/// What the segment's numbers tell, whatever becomes of its payload.
#[inline(never)]
pub fn before_payload(kernel: &impl Kernel, segment: &Segment, fresh: &Fresh, flow: &mut Flow) {
    reads::collect(kernel, flow);
    if fresh.missed_of_client != 0 {
        skip(kernel, segment, flow, Side::Client, fresh.missed_of_client);
    }
    if fresh.missed_of_server != 0 {
        skip(kernel, segment, flow, Side::Server, fresh.missed_of_server);
    }
    if fresh.may_have_left {
        act::queue::abandon(flow);
    } else if segment.is_from_client() {
        let unacknowledged = stream::unacknowledged(segment, &flow.tcp);
        requests::acknowledge(
            kernel,
            &mut flow.request,
            unacknowledged,
            segment.is_window_closed,
        );
    }
}

/// The events of a batch that passes.
#[inline(never)]
pub fn advance(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> Option<()> {
    let (segment, events) = (&scratch.segment, &scratch.scan.events);
    let unacknowledged = stream::unacknowledged(segment, &flow.tcp);
    requests::advance(kernel, flow, events, segment.at.now_ns, unacknowledged);
    if events.has(Event::Switch) && scratch.scan.speaks == Speaks::Opaque {
        requests::forget(kernel, &mut flow.request);
    }
    let is_reopened = events.has(Event::Switch) && scratch.scan.speaks == Speaks::Undetected;
    if is_reopened && !segment.is_from_client() {
        flow.conversation.is_upgraded = true;
        flow.tcp.server_start = segment.end().wrapping_sub(scratch.scan.remaining());
    }
    if !events.has(Event::FirstByte) {
        return None;
    }

    if segment.key.is_outbound != 0 {
        remote::count_reply(kernel, segment, flow.binding.service, events);
    }
    // A request that passed unread is billed by its response.
    let account = &mut flow.account;
    account.responses = account.responses.wrapping_add(events.responses);
    let unbilled = account.responses.wrapping_sub(account.billed);
    if events.responses == 0 || unbilled as i32 <= 0 {
        return None;
    }
    classify::unseen(kernel, &segment.at, flow, unbilled, &mut scratch.request)?;
    book(&scratch.request, flow);
    kernel.admit(&mut scratch.request);
    Some(())
}

#[inline(never)]
pub fn turn_away(kernel: &impl Kernel, action: Action, request: &Request, flow: &mut Flow) {
    if action.is_final() {
        count::refusal(kernel, request);
        flow.tombstone.refusal = request.refusal;
        requests::forget(kernel, &mut flow.request);
        end_service(kernel, flow);
    }
}

/// The segment passes.
#[inline(never)]
pub fn after_payload(
    kernel: &impl Kernel,
    segment: &Segment,
    fresh: &Fresh,
    flow: &mut Flow,
) -> bool {
    let progress = stream::accept(segment, fresh, &mut flow.tcp);
    let is_over = progress == Progress::Ends;
    if fresh.payload_length != 0 {
        reads::follow(kernel, segment, flow);
    }
    // The bytes of a head wait until it has said whose they are.
    if !(segment.is_from_client() && flow.conversation.head.is_pending) {
        meter(kernel, segment, flow, segment.side);
    }
    if progress == Progress::GoesOn {
        return false;
    }
    meter(kernel, segment, flow, Side::Client);
    requests::close(
        kernel,
        &mut flow.request,
        segment.side,
        is_over,
        segment.at.now_ns,
    );
    if !segment.is_from_client() {
        end_service(kernel, flow);
    }
    is_over && table::remove(kernel, flow)
}

/// Ends a flow whose close was not seen.
#[inline(always)]
pub fn discard(kernel: &impl Kernel, flow: &mut Flow) {
    requests::forget(kernel, &mut flow.request);
    table::remove(kernel, flow);
}

/// Lets go of a flow that was held. The calls and the bypass of one that has ended go with it.
#[inline(always)]
pub fn release(kernel: &impl Stages, key: &FlowKey, flow: &mut Flow) {
    if flow.is_removed.load() != 0 {
        bypass::close(kernel, key, flow);
        if flow.conversation.has_channel {
            kernel.cancel_calls(flow);
        }
    }
    table::release(kernel, key, flow);
}

/// The server is done with the connection.
#[inline(always)]
fn end_service(kernel: &impl Kernel, flow: &mut Flow) {
    flow.head.is_ending = 1;
    connections::give_back(kernel, &flow.tcp);
}

#[inline(never)]
fn skip(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow, side: Side, length: u32) -> bool {
    let has_ended = flow.conversation.skip(side, length);
    meter(kernel, segment, flow, side);
    has_ended
        && requests::catch_up(
            kernel,
            &mut flow.request,
            side == Side::Client,
            segment.at.now_ns,
        )
}

#[inline(always)]
fn meter(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow, side: Side) {
    let bytes = stream::take_unmetered(flow.tcp.half(side));
    let (tenant, service) = (flow.account.tenant, flow.binding.service);
    if bytes != 0 && service != NO_SERVICE && flow.conversation.speaks != Speaks::Http2 {
        count::bytes(
            kernel,
            &segment.at,
            MeterKey { tenant, service },
            side,
            bytes,
        );
    }
}
