//! A pool's figures, for the status, for events and for a recording.

use std::sync::Arc;

use throttle_common::admission::layout::budgets::Pool as Budget;

use super::{Pool, in_flight, milliseconds, rounded};
use crate::api::admission::{self as api, Unit};
use crate::api::{Event, EventKind};
use crate::control::sharing::Signal;
use crate::control::{self, Confidence};
use crate::policy::Algorithm;
use crate::recording::Track;

impl Pool {
    /// Before it is configured.
    pub fn record(&mut self, track: Track, is_resumed: bool) {
        self.state.limiter.record(track, is_resumed);
    }

    pub fn report(&self, budget: &Budget) -> api::Pool {
        let (state, unit) = (&self.state, self.state.limiter.unit());
        let (offered, admitted) = if self.weighs_work {
            (state.traffic.offered, state.traffic.admitted)
        } else {
            (
                state.demand.offered_per_second(),
                state.demand.admitted_per_second(),
            )
        };
        let (algorithm, goodput) = match unit {
            Unit::InFlight => {
                let answered = state.traffic.completed * self.mean_cost();
                (self.config.algorithm, answered)
            }
            Unit::PerSecond => (Algorithm::Auto, admitted),
        };
        let reasons = state.limiter.reasons();
        api::Pool {
            name: Arc::clone(&self.name),
            algorithm: (self.fixed_limit().map_or(algorithm.as_str(), |_| "fixed")).into(),
            unit,
            limit: self.limit.map(rounded),
            reason: reasons.current.clone(),
            cause: reasons.cause.clone(),
            signal: self.decision.signal.into(),
            in_flight: in_flight(budget),
            latency_ms: self.decision.latency.map(milliseconds),
            baseline_ms: self.decision.baseline.map(milliseconds),
            times: times(self.decision.times),
            offered_per_second: rounded(offered),
            admitted_per_second: rounded(admitted),
            goodput_per_second: rounded(goodput),
            capacity_per_second: self.capacity().map(rounded),
            demand_over_capacity: rounded(self.load()),
            soft_limit: self.soft_limit(),
            over_soft_limit: state.signals.over_soft_limit(),
            shedding: self.is_shedding(),
            fair_share_per_second: (self.is_shedding() && !self.is_outbound)
                .then(|| rounded(state.fair_rate.per_second())),
            visits: visits(budget),
            queue: self.config.queue.map(|queue| api::Queue {
                waiting: (budget.queued.load() as i64).max(0) as u64,
                length: queue.length.into(),
            }),
            first_byte_ms: self.first_byte.get().map(milliseconds),
            last_byte_ms: self.last_byte.get().map(milliseconds),
            workers: self.decision.workers,
            utilisation: self.decision.utilisation().map(rounded),
            confidence: match self.decision.confidence {
                Confidence::Unknown => api::Confidence::Unknown,
                Confidence::AtMost => api::Confidence::AtMost,
                Confidence::Low => api::Confidence::Low,
                Confidence::High => api::Confidence::High,
                Confidence::Measured => api::Confidence::Measured,
            },
            // A dry run relieves nothing, and says so already.
            overload_unrelieved: (self.decision.is_unrelieved || self.pileup.is_on())
                && !self.is_dry_run,
            classes: self.classes.report(),
        }
    }

    pub fn event(&self, signal: Signal, budget: &Budget, dry_run: bool) -> Event {
        let (kind, message) = match signal {
            Signal::SoftLimit => (EventKind::SoftLimit, "demand reached the soft limit"),
            Signal::Shedding if dry_run => {
                (EventKind::Shedding, "would refuse, but for the dry run")
            }
            Signal::Shedding => (EventKind::Shedding, "began to refuse"),
            Signal::Recovered => (EventKind::Recovered, "is back within its capacity"),
        };
        let pool = self.report(budget);
        let figures = [
            ("limit", pool.limit),
            ("in_flight", Some(pool.in_flight as f64)),
            ("latency_ms", pool.latency_ms),
            ("baseline_ms", pool.baseline_ms),
            ("queue_ms", pool.times.queue_ms),
            ("work_ms", pool.times.work_ms),
            ("cpu_ms", pool.times.cpu_ms),
            ("offered_per_second", Some(pool.offered_per_second)),
            ("capacity_per_second", pool.capacity_per_second),
            ("demand_over_capacity", Some(pool.demand_over_capacity)),
        ];
        let known = (figures.into_iter()).filter_map(|(name, value)| Some((name, value?)));
        let (reason, seen) = (&pool.reason.message, pool.signal.sentence());
        let message = format!("{message} ({reason}; {seen})");
        let event = Event {
            reason: Some(pool.reason),
            signal: Some(pool.signal),
            ..Event::new(kind, &*self.name, message)
        };
        known.fold(event, |event, (name, value)| event.figure(name, value))
    }
}

fn visits(budget: &Budget) -> api::Visits {
    let by_priority = budget.visits.iter().map(|it| api::Visits {
        admitted: it.admitted.load(),
        cut_short: it.cut_short.load(),
        turned_away: it.turned_away.load(),
    });
    by_priority.fold(api::Visits::default(), api::Visits::plus)
}

pub fn times(it: control::Times) -> api::Times {
    [it.queue, it.work, it.cpu]
        .map(|it| it.map(milliseconds))
        .into()
}
