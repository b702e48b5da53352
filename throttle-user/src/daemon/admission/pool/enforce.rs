//! Writes a pool's decision into its budget.

use std::time::Duration;

use throttle_common::admission::layout::budgets::{Pool as Budget, RANKS};
use throttle_common::admission::slots;

use super::sampling::Sampling;
use super::{Pool, nanoseconds};
use crate::api::admission::Unit;
use crate::control::SPARED_BURST;
use crate::control::sharing::{Limit, ceilings};
use crate::kernel::admission::Budgets;

/// Five hundred samples a tick give a mean to a few percent, and bound the tick's work.
const MAX_SAMPLES_PER_SECOND: f64 = 10_000.0;

/// The burst that an adaptive rate lets through: short, since all of it queues in the server.
const BURST: Duration = Duration::from_millis(50);
const MIN_BURST: f64 = 4.0;

/// A limit of zero is written as a pause, which each tick renews.
const CLOSED_FOR: Duration = Duration::from_secs(1);

impl Pool {
    /// The classes of an idle pool need no renewal.
    pub(super) fn enforce(&self, budgets: &Budgets, with_classes: bool, now_ns: u64) {
        let (budget, decision) = (&budgets.pools[self.id], &self.decision);
        if with_classes {
            (self.classes).enforce(budgets, self.state.limiter.controller());
        }
        let spared = Some(decision.spared_per_second).filter(|it| *it > 0.0);
        (budget.spared_interval_ns).store(spared.map_or(0, interval_ns));
        (budget.spared_burst)
            .store(spared.map_or(0, |it| (it * SPARED_BURST.as_secs_f64()).ceil() as u64));
        (budget.abandoned_lease_ns).store(nanoseconds(decision.abandoned_lease));
        (budget.lease_ns).store(nanoseconds(decision.lease.max(self.least_lease)));
        (budget.short_lease_ns).store(nanoseconds(decision.short_lease));
        let excess = self.state.traffic.completed / MAX_SAMPLES_PER_SECOND;
        let is_sampling =
            self.limit.is_none() && self.sampling.as_ref().is_some_and(Sampling::is_on);
        // The requests that are all timed must give samples no more often than the others.
        let one_in = excess.max(slots::weight(is_sampling) as f64);
        budget.sample_shift.store(one_in.log2().ceil() as u64);
        budget.is_sampling.store(is_sampling.into());

        let is_closed = self.limit == Some(0.0);
        let pause = decision.pause.or(is_closed.then_some(CLOSED_FOR));
        (budget.paused_until_ns).store(pause.map_or(0, |it| now_ns + nanoseconds(it)));

        let queue = self.config.queue;
        (budget.queue_wait_ns).store(queue.map_or(0, |it| nanoseconds(it.wait)));
        (budget.queue_length).store(queue.map_or(0, |it| it.length.into()));

        self.enforce_limit(budget);
        self.enforce_shares(budget);
        self.follow_clients(budget, now_ns);
    }

    fn enforce_limit(&self, budget: &Budget) {
        let is_fixed = self.fixed_limit().is_some();
        let (limit, per_second) = match self.state.limiter.unit() {
            Unit::InFlight => (self.limit.map(|it| self.slots(it)), None),
            Unit::PerSecond => {
                let per_second = self.limit;
                (per_second.map(|it| burst(it, is_fixed)), per_second)
            }
        };
        let (demand, visits) = (&self.state.demand, &self.state.visits);
        let by_rank = limit.map_or([0; RANKS], |it| {
            ceilings(it, demand, visits, self.is_shedding())
        });
        for (rank, ceiling) in budget.ranks.iter().zip(by_rank) {
            rank.ceiling.store(ceiling.into());
        }
        (budget.unattended_ceiling).store(self.decision.unattended_limit.map_or(0, u64::from));
        let highest = f64::from(by_rank[0]);
        let headroom = limit.map_or(0.0, |it| it.target.min(it.hard - highest));
        budget.fresh_headroom.store(headroom as u64);
        budget.is_fixed.store(is_fixed.into());
        (budget.interval_ns).store(per_second.map_or(0, interval_ns));
    }

    fn enforce_shares(&self, budget: &Budget) {
        let fair_rate = &self.state.fair_rate;
        (budget.quiet_debt_ns).store(nanoseconds(fair_rate.quiet_debt()));
        (budget.share_debt_ns).store(nanoseconds(fair_rate.share_debt()));
        // Outbound calls all come from this host, so there is nobody to tell apart.
        let fair_cost = (!self.is_outbound).then(|| fair_rate.unit_debt());
        (budget.fair_cost_ns).store(fair_cost.map_or(0, nanoseconds));
        // What a shedding pool admits is its capacity, in the same units of cost.
        let capacity = self.state.demand.admitted_per_second().max(1.0);
        let capacity_cost_ns = self.is_shedding().then(|| interval_ns(capacity));
        (budget.capacity_cost_ns).store(capacity_cost_ns.unwrap_or_default());
    }

    /// With no limit there is nobody to choose between, and a request is spared the work.
    fn follow_clients(&self, budget: &Budget, now_ns: u64) {
        let state = &self.state;
        if self.limit.is_none() || self.is_outbound || state.limiter.unit() != Unit::InFlight {
            budget.followed_since_ns.store(0);
            return budget.drain_ns.store(0);
        }
        budget.followed_since_ns.compare_exchange(0, now_ns).ok();
        budget.quick_ns.store(nanoseconds(state.work.quick()));
        budget.usual_ns.store(nanoseconds(state.work.usual()));
        let drain_ns = self.capacity().map_or(0, interval_ns);
        budget.drain_ns.store(drain_ns);
        let capacity = self.capacity().filter(|_| self.is_shedding());
        let capacity = capacity.map(|it| it.max(state.demand.admitted_per_second()));
        for (priority, visits) in budget.visits.iter().enumerate() {
            let rest = capacity.map(|it| state.visits.rest_time(priority, it));
            visits.rest_ns.store(rest.map_or(0, nanoseconds));
        }
    }

    fn slots(&self, target: f64) -> Limit {
        let hard = self.fixed_limit().or(self.config.max_limit);
        Limit {
            target,
            harmless: self.decision.unattended_limit.map_or(target, f64::from),
            hard: hard.unwrap_or(u32::MAX).into(),
            workers: self.decision.workers.map(f64::from),
            answers_per_second: (self.state.traffic.completed)
                .max(self.capacity().unwrap_or_default()),
        }
    }
}

/// For a pool that has left the policy.
pub fn open_wide(budget: &Budget) {
    let ceilings = budget.ranks.iter().map(|rank| &rank.ceiling);
    let others = [
        &budget.interval_ns,
        &budget.paused_until_ns,
        &budget.queue_wait_ns,
        &budget.followed_since_ns,
        &budget.unattended_ceiling,
    ];
    ceilings.chain(others).for_each(|word| word.store(0));
}

/// The depth of a rate's bucket. A configured rate has a second's worth, like every other.
fn burst(per_second: f64, is_fixed: bool) -> Limit {
    let (target, hard) = if is_fixed {
        (per_second, per_second)
    } else {
        let target = (per_second * BURST.as_secs_f64()).max(MIN_BURST);
        (target, u32::MAX.into())
    };
    Limit {
        target,
        harmless: target,
        hard,
        workers: None,
        answers_per_second: per_second,
    }
}

fn interval_ns(per_second: f64) -> u64 {
    ((1e9 / per_second).round() as u64).max(1)
}
