//! One request's slot, and the sample that it leaves.

use crate::admission::flow::{InFlight, Phase};
use crate::admission::judge::client;
use crate::admission::layout::classes::USUAL_WORK_MILLI;
use crate::admission::layout::records::{Sample, outcome};
use crate::admission::memory::Kernel;
use crate::admission::slots::{self, LeaseClock, Stage, Ticket};
use crate::admission::work;

impl InFlight {
    #[inline(always)]
    pub(super) fn is_unanswered(&self) -> bool {
        matches!(self.phase, Phase::Arriving | Phase::Waiting)
    }

    #[inline(always)]
    pub(super) fn is_responding(&self) -> bool {
        self.phase as u8 >= Phase::Responding as u8
    }

    #[inline(always)]
    pub(super) fn ticket(&self) -> Ticket {
        Ticket(self.ticket.load())
    }

    #[inline(always)]
    pub(super) fn claim(&self) -> Ticket {
        Ticket::claim(self.pool, self.tenant, self.class)
            .sampled_if(self.flags & Sample::STANDS_FOR_OTHERS != 0)
    }
}

/// For a request that has entered its pool.
#[inline(always)]
pub fn take_slot(kernel: &impl Kernel, open: &InFlight, stage: Stage, since_ns: u64) {
    let clock = LeaseClock::new(stage, since_ns, open.is_strict);
    let ticket = kernel.take_slot(open.claim(), clock);
    let earlier = Ticket(open.ticket.swap(ticket.0));
    if earlier.is_held() {
        slots::release(kernel, earlier);
    }
}

/// False if it has no slot any more.
#[inline(always)]
pub fn set_stage(kernel: &impl Kernel, open: &InFlight, stage: Stage, since_ns: u64) -> bool {
    slots::renew(
        kernel,
        open.ticket(),
        LeaseClock::new(stage, since_ns, open.is_strict),
    )
}

/// A configured cap that is not strict counts a request only until its response begins. It knows
/// nothing of classes, so event streams would fill it.
#[inline(never)]
pub fn leave_fixed_caps(kernel: &impl Kernel, open: &mut InFlight) -> Option<()> {
    let ticket = open.ticket();
    if kernel.pool(open.pool.into())?.is_fixed.load() != 0 {
        open.takes_slot &= !slots::release(kernel, Ticket(open.ticket.swap(0)));
    } else if ticket.tenant() != 0 {
        open.ticket.store(slots::leave_tenant(kernel, ticket)?.0);
    }
    Some(())
}

/// The response has ended, or never will. False if there was no request.
#[inline(never)]
pub fn finish(kernel: &impl Kernel, open: &mut InFlight, now_ns: u64) -> bool {
    if open.phase == Phase::Done {
        return false;
    }
    let had_slot = slots::release(kernel, Ticket(open.ticket.swap(0)));
    let had_lapsed = open.takes_slot && !had_slot && open.phase as u8 <= Phase::Responding as u8;
    open.flags |= u8::from(had_lapsed) * Sample::OUTLIVED_LEASE;
    if open.worked_ns != 0 {
        if open.client.visitor | open.client.principal != 0 {
            tell_client(kernel, open, now_ns);
        }
        sample(kernel, open, now_ns);
    }
    (open.phase, open.first_byte_ns, open.worked_ns) = (Phase::Done, 0, 0);
    true
}

/// Notes the answer in its client's visit, and what it took. That is no more than the time for which it
/// could hold a slot, so a long poll is not taken for work.
#[inline(never)]
fn tell_client(kernel: &impl Kernel, open: &InFlight, now_ns: u64) -> Option<()> {
    if !open.gives_sample {
        return None;
    }
    if let Some(visitor) = client::visitor(kernel, open.client) {
        visitor.answer(now_ns);
    }
    let usage = client::usage(kernel, open.client).filter(|_| open.takes_slot)?;
    let pool = kernel.pool(open.pool.into())?;
    let class = kernel.class(open.class.into())?;
    let lease_ns = match class.lease_ns.load() {
        0 => slots::lease_ns(pool, true),
        set_ns => set_ns,
    };
    let took_ns = work::took_ns(pool, open.asked_ns, open.worked_ns).min(lease_ns);
    match class.work_milli.load() {
        0 => usage.add(pool, took_ns, USUAL_WORK_MILLI),
        work_milli => usage.add(pool, took_ns, work_milli),
    }
    Some(())
}

/// Its connection has closed before its response ended. False if that was known.
#[inline(never)]
pub fn abandon(kernel: &impl Kernel, open: &mut InFlight, now_ns: u64) -> bool {
    if open.phase == Phase::Done || core::mem::replace(&mut open.is_abandoned, true) {
        return false;
    }
    let waited_ns = now_ns.saturating_sub(open.asked_ns);
    let gave_up = open.phase != Phase::Arriving
        && (kernel.pool(open.pool.into())).is_some_and(|it| waited_ns > slots::lease_ns(it, false));
    if !gave_up {
        // A quick close says nothing of the server, but an answer to the request is work like any other.
        open.gives_sample &= open.phase == Phase::Waiting;
        open.worked_ns = 0;
        return true;
    }
    let had_lapsed = open.takes_slot && !slots::is_live(kernel, open.ticket());
    open.flags |= u8::from(had_lapsed) * Sample::OUTLIVED_LEASE;
    (open.outcome, open.worked_ns) = (outcome::ABANDONED, now_ns);
    // The server's answer is then worth a second sample.
    open.gives_sample = sample(kernel, open, 0).is_some();
    (open.outcome, open.worked_ns) = (outcome::ANSWERED, 0);
    open.flags |= Sample::LATE;
    true
}

/// `ended_ns` is when the response's last byte passed, or 0. `None` if no sample was sent.
#[inline(never)]
pub fn sample(kernel: &impl Kernel, open: &mut InFlight, ended_ns: u64) -> Option<()> {
    if !core::mem::take(&mut open.gives_sample) {
        return None;
    }
    if open.flags & Sample::LATE == 0 {
        let requests = open.claim().weight();
        kernel.class(open.class.into())?.completed.add(requests);
        if !kernel.pool(open.pool.into())?.complete(requests) {
            return None;
        }
    }
    kernel.emit(&Sample {
        finished_ns: open.worked_ns,
        latency_ns: open.worked_ns.saturating_sub(open.asked_ns),
        first_byte_ns: open.first_byte_ns.saturating_sub(open.asked_ns),
        last_byte_ns: ended_ns.saturating_sub(open.asked_ns),
        read_ns: open.read_ns,
        in_flight: open.concurrency,
        pool: open.pool,
        class: open.class,
        outcome: open.outcome,
        flags: open.flags,
    });
    Some(())
}
