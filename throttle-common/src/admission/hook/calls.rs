//! What becomes of the calls that are read in an HTTP/2 connection.

use super::scratch::Scratch;
use crate::admission::act::Action;
use crate::admission::flow::Flow;
use crate::admission::judge::{count, remote};
use crate::admission::layout::diversions::Kind;
use crate::admission::layout::records::{MeterKey, Service};
use crate::admission::memory::Kernel;
use crate::admission::protocol::http2::{Channel, Handle};
use crate::admission::protocol::{Event, RefusalKind, Speaks};
use crate::admission::reading;
use crate::admission::requests::{self, streams};
use crate::admission::tcp::stream;

/// After a [call has begun](crate::admission::protocol::http2::Step::Call): leaves it in the scan,
/// where any other protocol leaves its request.
#[inline(always)]
pub fn describe(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &mut Flow,
    channel: &mut Channel,
) -> Option<()> {
    classify(kernel, scratch, flow, channel)?;
    let scan = &mut scratch.scan;
    scratch.trace.events |= scan.events.bits();
    scan.events.may_end_unseen = !streams::list(kernel, flow, channel, scan.events.stream);
    (scan.speaks, scan.refusal_kind) = (Speaks::Http2, RefusalKind::Unrefusable);
    if scan.head.class.rules.exempt == 0 {
        find_refusal_kind(kernel, scratch, flow, channel);
    }
    Some(())
}

/// This and the next have frames of their own, so that their stacks do not add up.
#[inline(never)]
fn classify(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &Flow,
    channel: &mut Channel,
) -> Option<()> {
    let (segment, cursor) = (&scratch.segment, &scratch.cursor);
    reading::describe_call(kernel, segment, flow, channel, cursor, &mut scratch.scan)
}

#[inline(never)]
fn find_refusal_kind(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &Flow,
    channel: &Channel,
) -> Option<()> {
    let (cursor, service) = (&scratch.cursor, flow.binding.service);
    let rules = kernel.service_rules(scratch.segment.at.half(), service)?;
    let reads_heads = rules.reads_heads() || cursor.facts.believes_forwarded;
    channel.handle(cursor, reads_heads, &mut scratch.handle);
    scratch.scan.refusal_kind = refusal_kind(kernel.service(service)?, &scratch.handle);
    Some(())
}

/// Also counts whether the call could be refused in an overload.
#[inline(always)]
fn refusal_kind(service: &Service, call: &Handle) -> RefusalKind {
    /// More than the first calls of a few clients that connect together.
    const LEAD_OF_ONE_CALL_CLIENTS: u64 = 32;
    service.diversions.note_call(call.kind);
    // Plain stores: CPUs that race lose one count.
    let lead = service.first_calls_lead.load();
    if call.is_first && call.diversion().is_none() {
        (service.first_calls_lead).store((lead + 1).min(2 * LEAD_OF_ONE_CALL_CLIENTS));
    } else if lead != 0 {
        service.first_calls_lead.store(lead - 1);
    }
    if call.diversion().is_some() {
        service.covered_calls.add(1);
        return RefusalKind::Divert;
    }
    let has_one_call = call.is_tableless || (call.is_first && lead >= LEAD_OF_ONE_CALL_CLIENTS);
    if call.is_alone && has_one_call {
        service.covered_calls.add(1);
        return RefusalKind::Farewell;
    }
    service.uncovered_calls.add(1);
    // More calls are likely to be right behind an early one, and a body behind an upload's head.
    if call.is_alone && !call.is_early && call.kind != Kind::Upload {
        RefusalKind::FarewellIfForbidden
    } else {
        RefusalKind::Unrefusable
    }
}

/// Refuses the call that was described last, by the action in the trace.
#[inline(always)]
pub fn refuse(kernel: &impl Kernel, scratch: &Scratch, channel: &mut Channel) -> Option<()> {
    /// With the daemon's own wait, this is as long as it lets a `detach` take.
    const UNTRIED_ANSWER_NS: u64 = 2_500_000_000;
    let (cursor, handle, request) = (&scratch.cursor, &scratch.handle, &scratch.request);
    if scratch.trace.action != Action::Divert {
        channel.say_farewell(cursor, &request.refusal);
        return None;
    }
    channel.divert(cursor, *handle.diversion()?, &request.refusal);
    // A handler may be at work on it, whose success must not reach the client.
    if (kernel.service(request.service)?.diversions).is_untried(handle.kind) {
        (kernel.editing()?).hold_until(request.at.now_ns + UNTRIED_ANSWER_NS);
    }
    count::refusal(kernel, request)
}

/// Tells the service what the segment has shown of its server.
#[inline(always)]
pub fn report(kernel: &impl Kernel, scratch: &Scratch, flow: &Flow) -> Option<()> {
    let (segment, cursor, id) = (&scratch.segment, &scratch.cursor, flow.binding.service);
    let pool = kernel.pool(kernel.service_rules(segment.at.half(), id)?.pool.into())?;
    let is_idle = pool.in_flight.load() == 0 && segment.key.is_outbound == 0;
    let diversions = &kernel.service(id)?.diversions;
    diversions.note(
        cursor.found_kind,
        cursor.finding,
        is_idle,
        segment.at.now_ns,
    );
    Some(())
}

/// After a [frame has ended](crate::admission::protocol::http2::Step::Frame). Calls of several
/// tenants may share a connection, so frames are metered and not segments.
#[inline(always)]
pub fn advance(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &mut Flow,
    channel: &mut Channel,
) -> Option<()> {
    let (segment, cursor) = (&scratch.segment, &mut scratch.cursor);
    let events = &mut scratch.scan.events;
    let bytes = channel.describe_frame(cursor, events).bytes();
    let (id, now_ns) = (events.stream, segment.at.now_ns);
    scratch.trace.events |= events.bits();
    if events.has(Event::Cancel) {
        streams::cancel(kernel, flow, id, segment.side, now_ns);
        return None;
    }
    let open = streams::find(kernel, flow, id);
    let key = MeterKey {
        tenant: open.map_or(flow.binding.origin.tenant, |it| it.tenant),
        service: flow.binding.service,
    };
    if events.has(Event::FirstByte) {
        let service = kernel.service(key.service)?;
        match open {
            Some(open) if open.is_unanswered => {
                channel.confirm(cursor, id);
                if segment.key.is_outbound != 0 {
                    remote::count_reply(kernel, segment, key.service, events);
                }
            }
            None if events.has(Event::End) && channel.has_missed(id) => {
                service.uncovered_calls.add(1);
            }
            _ => {}
        }
    }
    count::bytes(kernel, &segment.at, key, segment.side, bytes);
    let unacknowledged = stream::unacknowledged(segment, &flow.tcp);
    requests::advance(kernel, flow, events, now_ns, unacknowledged)
}
