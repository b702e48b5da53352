//! The pass over the slots: it ends expired leases, finds the requests that still wait, and checks
//! the counts of requests in flight against the slots that are held.

use std::collections::HashMap;
use std::time::Duration;

use throttle_common::admission::layout::rules::{MAX_POOLS, MAX_TENANTS};
use throttle_common::admission::slots::{self, Slot, Stage};
use throttle_common::atomic::Word;

use super::measure::Measurer;
use super::pool::Pools;
use crate::control::{Pending, UNREAD_LEASE};
use crate::kernel::admission::Budgets;

/// A count goes wrong only when a daemon dies in the middle of freeing a slot.
const AUDIT_INTERVAL_NS: u64 = 1_000_000_000;

/// A request may be counted but have no slot yet, so one look proves nothing.
const AUDITS_TO_CONFIRM: u8 = 3;

#[derive(Default)]
pub struct Sweep {
    next_audit_ns: u64,
    /// By account: every pool's, then every tenant's.
    drifts: HashMap<usize, Drift>,
}

/// How far a count was above its slots, in the last audits that no request disturbed.
#[derive(Clone, Copy)]
struct Drift {
    excess: u64,
    audits: u8,
}

impl Sweep {
    pub fn run(&mut self, budgets: &Budgets, measurer: &Measurer, pools: &mut Pools, now_ns: u64) {
        if now_ns >= self.next_audit_ns {
            self.next_audit_ns = now_ns + AUDIT_INTERVAL_NS;
            self.audit(budgets, measurer, pools, now_ns);
        } else if (0..MAX_POOLS).any(|pool| account(budgets, pool).0.load() != 0) {
            visit_slots(budgets, measurer, pools, now_ns, |_| {});
        }
    }

    fn audit(&mut self, budgets: &Budgets, measurer: &Measurer, pools: &mut Pools, now_ns: u64) {
        let admissions = |index| account(budgets, index).1.load();
        let suspects = self.drifts.keys().map(|&index| (index, admissions(index)));
        let admitted_before: HashMap<_, _> = suspects.collect();
        let mut held = vec![0_u32; MAX_POOLS + MAX_TENANTS];
        visit_slots(budgets, measurer, pools, now_ns, |ticket| {
            held[ticket.pool() as usize] += ticket.weight() as u32;
            held[MAX_POOLS + ticket.tenant() as usize] += u32::from(ticket.tenant() != 0);
        });
        let earlier = std::mem::take(&mut self.drifts);
        for (index, held) in held.into_iter().enumerate() {
            let in_flight = account(budgets, index).0;
            let excess = in_flight.load().wrapping_sub(held.into());
            if excess == 0 {
                continue;
            }
            let is_still = admitted_before.get(&index) == Some(&admissions(index));
            let same = earlier.get(&index).filter(|it| it.excess == excess);
            let audits = same.map_or(0, |it| it.audits + u8::from(is_still));
            if audits < AUDITS_TO_CONFIRM {
                self.drifts.insert(index, Drift { excess, audits });
            } else {
                log::debug!("a count of requests in flight was off by {}", excess as i64);
                in_flight.sub(excess);
            }
        }
    }
}

/// Its requests in flight, and a count that rises with each admission.
fn account(budgets: &Budgets, index: usize) -> (&Word, &Word) {
    if let Some(tenant) = index.checked_sub(MAX_POOLS) {
        let tenant = &budgets.tenants[tenant];
        (&tenant.in_flight, &tenant.admitted_cost)
    } else {
        let pool = &budgets.pools[index];
        (&pool.in_flight, &pool.admitted)
    }
}

fn visit_slots(
    budgets: &Budgets,
    measurer: &Measurer,
    pools: &mut Pools,
    now_ns: u64,
    mut held: impl FnMut(slots::Ticket),
) {
    for lease in budgets.slots.iter().filter_map(Slot::lease) {
        let ticket = lease.ticket;
        let age = Duration::from_nanos(lease.age_ns(now_ns));
        let is_unread = measurer.is_unread(&lease, now_ns);
        let is_queued = is_unread && lease.is_waiting() && age < UNREAD_LEASE;
        if lease.is_expired(budgets, now_ns) && !is_queued {
            slots::release(budgets, ticket);
            continue;
        }
        held(ticket);
        if (lease.is_waiting() || lease.stage() == Stage::Abandoned)
            && let Some(pool) = pools.get_mut(&(ticket.pool() as u16))
        {
            let mut request = Pending::new(ticket.class().into(), age);
            request.is_unread = is_unread;
            (0..ticket.weight()).for_each(|_| pool.still_waiting(request));
        }
    }
}
