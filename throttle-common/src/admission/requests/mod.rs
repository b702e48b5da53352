//! Requests in flight, by flow and stream: their slots, leases and samples.
//!
//! A request lasts while the server works on it: to the end of its response, but not while only the
//! network or a slow reader holds that up.

mod clock;
pub mod reads;
pub mod streams;
mod table;

use self::clock::{abandon, finish, set_stage, take_slot};
use super::flow::{Flow, InFlight, Phase};
use super::judge::{Need, Request};
use super::layout::records::{Sample, outcome};
use super::memory::Kernel;
use super::protocol::{Event, Events, Side};
use super::slots::{self, Stage, Ticket};

/// TCP's first window: with this much under way, the sender waits for the network.
const BACKLOG_BYTES: u32 = 10 * 1460;

/// A client that speaks again this long after a whole request is not waiting for a reply: it sends
/// heartbeats. The segments of one write, even with a retransmission, come sooner.
const OUT_OF_TURN_NS: u64 = 500_000_000;
/// Its next turns take no slot. One of them may end early by chance, with a push.
const FREE_TURNS: u8 = 3;

/// What a request that begins on this stream needs.
#[inline(never)]
pub fn need(kernel: &impl Kernel, flow: &mut Flow, stream: u32) -> Need {
    match table::find(kernel, flow, stream) {
        Some(open) if open.is_unanswered() && slots::is_live(kernel, open.ticket()) => {
            Need::Nothing
        }
        Some(last) if last.free_turns > 1 => Need::Timing,
        _ => Need::Slot,
    }
}

/// Takes up a request that has been admitted, and so has entered its pool.
#[inline(never)]
pub fn admit(
    kernel: &impl Kernel,
    flow: &mut Flow,
    events: &Events,
    request: &Request,
) -> Option<()> {
    let now_ns = request.at.now_ns;
    if !matches!(request.need, Need::Slot | Need::Timing) {
        let open = table::find(kernel, flow, events.stream).filter(|_| request.changes_tenant)?;
        // The tenant was named late in the head: the slot is taken anew, in its name.
        slots::release(kernel, Ticket(open.ticket.swap(0)));
        (open.tenant, open.is_strict) = (request.tenant, request.is_strict());
        return Some(());
    }
    let Some(new) = table::find_or_make(kernel, flow, events.stream) else {
        if request.need == Need::Slot {
            slots::leave(kernel, Ticket::claim(request.pool, request.tenant, 0));
        }
        return None;
    };
    if !new.is_unanswered() {
        finish(kernel, new, now_ns);
        (new.phase, new.asked_ns, new.is_abandoned) = (Phase::Arriving, now_ns, false);
        new.gives_sample = !events.is_behind_response;
        (new.outcome, new.flags) = (
            outcome::ANSWERED,
            u8::from(events.may_be_login) * Sample::OPENING,
        );
        new.free_turns = new.free_turns.saturating_sub(1);
    }
    (new.class, new.tenant, new.pool) = (request.learned, request.tenant, request.pool);
    (new.takes_slot, new.concurrency) = (request.need == Need::Slot, request.in_flight);
    (new.is_strict, new.client) = (request.is_strict(), request.keys);
    new.flags &= !Sample::STANDS_FOR_OTHERS;
    new.flags |= u8::from(request.is_sampled) * Sample::STANDS_FOR_OTHERS;
    if new.takes_slot {
        take_slot(kernel, new, Stage::Arriving, now_ns);
    }
    Some(())
}

/// The record that might have been a TLS session ticket was the reply.
#[inline(always)]
pub fn end_in_hindsight(kernel: &impl Kernel, flow: &mut Flow) {
    let answered_ns = flow.request.worked_ns;
    finish(kernel, &mut flow.request, answered_ns);
}

/// Moves a request on by the events of its stream. `unacknowledged` is of the server's bytes.
#[inline(never)]
pub fn advance(
    kernel: &impl Kernel,
    flow: &mut Flow,
    events: &Events,
    now_ns: u64,
    unacknowledged: u32,
) -> Option<()> {
    let id = flow.tcp.id;
    let open = table::find(kernel, flow, events.stream).filter(|it| it.phase != Phase::Done)?;
    if events.has(Event::More) || events.has(Event::Again) {
        arrive(kernel, open, events, now_ns);
    } else if events.has(Event::MaybeEnd) {
        (open.first_byte_ns, open.worked_ns) = (now_ns, now_ns);
        set_stage(kernel, open, Stage::Uncertain, now_ns);
    } else {
        respond(kernel, open, events, now_ns, unacknowledged);
    }
    if open.phase == Phase::Done {
        table::free(kernel, id, events.stream);
    }
    Some(())
}

/// The server's bytes, or the client's, have come to the end of a message unread.
#[inline(never)]
pub fn catch_up(kernel: &impl Kernel, open: &mut InFlight, is_request: bool, now_ns: u64) -> bool {
    if is_request && open.phase == Phase::Arriving {
        open.asked_ns = now_ns;
        complete(kernel, open);
    } else if !is_request && open.is_responding() {
        return finish(kernel, open, now_ns);
    }
    false
}

/// The client has acknowledged, with or without room for more.
#[inline(always)]
pub fn acknowledge(kernel: &impl Kernel, open: &mut InFlight, unacknowledged: u32, is_full: bool) {
    if !open.is_responding() || open.is_abandoned {
        return;
    }
    if is_full {
        open.phase = Phase::ReadSlowly;
        if !open.is_strict {
            slots::release(kernel, Ticket(open.ticket.swap(0)));
        }
    } else if open.phase == Phase::Draining && unacknowledged == 0 {
        open.phase = Phase::Responding;
        set_stage(kernel, open, Stage::Responding, open.asked_ns);
    }
}

/// One end has closed. `is_over` if nothing more of the connection will be seen.
#[inline(always)]
pub fn close(
    kernel: &impl Kernel,
    open: &mut InFlight,
    side: Side,
    is_over: bool,
    now_ns: u64,
) -> bool {
    if open.phase == Phase::Waiting && open.worked_ns != 0 {
        // The record that might have been a TLS session ticket was the reply.
        return finish(kernel, open, open.worked_ns);
    }
    if side == Side::Server {
        if open.phase == Phase::Responding {
            open.worked_ns = now_ns;
        } else if open.is_unanswered() {
            abandon(kernel, open, now_ns);
        }
        return finish(kernel, open, now_ns);
    }
    let is_written = open.phase as u8 > Phase::Responding as u8;
    let is_first = !is_written && abandon(kernel, open, now_ns);
    // The server may still be working. A strict slot waits for it while that can be seen.
    match (open.is_strict, is_over) {
        (true, false) => false,
        (true, true) if open.is_unanswered() => set_stage(kernel, open, Stage::Abandoned, now_ns),
        (false, _) if !is_written => is_first && set_stage(kernel, open, Stage::Abandoned, now_ns),
        _ => finish(kernel, open, now_ns),
    }
}

/// The connection is no longer timed, or is refused.
#[inline(always)]
pub fn forget(kernel: &impl Kernel, open: &mut InFlight) {
    open.gives_sample = false;
    finish(kernel, open, 0);
}

/// The lease of a request that is arriving runs from its first byte, so a trickle holds no slot.
#[inline(always)]
fn arrive(kernel: &impl Kernel, open: &mut InFlight, events: &Events, now_ns: u64) {
    if open.phase == Phase::Waiting && events.has(Event::Again) {
        if now_ns.wrapping_sub(open.asked_ns) > OUT_OF_TURN_NS && !open.is_strict {
            (open.takes_slot, open.gives_sample, open.free_turns) = (false, false, FREE_TURNS);
            slots::release(kernel, Ticket(open.ticket.swap(0)));
        }
        open.phase = Phase::Arriving;
        set_stage(kernel, open, Stage::Arriving, now_ns);
    }
    if open.phase == Phase::Arriving {
        open.asked_ns = now_ns;
        if events.has(Event::Complete) {
            complete(kernel, open);
        }
    }
}

/// A complete request counts again, whatever the limit: it was admitted.
#[inline(never)]
fn complete(kernel: &impl Kernel, open: &mut InFlight) -> bool {
    open.phase = Phase::Waiting;
    let has_lapsed = open.takes_slot && !set_stage(kernel, open, Stage::Waiting, open.asked_ns);
    if has_lapsed {
        open.concurrency = slots::force_entry(kernel, open.claim()) as u16;
        take_slot(kernel, open, Stage::Waiting, open.asked_ns);
    }
    has_lapsed
}

#[inline(always)]
fn respond(
    kernel: &impl Kernel,
    open: &mut InFlight,
    events: &Events,
    now_ns: u64,
    unacknowledged: u32,
) {
    if events.has(Event::FirstByte) && open.is_unanswered() {
        if open.phase == Phase::Arriving {
            (open.gives_sample, open.asked_ns) = (false, now_ns);
        }
        (open.phase, open.first_byte_ns) = (Phase::Responding, now_ns);
        open.outcome = u8::from(events.has_failed) * outcome::FAILED;
        if !(open.is_strict || events.has(Event::End) || events.has(Event::Next)) {
            clock::leave_fixed_caps(kernel, open);
        }
    } else if open.is_responding() {
        open.flags |= u8::from(now_ns != open.first_byte_ns) * Sample::STREAMED;
        // gRPC's status comes last.
        open.outcome |= u8::from(events.has_failed) * outcome::FAILED;
    } else {
        return;
    }
    if open.phase == Phase::Responding {
        open.worked_ns = now_ns;
    }
    if events.has(Event::Next) {
        clock::sample(kernel, open, now_ns);
        (open.phase, open.first_byte_ns, open.worked_ns) = (Phase::Waiting, 0, 0);
        if !open.is_strict {
            set_stage(kernel, open, Stage::Uncertain, now_ns);
        }
    } else if events.has(Event::End) || (open.is_abandoned && !open.is_strict) {
        // A server learns at its first write that the client has gone.
        finish(kernel, open, now_ns);
    } else if open.phase == Phase::Responding && !open.is_abandoned {
        if unacknowledged < BACKLOG_BYTES || open.is_strict {
            set_stage(kernel, open, Stage::Responding, open.asked_ns);
        } else {
            set_stage(kernel, open, Stage::Uncertain, now_ns);
        }
        if unacknowledged >= BACKLOG_BYTES {
            open.phase = Phase::Draining;
        }
    }
}
