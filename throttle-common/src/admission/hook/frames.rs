//! The way of a segment of an HTTP/2 connection: it is read as it came, and then edited.

use super::admit;
use super::scratch::Scratch;
use super::stages::Stages;
use crate::admission::act::{Action, patch};
use crate::admission::flow::Flow;
use crate::admission::layout::diversions::Finding;
use crate::admission::layout::rules::proxy;
use crate::admission::memory::{Kernel, Steps};
use crate::admission::protocol::http2::{Channel, Frame, Step};
use crate::admission::protocol::{Declared, Event, Side, Speaks};
use crate::admission::segment::Segment;
use crate::admission::sequence::is_after;
use crate::admission::tcp::options;
use crate::packet::tcp_flags::{FIN, RST};

/// A byte takes under four.
const MAX_STEPS: u32 = 1 << 22;
/// Some hundred microseconds. Another CPU holds a channel for as long as one segment takes.
const MAX_SPINS: u32 = 1 << 16;

#[inline(always)]
pub fn segment(kernel: &impl Stages, scratch: &mut Scratch, flow: &mut Flow) -> Action {
    struct Reading<'a, K>(&'a K, &'a mut Scratch, &'a mut Flow, &'a mut Channel);

    impl<K: Stages> Steps for Reading<'_, K> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            let Self(kernel, scratch, flow, channel) = self;
            let mut step = kernel.read_frames(scratch, flow, channel);
            if step == Step::Load as u32 {
                return load(*kernel, scratch).is_some();
            }
            if step == Step::Call as u32 {
                step = call(*kernel, scratch, flow, channel) as u32;
            } else if step == Step::Frame as u32 {
                step = kernel.advance_call(scratch, flow, channel);
            }
            if step == Step::Done as u32 {
                scratch.frames_action = Action::Admit;
            } else if step == Step::Close as u32 {
                scratch.frames_action = Action::Reply;
            }
            step == Step::Next as u32
        }
    }

    let Some(channel) = open(kernel, &scratch.segment, flow) else {
        return Action::Admit;
    };
    if !lock(kernel, scratch, channel) {
        return match scratch.segment.payload_length() {
            0 => Action::Admit,
            _ => Action::Defer,
        };
    }
    prepare(kernel, scratch, flow, channel);
    permit(kernel, scratch, flow);
    kernel.repeat(MAX_STEPS, &mut Reading(kernel, scratch, flow, channel));
    if scratch.cursor.finding != Finding::Nothing {
        kernel.report_finding(scratch, flow);
    }
    if scratch.frames_action == Action::Reply {
        kernel.compose_farewell(scratch, flow);
    }
    finish(kernel, scratch, channel)
}

#[inline(always)]
fn call(
    kernel: &impl Stages,
    scratch: &mut Scratch,
    flow: &mut Flow,
    channel: &mut Channel,
) -> Step {
    if !kernel.describe_call(scratch, flow) || !admit::turns_away(kernel, scratch, flow) {
        return Step::Next;
    }
    kernel.refuse_call(scratch, channel);
    match scratch.trace.action {
        Action::Divert => Step::Next,
        _ => Step::Close,
    }
}

/// Many servers greet before the client has sent its preface, so either side may make the channel.
#[inline(never)]
fn open<'a>(
    kernel: &'a impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
) -> Option<&'a mut Channel> {
    if flow.conversation.has_channel
        && let Some(channel) = kernel.channel(flow.tcp.id)
    {
        return Some(channel);
    }
    if segment.payload_length() == 0 {
        return None;
    }
    if flow.conversation.speaks != Speaks::Http2 && is_greeting(kernel, segment, flow) != Some(true)
    {
        flow.conversation.has_server_spoken |=
            !segment.is_from_client() && is_after(segment.end(), flow.tcp.server_start);
        return None;
    }
    let is_first_try = !core::mem::replace(&mut flow.conversation.has_channel, true);
    let channel = kernel.make_channel(flow.tcp.id);
    if channel.is_none() && is_first_try {
        kernel.settings()?.untracked.add(1);
    }
    channel
}

#[inline(always)]
fn is_greeting(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> Option<bool> {
    // After an upgrade, the end of HTTP/1 may come before it.
    let offset = flow.tcp.server_start.wrapping_sub(segment.sequence);
    if segment.is_from_client() || offset >= segment.payload_length() {
        return None;
    }
    let start = segment.payload_start + offset;
    Some(Frame::parse(kernel.read(start)?, kernel.read(start + 8)?).is_greeting())
}

#[inline(never)]
fn lock(kernel: &impl Kernel, scratch: &mut Scratch, channel: &Channel) -> bool {
    struct Spinning<'a>(&'a Channel, &'a mut bool);

    impl Steps for Spinning<'_> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            *self.1 = self.0.lock.load() == 0 && self.0.lock.swap(1) == 0;
            !*self.1
        }
    }

    // A bare acknowledgment tells nothing that the next segment will not.
    let spins = match scratch.segment.payload_length() {
        0 if !scratch.segment.has(FIN | RST) => 1,
        _ => MAX_SPINS,
    };
    scratch.has_lock = false;
    kernel.repeat(spins, &mut Spinning(channel, &mut scratch.has_lock));
    scratch.has_lock
}

#[inline(never)]
fn prepare(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &mut Flow,
    channel: &mut Channel,
) -> bool {
    let (segment, conversation) = (&scratch.segment, &flow.conversation);
    let (side, now_ns) = (segment.side, segment.at.now_ns);
    let is_read = side == Side::Server || conversation.speaks == Speaks::Http2;
    let has_preface = side == Side::Client && scratch.trace.events & Event::Switch as u32 != 0;
    if is_read && segment.payload_length() != 0 && (has_preface || !channel.is_started(side)) {
        channel.is_sealed |= flow.tcp.is_multipath() || options::bind_payload(kernel, segment);
        if has_preface {
            channel.start(side, segment.end().wrapping_sub(scratch.scan.remaining()));
        } else if side == Side::Server && !conversation.has_server_spoken {
            channel.start(side, flow.tcp.server_start);
        } else {
            channel.start_late(side, segment.sequence);
        }
        if conversation.is_upgraded {
            channel.note_upgrade();
        }
    }

    let facts = &mut scratch.cursor.facts;
    facts.may_edit = conversation.may_speak_http2()
        && !channel.is_sealed
        && segment.at.host(kernel).is_some_and(|it| it.dry_run == 0);
    facts.may_begin =
        facts.may_edit && (kernel.editing()).is_some_and(|it| now_ns >= it.paused_until_ns.load());
    facts.believes_forwarded = flow.binding.origin.proxy == proxy::SETS_HEADERS;
    (facts.now_ns, facts.side, facts.is_read) = (now_ns, side, is_read);
    (facts.start, facts.end) = (segment.sequence, segment.end());
    (facts.closes, facts.server_next) = (segment.has(FIN | RST), flow.tcp.server.next);
    facts.received = flow.tcp.half(side).acknowledged;
    facts.acknowledged = flow.tcp.half(side.other()).acknowledged;
    scratch.cursor.begin();
    scratch.trace.new_bytes = scratch.fresh.payload_length;
    // Unless it is read to its end.
    scratch.frames_action = Action::Defer;
    is_read
}

/// What may be done to the calls of the flow's service.
#[inline(never)]
fn permit(kernel: &impl Kernel, scratch: &mut Scratch, flow: &Flow) -> Option<()> {
    let (at, facts) = (&scratch.segment.at, &mut scratch.cursor.facts);
    (facts.divertible, facts.needs_headers) = (0, false);
    let diversions = &kernel.service(flow.binding.service)?.diversions;
    let rules = kernel.service_rules(at.half(), flow.binding.service)?;
    facts.divertible = diversions.allowed(rules.declared() != Declared::Auto, at.now_ns);
    facts.needs_headers = diversions.are_expected(facts.divertible) || rules.reads_heads();
    Some(())
}

#[inline(always)]
fn load(kernel: &impl Kernel, scratch: &mut Scratch) -> Option<()> {
    let (segment, cursor) = (&scratch.segment, &mut scratch.cursor);
    let offset = cursor.window_start.wrapping_sub(segment.sequence);
    let offset = segment.payload_start.wrapping_add(offset);
    kernel.load(offset, cursor.window_length, &mut cursor.window)
}

#[inline(never)]
fn finish(kernel: &impl Kernel, scratch: &mut Scratch, channel: &Channel) -> Action {
    let (segment, mut action) = (&scratch.segment, scratch.frames_action);
    if action == Action::Admit
        && segment.payload_length() != 0
        && channel.edits(segment.side).count() != 0
        && !patch::apply(kernel, segment, channel, &mut scratch.patch)
    {
        action = Action::Defer;
    }
    channel.lock.swap(0);
    action
}
