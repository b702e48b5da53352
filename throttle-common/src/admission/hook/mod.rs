//! Where the programs enter the logic: the order of the stages, and nothing of how they work.

mod accounting;
mod admit;
mod calls;
mod fast_path;
mod frames;
mod opening;
mod scratch;
pub mod stages;

pub use self::scratch::{Scratch, Trace};
use self::stages::Stages;
use super::act;
pub use super::act::Action;
use super::flow::Flow;
use super::layout::flow::ReapOrder;
use super::memory::{Steps, Verdict, Way};
use super::protocol::{Event, Speaks};
use super::tcp::{bypass, stream, table};
use super::{binding, reading, requests, segment};
use crate::packet::{Link, tcp_flags::SYN};

/// Whether an Ethernet packet passes on its headers alone, with no need of [`packet`].
#[inline(always)]
pub fn passes_at_once(kernel: &impl Stages, way: Way) -> Option<bool> {
    let (protocol, ports) = segment::plain_ports(kernel)?;
    Some(
        segment::is_bystander(kernel, protocol, ports)?
            || bypass::pass(kernel, ports, way).is_some(),
    )
}

/// A packet on a protected interface.
#[inline(always)]
pub fn packet(
    kernel: &impl Stages,
    scratch: &mut Scratch,
    link: Link,
    way: Way,
) -> Option<Verdict> {
    (scratch.trace, scratch.is_sampled) = (Trace::default(), false);
    segment::parse(kernel, link, way, &mut scratch.segment)?;
    if scratch.segment.is_datagram() || scratch.segment.has(SYN) {
        let is_judged = scratch.segment.is_from_client() || scratch.segment.is_datagram();
        segment::stamp(kernel, &mut scratch.segment, is_judged);
        return if scratch.segment.is_datagram() {
            opening::datagram(kernel, scratch)
        } else {
            opening::syn(kernel, scratch)
        };
    }
    let has_payload = scratch.segment.payload_length() != 0;
    let found = kernel.flow(&scratch.segment.key);
    if found
        .as_ref()
        .is_some_and(|it| fast_path::ignores(&scratch.segment, it))
    {
        return Some(Verdict::Pass);
    }
    let flow = if let Some(flow) = found.and_then(|it| table::hold_found(it, &scratch.segment.key))
    {
        if fast_path::passes(kernel, scratch, flow) {
            accounting::release(kernel, &scratch.segment.key, flow);
            return Some(Verdict::Pass);
        }
        segment::stamp(
            kernel,
            &mut scratch.segment,
            has_payload || !flow.is_at_rest(),
        );
        flow
    } else {
        segment::stamp(kernel, &mut scratch.segment, has_payload);
        if let Some(verdict) = opening::open(kernel, scratch) {
            return Some(verdict);
        }
        table::hold(kernel, &scratch.segment.key)?
    };
    let verdict = on_flow(kernel, scratch, flow);
    accounting::release(kernel, &scratch.segment.key, flow);
    Some(verdict)
}

#[inline(always)]
fn on_flow(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> Verdict {
    if flow.tombstone.is_set {
        if flow.conversation.speaks != Speaks::Http2 {
            read_refused_head(kernel, scratch, flow);
        } else if scratch.segment.is_from_client() && !flow.tcp.server.has_closed {
            kernel.compose_farewell(scratch, flow);
        }
        return act::tombstone::answer(kernel, &scratch.segment, flow, &mut scratch.draft);
    }
    accounting::follow_policy(kernel, &scratch.segment, flow);
    if !stream::follow(kernel, &scratch.segment, flow, &mut scratch.fresh) {
        // Its bytes would arrive unedited.
        let is_risk = flow.conversation.has_channel
            && scratch.segment.payload_length() != 0
            && stream::is_overtaken(&scratch.segment, &mut flow.tcp);
        return if is_risk {
            Verdict::Drop
        } else {
            Verdict::Pass
        };
    }
    accounting::before_payload(kernel, &scratch.segment, &scratch.fresh, flow);
    let mut action = Action::Admit;
    if scratch.fresh.payload_length != 0 && flow.conversation.speaks.is_scanned() {
        action = payload(kernel, scratch, flow);
    }
    if action == Action::Admit && flow.conversation.may_have_frames(scratch.segment.side) {
        action = frames::segment(kernel, scratch, flow);
    }
    if action != Action::Admit {
        accounting::turn_away(kernel, action, &scratch.request, flow);
        return act::carry_out(kernel, &scratch.segment, flow, action, &mut scratch.draft);
    }
    accounting::after_payload(kernel, &scratch.segment, &scratch.fresh, flow);
    Verdict::Pass
}

/// The reply to a refused request may be waiting for its `Accept`.
#[inline(never)]
fn read_refused_head(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> Option<()> {
    let (segment, scan) = (&scratch.segment, &mut scratch.scan);
    let start = act::tombstone::awaited_bytes(segment, flow)?;
    scan.begin(&flow.conversation, segment.side, start, segment.payload_end);
    reading::accept(kernel, segment, flow, scan)?;
    flow.conversation.head.accept = scan.head.accept;
    Some(())
}

/// Reads and judges one batch of the payload; false if that was the last, or may not pass.
#[inline(always)]
fn batch(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> Option<bool> {
    reading::read(kernel, &scratch.segment, flow, &mut scratch.scan)?;
    let (at, events) = (&scratch.segment.at, &scratch.scan.events);
    scratch.trace.events |= events.bits();
    if events.has(Event::EndInHindsight) {
        requests::end_in_hindsight(kernel, flow);
    }
    let has_peer = events.has(Event::Peer) && binding::take_peer(kernel, at, flow, &events.peer);
    let is_due = has_peer || events.has(Event::Begin) || events.has(Event::Head);
    if is_due && admit::turns_away(kernel, scratch, flow) {
        return None;
    }
    accounting::advance(kernel, scratch, flow);
    Some(scratch.scan.has_more())
}

/// The flow's readers stay as they were if the segment is to come again.
#[inline(always)]
fn payload(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> Action {
    struct Batches<'a, K>(&'a K, &'a mut Scratch, &'a mut Flow);

    impl<K: Stages> Steps for Batches<'_, K> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            batch(self.0, self.1, self.2) == Some(true)
        }
    }

    /// Batches that read no bytes, because they only switch the protocol.
    const EMPTY_BATCHES: u32 = 4;

    let (segment, length) = (&scratch.segment, scratch.fresh.payload_length);
    if act::queue::is_holding(kernel, segment, flow) {
        return Action::Defer;
    }
    let end = segment.payload_end;
    scratch.trace.new_bytes = length;
    (scratch.scan).begin(&flow.conversation, segment.side, end - length, end);
    kernel.repeat(length + EMPTY_BATCHES, &mut Batches(kernel, scratch, flow));
    let (segment, scan, action) = (&scratch.segment, &mut scratch.scan, scratch.trace.action);
    if matches!(action, Action::Admit | Action::Reply) {
        // A head that is pending may be refused when these bytes are gone.
        if action == Action::Reply || (scan.head.is_pending && segment.is_from_client()) {
            scan.rewind();
            reading::accept(kernel, segment, flow, scan);
        }
        scan.commit(&mut flow.conversation);
    }
    scratch.trace.action
}

/// A frame that the daemon has written back to the holding queue's TAP.
#[inline(always)]
pub fn release(kernel: &impl Stages, scratch: &mut Scratch) -> Option<Verdict> {
    segment::parse(kernel, Link::Ethernet, Way::In, &mut scratch.segment)?;
    let flow = table::hold(kernel, &scratch.segment.key)?;
    let verdict = act::queue::release(kernel, flow);
    accounting::release(kernel, &scratch.segment.key, flow);
    Some(verdict)
}

/// Carries out the [`ReapOrder`] in the frame.
#[inline(always)]
pub fn reap(kernel: &impl Stages) -> Option<()> {
    let ReapOrder {
        key, spares_socket, ..
    } = kernel.read(0)?;
    let flow = table::hold(kernel, &key)?;
    // An HTTP/2 connection may be idle for hours, and could not be edited if it were adopted anew.
    let is_channel = flow.conversation.has_channel && flow.head.is_ending == 0;
    if bypass::close(kernel, &key, flow).is_some() {
        // It only seems silent.
        flow.head.last_seen_ns = kernel.now_ns();
    } else if (spares_socket != 0 || is_channel) && kernel.has_socket(&key) {
        flow.head.had_socket = 1;
        if spares_socket == 0 {
            flow.head.last_seen_ns = kernel.now_ns();
        }
    } else if spares_socket == 0 || flow.head.had_socket != 0 {
        accounting::discard(kernel, flow);
    }
    accounting::release(kernel, &key, flow);
    Some(())
}
