//! One pool's control loop.

mod class_report;
mod classes;
mod counts;
mod enforce;
mod logins;
mod pileup;
mod report;
mod sampling;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::Pool as Budget;
use throttle_common::admission::layout::records::{self, outcome};

use self::classes::{Classes, Keys};
use self::counts::{PoolCounters, RecentMean, Traffic};
pub use self::enforce::open_wide;
use self::logins::Logins;
pub use self::pileup::Calls;
use self::pileup::Pileup;
use self::sampling::Sampling;
use super::limiter::{self, Limiter};
use super::retry_after;
use crate::api::admission::Unit;
use crate::control::sharing::{Demand, FairRate, Signal, Signals, Visits, Work};
use crate::control::{
    ClassCounts, Confidence, Cpu, Decision, Outcome, Pending, Sample, Settings, TICK, Window,
};
use crate::kernel::admission::Budgets;
use crate::policy::tables::admission::Ids;
use crate::policy::{self, Policy};

/// Early enough for an autoscaler to act before anything is refused.
const DEFAULT_SOFT_LIMIT: f64 = 0.8;

/// Under a fixed limit a request counts until it is answered. On a Unix socket its end can go unseen,
/// as when a worker is killed after the client has left, so it counts for no longer than this.
const CAPPED_SOCKET_LEASE: Duration = Duration::from_secs(30);

/// A pool that admits less than this share of its capacity is as good as shut.
const SHUT_SHARE: f64 = 0.1;

/// By id.
pub type Pools = BTreeMap<u16, Pool>;

/// What outlives a reload, a restart and a crash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolState {
    /// The controller's clock. It stands still while no daemon runs, so that an outage does not
    /// look like a server that answers nothing.
    clock: Duration,
    limiter: Limiter,
    demand: Demand,
    fair_rate: FairRate,
    visits: Visits,
    work: Work,
    signals: Signals,
    logins: Logins,
    traffic: Traffic,
    class_keys: Keys,
}

pub struct Pool {
    pub name: Arc<str>,
    id: usize,
    config: policy::Pool,
    is_outbound: bool,
    is_dry_run: bool,
    least_lease: Duration,
    /// Whether all its work is measured, and so averages 1 a request: no route has a cost.
    weighs_work: bool,
    classes: Classes,
    first_byte: RecentMean,
    last_byte: RecentMean,
    state: PoolState,
    /// In the unit of the limiter. None is wide open.
    limit: Option<f64>,
    decision: Decision,
    pileup: Pileup,
    /// None if the policy has something to say of each request.
    sampling: Option<Sampling>,
    /// Requests that finished before this belong to an earlier daemon.
    since_ns: u64,
    /// The kernel's counts at the last tick, and its time.
    counts: PoolCounters,
    counted_ns: u64,
    // Gathered for the next tick.
    window: Window,
    latencies: Vec<Duration>,
    inside_tls: pileup::Seen,
}

impl Pool {
    pub fn new(
        name: &str,
        id: u16,
        state: Option<PoolState>,
        budgets: &Budgets,
        now_ns: u64,
    ) -> Self {
        Self {
            name: name.into(),
            config: policy::Pool::default(),
            id: id.into(),
            is_outbound: false,
            is_dry_run: false,
            least_lease: Duration::ZERO,
            weighs_work: false,
            classes: Classes::default(),
            first_byte: RecentMean::default(),
            last_byte: RecentMean::default(),
            state: state.unwrap_or_default(),
            limit: None,
            decision: Decision::default(),
            since_ns: now_ns,
            counts: PoolCounters::read(&budgets.pools[usize::from(id)]),
            counted_ns: now_ns,
            window: Window::default(),
            latencies: Vec::new(),
            pileup: Pileup::default(),
            sampling: None,
            inside_tls: pileup::Seen::default(),
        }
    }

    /// Takes effect at once.
    pub fn configure(
        &mut self,
        config: &policy::Pool,
        (policy, ids): (&Policy, &Ids),
        budgets: &Budgets,
        now_ns: u64,
    ) {
        let services = || policy.services_in(config);
        let unit = if services().all(|service| service.protocol.takes_turns()) {
            Unit::InFlight
        } else {
            Unit::PerSecond
        };
        let settings = limiter::settings(config, policy);
        self.is_outbound = settings.outbound;
        self.is_dry_run = policy.dry_run;
        let mut routes = services().flat_map(|service| &service.routes);
        self.weighs_work = unit == Unit::InFlight && routes.all(|route| route.cost == 1);
        let named = services().map(|it| (ids.services.id(&it.name), it.name.as_str().into()));
        self.classes.configure(named.collect(), budgets);
        self.config = config.clone();
        self.sampling = services().all(Sampling::suits).then(Sampling::default);
        let is_capped_socket =
            self.fixed_limit().is_some() && services().any(|it| it.socket.is_some());
        self.least_lease = CAPPED_SOCKET_LEASE * u32::from(is_capped_socket);
        self.state.limiter.apply(unit, settings);
        (self.limit, self.decision) = self.state.limiter.decision();
        self.enforce(budgets, true, now_ns);
    }

    /// Takes a request that ended before the tick at `now_ns`.
    pub fn finished(&mut self, sample: records::Sample, budgets: &Budgets, now_ns: u64) {
        if sample.finished_ns < self.since_ns {
            return;
        }
        let is_late = sample.has(records::Sample::LATE);
        if (self.state.logins).take(sample.has(records::Sample::OPENING)) {
            let logins = u64::from(!is_late) << budgets.pools[self.id].sample_shift.load();
            return self.classes.count_login(sample.class, logins);
        }
        self.first_byte.add(sample.first_byte_ns);
        self.last_byte.add(sample.last_byte_ns);
        let latency = Duration::from_nanos(sample.latency_ns);
        self.state.work.add_latency(latency);
        let mut ended = Sample::new(sample.class.into(), latency, sample.in_flight.into());
        ended.outcome = match sample.outcome {
            outcome::FAILED => Outcome::Failed,
            outcome::ABANDONED => Outcome::Abandoned,
            _ => Outcome::Answered,
        };
        ended.outlived_lease = sample.has(records::Sample::OUTLIVED_LEASE);
        ended.ago = Duration::from_nanos(now_ns.saturating_sub(sample.finished_ns));
        ended.unread = sample.unread_ns().map(Duration::from_nanos);
        ended.is_late = is_late;
        self.window.samples.push(ended);
    }

    pub fn still_waiting(&mut self, request: Pending) {
        if request.is_unread {
            self.inside_tls.longest_unread = self.inside_tls.longest_unread.max(request.age);
        }
        self.window.pending.push(request);
    }

    pub fn called_inside_tls(&mut self, calls: Calls) {
        self.inside_tls.calls = self.inside_tls.calls.plus(calls, 1.0);
    }

    pub fn computed(&mut self, cpu: Option<Cpu>) {
        self.window.cpu = cpu;
    }

    pub fn measured(&mut self, latency: Duration) {
        self.latencies.push(latency);
    }

    /// Reads the budget, decides and writes it.
    pub fn steer(&mut self, budgets: &Budgets, is_degraded: bool, now_ns: u64) -> Vec<Signal> {
        let elapsed = Duration::from_nanos(now_ns - mem::replace(&mut self.counted_ns, now_ns));
        let earlier = mem::replace(
            &mut self.counts,
            PoolCounters::read(&budgets.pools[self.id]),
        );
        let new = self.counts.since(&earlier);

        let has_news = new.admitted + new.refused + new.completed > 0;

        let offered = self.decide_limit(&new, has_news, budgets, elapsed);
        self.state.traffic.update(&new, offered, elapsed);
        self.follow_pileup(&budgets.pools[self.id], elapsed);
        let (load, soft_limit) = (self.load(), self.soft_limit());
        let times_limit = self
            .limit
            .map_or(0.0, |it| in_flight(&budgets.pools[self.id]) as f64 / it);
        // The last of a backlog takes a slow server a while too.
        let is_shut = self
            .capacity()
            .is_some_and(|it| self.state.demand.admitted_per_second() < SHUT_SHARE * it);
        let is_draining = new.admitted == 0 && times_limit >= if is_shut { 1.0 } else { 2.0 };
        let draining_capacity = self.capacity().filter(|_| is_draining);
        let state = &mut self.state;
        let signals =
            (state.signals).update(load, soft_limit, new.refused > 0, is_degraded, elapsed);
        state.demand.update(&new.ranks, elapsed);
        let is_shedding = state.signals.shedding();
        match draining_capacity {
            Some(capacity) => state.fair_rate.wait_for_drain(capacity),
            None => (state.fair_rate).update(&new.ranks, &state.demand, is_shedding, elapsed),
        }
        state.visits.update(&new.visits, elapsed);
        let took = Duration::from_nanos(new.took_ns);
        (state.work).update(
            took,
            new.took_work_milli as f64 / 1000.0,
            is_shedding,
            elapsed,
        );

        self.enforce(
            budgets,
            has_news || in_flight(&budgets.pools[self.id]) > 0,
            now_ns,
        );
        signals
    }

    /// Demand over capacity. It counts what a level has switched off, or the relief that a level
    /// brings would end it.
    pub fn load(&self) -> f64 {
        let switched_off = self.state.traffic.switched_off_cost;
        self.decision.load
            + self
                .capacity()
                .map_or(0.0, |capacity| switched_off / capacity)
    }

    /// The same, unless the capacity is a mere estimate: nothing may be refused on the strength of one.
    pub fn measured_load(&self) -> f64 {
        match self.decision.confidence {
            Confidence::Measured => self.load(),
            _ => 0.0,
        }
    }

    /// Requests a second.
    pub fn request_capacity(&self) -> f64 {
        self.decision.capacity_per_second.unwrap_or(0.0)
    }

    /// Once a round.
    pub fn refresh_report(&mut self, budgets: &Budgets) {
        // A class's rate fades for longer than the pool's.
        let is_fading = self.classes.report().iter().any(|it| it.per_second > 0.0);
        if let Some(controller) = self.state.limiter.controller()
            && (self.is_active() || is_fading)
        {
            self.classes.refresh_report(budgets, controller);
        }
    }

    pub fn is_outbound(&self) -> bool {
        self.is_outbound
    }

    pub fn is_paused(&self) -> bool {
        self.decision.pause.is_some()
    }

    pub fn is_shedding(&self) -> bool {
        self.state.signals.shedding()
    }

    /// Whether it steers by latency that comes from a probe or the application.
    pub fn needs_measurements(&self) -> bool {
        self.state.limiter.unit() == Unit::PerSecond && self.fixed_limit().is_none()
    }

    /// Whether it has seen traffic within the last several seconds.
    pub fn is_active(&self) -> bool {
        self.state.traffic.is_recent()
    }

    pub fn state(&self) -> &PoolState {
        &self.state
    }

    /// Returns the requests that were on offer.
    fn decide_limit(
        &mut self,
        new: &PoolCounters,
        has_news: bool,
        budgets: &Budgets,
        elapsed: Duration,
    ) -> u64 {
        let budget = &budgets.pools[self.id];
        self.state.clock += elapsed;
        // A dry run admits what it refuses, and counts it twice.
        let admitted = new
            .admitted
            .saturating_sub(new.refused * u64::from(self.is_dry_run));
        let mut window = mem::take(&mut self.window);
        (window.now, window.refused) = (self.state.clock, new.refused);
        if new.refused > 0 {
            window.refused_surplus =
                (new.refused as f64 * (self.state.demand.weight_of_refused() - 1.0)) as u64;
        }
        window.in_flight = in_flight(budget) as u32;
        window.retry_after = (new.retry_afters > 0)
            .then(|| retry_after::read(budget))
            .flatten();
        window.classes = match &mut self.state.limiter {
            Limiter::InFlight(_) if !has_news => Vec::new(),
            Limiter::InFlight(controller) => (self.classes).read(
                budgets,
                (controller, &mut self.state.class_keys),
                self.is_dry_run,
            ),
            Limiter::PerSecond(_) => vec![ClassCounts::new(0, [admitted, new.refused, 0])],
        };
        // Each CPU reports in its own order, and a response's end may be known only later.
        window.samples.sort_by_key(|it| Reverse(it.ago));
        self.state.limiter.update(&window, &self.latencies);
        (self.limit, self.decision) = self.state.limiter.decision();
        self.latencies.clear();
        let patience = self.patience();
        if let Some(sampling) = &mut self.sampling {
            let answered = new.completed as f64 / elapsed.max(TICK).as_secs_f64();
            sampling.update(&window, answered, patience);
        }
        admitted + new.refused
    }

    fn follow_pileup(&mut self, budget: &Budget, elapsed: Duration) {
        let is_held =
            self.is_shedding() && self.limit.is_some_and(|it| (in_flight(budget) as f64) < it);
        let patience = self.patience();
        (self.pileup).update(mem::take(&mut self.inside_tls), is_held, patience, elapsed);
    }

    fn patience(&self) -> Duration {
        (self.config.latency_target.or(self.config.patience)).unwrap_or(Settings::DEFAULT_PATIENCE)
    }

    /// In cost per second.
    fn capacity(&self) -> Option<f64> {
        let requests = self.decision.capacity_per_second.filter(|&it| it > 0.0)?;
        Some(requests * self.mean_cost())
    }

    /// Of the routes. Measured work averages 1.
    fn mean_cost(&self) -> f64 {
        if self.weighs_work {
            1.0
        } else {
            self.state.traffic.mean_cost()
        }
    }

    fn fixed_limit(&self) -> Option<u32> {
        limiter::fixed_limit(&self.config)
    }

    fn soft_limit(&self) -> f64 {
        self.config.soft_limit.unwrap_or(DEFAULT_SOFT_LIMIT)
    }
}

fn in_flight(budget: &Budget) -> u64 {
    (budget.in_flight.load() as i64).max(0) as u64
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn milliseconds(duration: Duration) -> f64 {
    rounded(duration.as_secs_f64() * 1000.0)
}

/// Rates fade for ever once traffic stops; this lets them read 0.
fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
