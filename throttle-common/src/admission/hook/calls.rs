//! What becomes of the calls that are read in an HTTP/2 connection.

use super::scratch::Scratch;
use super::stages::Stages;
use crate::admission::act::Action;
use crate::admission::flow::Flow;
use crate::admission::judge::{classify, count, remote};
use crate::admission::layout::records::MeterKey;
use crate::admission::layout::rules::strictness;
use crate::admission::protocol::Event;
use crate::admission::protocol::http2::{Channel, Step};
use crate::admission::reading;
use crate::admission::requests::{self, streams};
use crate::admission::tcp::stream;

/// After [`Step::Call`]. One that cannot be refused is admitted.
#[inline(always)]
pub fn judge(
    kernel: &impl Stages,
    scratch: &mut Scratch,
    flow: &mut Flow,
    channel: &mut Channel,
) -> Option<Step> {
    describe(kernel, scratch, flow, channel)?;
    let (cursor, scan) = (&scratch.cursor, &scratch.scan);
    let (request, trace) = (&mut scratch.request, &mut scratch.trace);
    let need = requests::need(kernel, flow, scan.events.stream);
    request.at = scratch.segment.at;
    classify::events(kernel, flow, scan, need, request)?;
    request.server = scratch.segment.key.server;
    (trace.events, trace.is_judged) = (trace.events | scan.events.bits(), true);

    let handle = channel.handle(cursor);
    let may_reset = count::coverage(kernel, request, &handle) == Some(true);
    if kernel.refuses(request) {
        if let Some(&edit) = handle.diversion() {
            channel.divert(cursor, edit, request.refusal.reason);
            count::refusal(kernel, request);
            trace.action = Action::Divert;
            return None;
        }
        if may_reset {
            trace.action = Action::Reset;
            return Some(Step::Reset);
        }
    }
    if !streams::list(kernel, flow, channel, scan.events.stream) {
        request.class.strictness = strictness::NEVER;
    }
    kernel.admit(request);
    requests::admit(kernel, flow, &scan.events, request);
    None
}

/// A frame of its own, so that its stack does not add to the judge's.
#[inline(never)]
fn describe(
    kernel: &impl Stages,
    scratch: &mut Scratch,
    flow: &Flow,
    channel: &mut Channel,
) -> Option<()> {
    let (segment, cursor) = (&scratch.segment, &scratch.cursor);
    reading::describe_call(kernel, segment, flow, channel, cursor, &mut scratch.scan)
}

/// After [`Step::Frame`]. Calls of several tenants may share a connection, so frames are metered
/// and not segments.
#[inline(always)]
pub fn advance(
    kernel: &impl Stages,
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
