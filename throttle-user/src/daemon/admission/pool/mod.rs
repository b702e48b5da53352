//! One pool's control loop.

mod counts;
mod enforce;
mod logins;
mod report;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::Pool as Budget;
use throttle_common::admission::layout::records::{self, outcome};

use self::counts::{Counts, Traffic};
pub use self::enforce::open_wide;
use self::logins::Logins;
use super::limiter::{Decision, Limiter};
use super::retry_after;
use crate::api::admission::Unit;
use crate::control::sharing::{Demand, FairRate, Signal, Signals};
use crate::control::{Outcome, Sample, Window};
use crate::policy::{self, Direction, Policy};

/// Early enough for an autoscaler to act before anything is refused.
const DEFAULT_SOFT_LIMIT: f64 = 0.8;

/// By id.
pub type Pools = BTreeMap<u16, Pool>;

/// What outlives a reload, a restart and a crash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Knowledge {
    /// The controller's clock. It stands still while no daemon runs, so that an outage does not
    /// look like a server that answers nothing.
    clock: Duration,
    limiter: Limiter,
    demand: Demand,
    fair_rate: FairRate,
    signals: Signals,
    logins: Logins,
    traffic: Traffic,
}

pub struct Pool {
    pub name: Arc<str>,
    config: policy::Pool,
    is_outbound: bool,
    knowledge: Knowledge,
    decision: Decision,
    /// Requests that finished before this belong to an earlier daemon.
    since_ns: u64,
    /// The kernel's counts at the last tick, and its time.
    counts: Counts,
    counted_ns: u64,
    // Gathered for the next tick.
    samples: Vec<Sample>,
    login_samples: u64,
    waiting: u32,
    latencies: Vec<Duration>,
}

impl Pool {
    pub fn new(name: &str, knowledge: Option<Knowledge>, budget: &Budget, now_ns: u64) -> Self {
        Self {
            name: name.into(),
            config: policy::Pool::default(),
            is_outbound: false,
            knowledge: knowledge.unwrap_or_default(),
            decision: Decision::default(),
            since_ns: now_ns,
            counts: Counts::read(budget),
            counted_ns: now_ns,
            samples: Vec::new(),
            login_samples: 0,
            waiting: 0,
            latencies: Vec::new(),
        }
    }

    /// Takes effect at once.
    pub fn configure(
        &mut self,
        config: &policy::Pool,
        policy: &Policy,
        budget: &Budget,
        now_ns: u64,
    ) {
        let services = || policy.services_in(config);
        let unit = if services().all(|service| service.protocol.takes_turns()) {
            Unit::InFlight
        } else {
            Unit::PerSecond
        };
        self.is_outbound = services().any(|service| service.direction == Direction::Outbound);
        self.config = config.clone();
        (self.knowledge.limiter).configure(unit, config, self.is_outbound);
        self.decision = self.knowledge.limiter.decision();
        self.enforce(budget, now_ns);
    }

    pub fn finished(&mut self, sample: records::Sample) {
        if sample.finished_ns < self.since_ns {
            return;
        }
        if (self.knowledge.logins).take(sample.has(records::Sample::OPENING)) {
            self.login_samples += 1;
            return;
        }
        self.samples.push(Sample {
            latency: Duration::from_nanos(sample.latency_ns),
            in_flight: sample.in_flight.into(),
            class: sample.class.into(),
            outcome: match sample.outcome {
                outcome::FAILED => Outcome::Failed,
                outcome::ABANDONED => Outcome::Abandoned,
                _ => Outcome::Answered,
            },
            outlived_lease: sample.has(records::Sample::OUTLIVED_LEASE),
        });
    }

    pub fn still_waiting(&mut self) {
        self.waiting += 1;
    }

    pub fn measured(&mut self, latency: Duration) {
        self.latencies.push(latency);
    }

    /// Reads the budget, decides and writes it.
    pub fn steer(&mut self, budget: &Budget, is_degraded: bool, now_ns: u64) -> Vec<Signal> {
        let elapsed = Duration::from_nanos(now_ns - mem::replace(&mut self.counted_ns, now_ns));
        let earlier = mem::replace(&mut self.counts, Counts::read(budget));
        let new = self.counts.since(&earlier);

        self.decide_limit(&new, budget, elapsed);
        self.knowledge.traffic.update(&new, elapsed);
        let (load, soft_limit) = (self.load(), self.soft_limit());
        let known = &mut self.knowledge;
        let signals =
            (known.signals).update(load, soft_limit, new.refused > 0, is_degraded, elapsed);
        known.demand.update(&new.ranks, elapsed);
        (known.fair_rate).update(&new.ranks, &known.demand, known.signals.shedding(), elapsed);

        self.enforce(budget, now_ns);
        signals
    }

    /// Demand over capacity. It counts what a level has switched off, or the relief that a level
    /// brings would end it.
    pub fn load(&self) -> f64 {
        let switched_off = self.knowledge.traffic.switched_off_cost;
        self.decision.load
            + self
                .capacity()
                .map_or(0.0, |capacity| switched_off / capacity)
    }

    pub fn is_outbound(&self) -> bool {
        self.is_outbound
    }

    pub fn is_paused(&self) -> bool {
        self.decision.pause.is_some()
    }

    pub fn is_shedding(&self) -> bool {
        self.knowledge.signals.shedding()
    }

    /// Whether it steers by latency that comes from a probe or the application.
    pub fn needs_measurements(&self) -> bool {
        self.knowledge.limiter.unit() == Unit::PerSecond && self.fixed_limit().is_none()
    }

    /// Whether it has seen traffic within the last several seconds.
    pub fn is_active(&self) -> bool {
        self.knowledge.traffic.is_recent()
    }

    pub fn knowledge(&self) -> &Knowledge {
        &self.knowledge
    }

    fn decide_limit(&mut self, new: &Counts, budget: &Budget, elapsed: Duration) {
        self.knowledge.clock += elapsed;
        let logins = mem::take(&mut self.login_samples) << budget.sample_shift.load();
        let window = Window {
            now: self.knowledge.clock,
            admitted: new.admitted.saturating_sub(logins),
            refused: new.refused,
            completed: new.completed.saturating_sub(logins),
            in_flight: in_flight(budget) as u32,
            samples: &self.samples,
            waiting: mem::take(&mut self.waiting),
            retry_after: (new.retry_afters > 0)
                .then(|| retry_after::read(budget))
                .flatten(),
        };
        self.knowledge.limiter.update(&window, &self.latencies);
        self.decision = self.knowledge.limiter.decision();
        log::trace!(
            "{}: admitted {}, refused {}, ended {}, in flight {}, {:?}",
            self.name,
            window.admitted,
            window.refused,
            window.completed,
            window.in_flight,
            self.decision
        );
        self.samples.clear();
        self.latencies.clear();
    }

    /// In cost per second.
    fn capacity(&self) -> Option<f64> {
        let requests = self.decision.capacity_per_second.filter(|&it| it > 0.0)?;
        Some(requests * self.knowledge.traffic.mean_cost())
    }

    fn fixed_limit(&self) -> Option<u32> {
        super::limiter::fixed_limit(&self.config)
    }

    fn soft_limit(&self) -> f64 {
        self.config.soft_limit.unwrap_or(DEFAULT_SOFT_LIMIT)
    }
}

fn in_flight(budget: &Budget) -> u64 {
    (budget.in_flight.load() as i64).max(0) as u64
}
