//! What becomes of the calls that are read in an HTTP/2 connection.

use super::scratch::Scratch;
use crate::admission::flow::Flow;
use crate::admission::judge::{count, remote};
use crate::admission::layout::records::MeterKey;
use crate::admission::memory::{Kernel, Maps};
use crate::admission::protocol::http2::{Channel, Handle};
use crate::admission::protocol::{Event, Manner, Speaks};
use crate::admission::reading;
use crate::admission::requests::{self, streams};
use crate::admission::segment::Moment;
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
    let (segment, cursor, scan) = (&scratch.segment, &scratch.cursor, &mut scratch.scan);
    reading::describe_call(kernel, segment, flow, channel, cursor, scan)?;
    scratch.trace.events |= scan.events.bits();
    scan.events.may_end_unseen = !streams::list(kernel, flow, channel, scan.events.stream);
    (scan.speaks, scan.manner) = (Speaks::Http2, Manner::Unrefusable);
    if scan.head.class.rules.exempt == 0 {
        scratch.handle = channel.handle(cursor);
        scan.manner = manner(kernel, &segment.at, flow.binding.service, &scratch.handle)?;
    }
    Some(())
}

/// Also counts whether the call could be refused. New connections are closed only while most calls
/// of the service cannot be diverted.
#[inline(never)]
fn manner(maps: &impl Maps, at: &Moment, service: u16, call: &Handle) -> Option<Manner> {
    /// More than the first calls of a few clients that connect together.
    const LEAD_TO_RESET: u64 = 32;
    let service = maps.service(service)?;
    // Plain stores: CPUs that race lose one count.
    let lead = service.undiverted_lead.load();
    if call.diversion().is_some() {
        if lead != 0 {
            service.undiverted_lead.store(lead - 1);
        }
        service.covered_calls.add(1);
        return Some(Manner::Divert);
    }
    let is_dry_run = at.host(maps)?.dry_run != 0;
    if (call.is_first || !call.is_early) && !is_dry_run && lead < 2 * LEAD_TO_RESET {
        service.undiverted_lead.store(lead + 1);
    }
    if call.is_first && lead >= LEAD_TO_RESET && !is_dry_run {
        service.covered_calls.add(1);
        return Some(Manner::CloseNow);
    }
    service.uncovered_calls.add(1);
    Some(Manner::Unrefusable)
}

/// Refuses the call that was described last.
#[inline(always)]
pub fn divert(kernel: &impl Kernel, scratch: &Scratch, channel: &mut Channel) -> Option<()> {
    let (edit, request) = (*scratch.handle.diversion()?, &scratch.request);
    channel.divert(&scratch.cursor, edit, request.refusal.reason);
    count::refusal(kernel, request)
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
    let (segment, cursor, events) = (&scratch.segment, &scratch.cursor, &mut scratch.scan.events);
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
                service.replies.add(1);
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
