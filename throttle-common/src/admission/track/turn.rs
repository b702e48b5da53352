//! One request's slot and clock, from its admission to its reply.

use crate::admission::judge::Need;
use crate::admission::kernel::Kernel;
use crate::admission::layout::flow::{Flow, Mode, Parking};
use crate::admission::layout::records::{Sample, outcome};
use crate::admission::layout::rules::protocol;
use crate::admission::scan::State;
use crate::admission::slots::{self, Stage, Ticket};
use crate::admission::work::Work;

#[inline(always)]
pub fn holds_slot(kernel: &impl Kernel, flow: &Flow) -> bool {
    flow.turn.is_open && slots::is_live(kernel, Ticket(flow.turn.ticket.load()))
}

/// Records an admission on its connection.
#[inline(never)]
pub fn take_up(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    (flow.held_since_ns, flow.head.parked_until_ns) = (0, 0);
    flow.parking = Parking::Allowed;
    let (request, turn) = (&work.request, &mut flow.turn);
    turn.class = request.class;
    if request.changes_tenant {
        // The tenant was named late in the head: the slot is taken anew, in its name.
        slots::release(kernel, Ticket(turn.ticket.swap(0)));
    }
    turn.tenant = request.tenant;
    if request.need != Need::Slot {
        return;
    }
    if !turn.is_open {
        let is_responding = !matches!(flow.server.reader.state, State::Idle | State::Lost);
        turn.gives_sample = flow.protocol != protocol::HTTP || !is_responding;
        (turn.is_complete, turn.perhaps_answered_ns) = (false, 0);
    }
    (turn.is_open, turn.pool, turn.in_flight) = (true, request.pool, request.in_flight);
    take_slot(kernel, flow, Stage::Arriving, work.now_ns);
}

/// More of the request has come.
///
/// The lease of a request that is arriving runs from its first byte, so a trickle holds no slot.
/// When the request is complete it counts again, whatever the limit: it was admitted.
#[inline(never)]
pub fn progress(kernel: &impl Kernel, work: &Work, flow: &mut Flow, is_complete: bool) {
    let turn = &mut flow.turn;
    let was_complete = turn.is_complete;
    (turn.asked_ns, turn.is_complete) = (work.now_ns, is_complete);
    let ticket = Ticket(turn.ticket.load());
    if !is_complete {
        if was_complete {
            slots::renew(
                kernel,
                ticket,
                slots::Terms::new(Stage::Arriving, work.now_ns, false),
            );
        }
    } else if !slots::renew(
        kernel,
        ticket,
        slots::Terms::new(Stage::Waiting, work.now_ns, false),
    ) {
        flow.turn.in_flight = slots::force_entry(kernel, claim(flow)) as u16;
        take_slot(kernel, flow, Stage::Waiting, work.now_ns);
    }
}

#[inline(never)]
pub fn answer(kernel: &impl Kernel, flow: &mut Flow, at_ns: u64, outcome: u8) {
    if flow.turn.is_open {
        sample(kernel, flow, at_ns, outcome);
        free_slot(kernel, flow);
    }
}

/// The server goes on to a pipelined request, at a time that cannot be seen.
#[inline(never)]
pub fn answer_one_of_many(kernel: &impl Kernel, flow: &mut Flow, now_ns: u64, outcome: u8) {
    if flow.turn.is_open {
        sample(kernel, flow, now_ns, outcome);
        flow.turn.is_complete = true;
        doubt(kernel, flow, now_ns);
    }
}

/// A TLS record has come that is the reply unless one of another length follows.
#[inline(always)]
pub fn perhaps_answer(kernel: &impl Kernel, flow: &mut Flow, now_ns: u64) {
    let turn = &mut flow.turn;
    if turn.is_open && turn.is_complete && turn.perhaps_answered_ns == 0 {
        turn.perhaps_answered_ns = now_ns;
        doubt(kernel, flow, now_ns);
    }
}

/// None followed.
#[inline(always)]
pub fn answer_in_hindsight(kernel: &impl Kernel, flow: &mut Flow) {
    let at_ns = core::mem::take(&mut flow.turn.perhaps_answered_ns);
    answer(kernel, flow, at_ns, outcome::ANSWERED);
}

/// One end has closed. The server may still be working, so the slot is kept for a short lease.
#[inline(never)]
pub fn abandon(kernel: &impl Kernel, work: &Work, flow: &mut Flow) -> Option<()> {
    if flow.turn.perhaps_answered_ns != 0 {
        answer_in_hindsight(kernel, flow);
    }
    let turn = &mut flow.turn;
    if !turn.is_open {
        return None;
    }
    // A quick close says nothing of the server; a client that gave up does.
    let waited_ns = work.now_ns.saturating_sub(turn.asked_ns);
    turn.gives_sample &= waited_ns > slots::lease_ns(kernel.pool(turn.pool.into())?, false);
    sample(kernel, flow, work.now_ns, outcome::ABANDONED);
    doubt(kernel, flow, work.now_ns);
    Some(())
}

/// The connection speaks another protocol than its service declares.
#[inline(never)]
pub fn leave_alone(kernel: &impl Kernel, flow: &mut Flow) {
    flow.mode = Mode::Untimed;
    free_slot(kernel, flow);
    if let Some(service) = kernel.service(flow.service) {
        service.foreign.add(1);
    }
}

#[inline(always)]
pub fn free_slot(kernel: &impl Kernel, flow: &mut Flow) {
    (flow.turn.is_open, flow.turn.perhaps_answered_ns) = (false, 0);
    slots::release(kernel, Ticket(flow.turn.ticket.swap(0)));
}

#[inline(always)]
fn doubt(kernel: &impl Kernel, flow: &Flow, now_ns: u64) {
    slots::renew(
        kernel,
        Ticket(flow.turn.ticket.load()),
        slots::Terms::new(Stage::Uncertain, now_ns, false),
    );
}

#[inline(always)]
fn claim(flow: &Flow) -> Ticket {
    Ticket::claim(
        flow.turn.pool,
        flow.turn.tenant,
        flow.service.wrapping_mul(64),
    )
}

#[inline(always)]
fn take_slot(kernel: &impl Kernel, flow: &Flow, stage: Stage, now_ns: u64) {
    let ticket = slots::take(
        kernel,
        claim(flow),
        slots::Terms::new(stage, now_ns, false),
        kernel.random(),
    );
    slots::release(kernel, Ticket(flow.turn.ticket.swap(ticket.0)));
}

/// At most one for each turn.
#[inline(never)]
fn sample(kernel: &impl Kernel, flow: &mut Flow, finished_ns: u64, outcome: u8) -> Option<()> {
    let is_opening = flow.protocol == protocol::TCP && flow.client.reader.count == 1;
    let turn = &mut flow.turn;
    if !core::mem::take(&mut turn.gives_sample) || !turn.is_complete {
        return None;
    }
    let pool = kernel.pool(turn.pool.into())?;
    let skipped = (1 << (pool.sample_shift.load() % 64)) - 1;
    if pool.completed.add(1) & skipped == 0 {
        let latency_ns = finished_ns.saturating_sub(turn.asked_ns);
        kernel.emit(&Sample {
            finished_ns,
            latency_ns,
            first_byte_ns: latency_ns,
            last_byte_ns: latency_ns,
            in_flight: turn.in_flight,
            pool: turn.pool,
            class: flow.service.wrapping_mul(64),
            outcome,
            flags: (u8::from(latency_ns > slots::lease_ns(pool, true)) * Sample::OUTLIVED_LEASE)
                | (u8::from(is_opening) * Sample::OPENING),
        });
    }
    Some(())
}
