//! The controller of requests in flight: observe, estimate, decide.

use serde::{Deserialize, Serialize};

use crate::{
    ClassDecision, Confidence, Decision, Outcome, Reason, Reference, Settings, Times, Window,
    backoff::Backoff,
    estimate::{Estimator, Phase},
    gauge::Gauge,
    limit::Limit,
    observe::{Class, LEASE_LAG_S, LONGEST_LEASE_S, Traffic},
    snapshot::Snapshot,
    stats::{Moments, SLOW, TINY, duration},
};

/// A request that is still arriving keeps its slot for two baselines, and at least as long as a
/// segment takes across a network.
const MIN_SHORT_LEASE_S: f64 = 0.02;

/// Finds how many requests a server should have in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Snapshot", try_from = "Snapshot")]
pub struct Controller {
    pub(crate) settings: Settings,
    pub(crate) gauge: Gauge,
    pub(crate) traffic: Traffic,
    pub(crate) estimator: Estimator,
    pub(crate) rule: Rule,
    pub(crate) backoff: Backoff,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Rule {
    Fixed(u32),
    Auto(Box<Limit>),
    Reference(Reference),
}

impl Rule {
    fn new(settings: &Settings) -> Self {
        match (settings.fixed_limit, Reference::new(settings.algorithm)) {
            (Some(limit), _) => Self::Fixed(limit.max(1)),
            (None, Some(reference)) => Self::Reference(reference),
            (None, None) => Self::Auto(Box::default()),
        }
    }
}

impl Controller {
    /// A controller that knows nothing of the server yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            gauge: Gauge::default(),
            traffic: Traffic::default(),
            estimator: Estimator::default(),
            rule: Rule::new(&settings),
            backoff: Backoff::default(),
        }
    }

    /// Changes the settings. The limit found is kept, unless `algorithm` or `fixed_limit` changes.
    pub fn configure(&mut self, settings: Settings) {
        let old = std::mem::replace(&mut self.settings, settings);
        if (old.algorithm, old.fixed_limit) != (settings.algorithm, settings.fixed_limit) {
            self.rule = Rule::new(&settings);
            self.traffic.treat_alike();
        }
        if !settings.outbound {
            self.backoff = Backoff::default();
        }
    }

    /// Takes one window and decides.
    pub fn update(&mut self, window: &Window) -> Decision {
        let elapsed = (self.gauge).count(window.now, window.admitted(), window.refused);
        let (traffic, estimator) = (&mut self.traffic, &mut self.estimator);
        let seen = traffic.observe(window, elapsed.as_secs_f64(), &estimator.baselines);
        match &mut self.rule {
            Rule::Auto(limit) => {
                estimator.update(&seen, traffic, limit.phase(), &self.settings);
                limit.update(&seen, traffic, &estimator.estimate, &self.settings);
                let has_queue = limit.phase() != Phase::Open || estimator.estimate.wait_s > 0.0;
                traffic.treat(&estimator.baselines, estimator.estimate.workers, has_queue);
            }
            Rule::Fixed(_) => estimator.watch_only(&seen, traffic),
            Rule::Reference(reference) => {
                estimator.watch_only(&seen, traffic);
                for sample in window.timely() {
                    let dropped = sample.outcome == Outcome::Abandoned
                        || self.settings.outbound && sample.outcome == Outcome::Failed;
                    reference.observe(sample.latency, sample.in_flight, dropped);
                }
            }
        }
        if self.settings.outbound {
            self.backoff.update(window, elapsed);
        }
        self.decision()
    }

    /// Drops what is known of a class, whose number is about to stand for other work.
    pub fn forget_class(&mut self, class: u32) {
        self.traffic.classes.remove(&class);
        self.estimator.baselines.forget(class);
    }

    /// The latest decision.
    pub fn decision(&self) -> Decision {
        let (traffic, estimate) = (&self.traffic, &self.estimator.estimate);
        let (limit, reason) = self.limit();
        let found = self.auto().and_then(|it| it.get(estimate, &self.settings));
        let latency_s = traffic.mean(|it| it.latency.get());
        let (capacity, confidence) = self.capacity(limit.filter(|_| limit != found), latency_s);
        let short_lease_s =
            (estimate.cost_s).map_or(LEASE_LAG_S, |it| (SLOW * it).max(MIN_SHORT_LEASE_S));
        let lease_s = self.lease_s(latency_s);
        // A configured ceiling holds for cheap classes too.
        let may_spare = found.is_some_and(|it| self.settings.max_limit.is_none_or(|max| it < max));
        let unread_s = traffic.mean(|it| it.unread.get());
        Decision {
            limit,
            reason,
            unattended_limit: match self.auto() {
                Some(auto) if limit == found => {
                    (auto.unattended(estimate, &self.settings)).or(self.settings.max_limit)
                }
                _ => limit.filter(|it| *it > 0),
            },
            lease: duration(lease_s),
            short_lease: duration(short_lease_s),
            abandoned_lease: duration(match self.auto() {
                Some(_) if traffic.answers_late() => lease_s.max(LONGEST_LEASE_S),
                _ => short_lease_s,
            }),
            spared_per_second: f64::from(may_spare)
                * traffic.spared_per_second(&self.estimator.baselines, estimate.workers),
            shedding: limit.is_some() && self.gauge.refused_lately(),
            is_unrelieved: self.auto().is_some_and(Limit::is_unrelieved),
            pause: self.backoff.pause(),
            baseline: estimate.cost_s.map(duration),
            latency: latency_s.map(duration),
            times: times(latency_s, unread_s, self.estimator.cpu_s(None)),
            signal: estimate.signal,
            workers: estimate.workers.map(|it| it.round().max(1.0) as u32),
            capacity_per_second: capacity,
            confidence,
            demand_per_second: self.gauge.demand(),
            load: capacity.map_or(0.0, |it| traffic.demand.mean() / it),
            share_of_peak: Some(self.estimator.share_of_peak()),
        }
    }

    /// The latest decision for one class.
    pub fn class(&self, id: u32) -> ClassDecision {
        let unknown = Class::default();
        let class = self.traffic.classes.get(&id).unwrap_or(&unknown);
        let baseline = self.estimator.baselines.own(id);
        let costs_s = baseline
            .map(Moments::mean_s)
            .zip(self.estimator.estimate.cost_s);
        let cpu_s =
            (class.inside.get()).and_then(|it| self.estimator.cpu_s(Some((id, it.mean_s()))));
        ClassDecision {
            treatment: class.treatment,
            lease: (self
                .auto()
                .and_then(|_| self.traffic.lease_s(class, baseline)))
            .map(duration),
            work: costs_s.map_or(1.0, |(own_s, mean_s)| own_s / mean_s),
            per_second: class.offered.mean(),
            baseline: baseline.map(|it| duration(it.mean_s())),
            latency: class.latency.get().map(duration),
            times: times(class.latency.get(), class.unread.get(), cpu_s),
        }
    }

    fn auto(&self) -> Option<&Limit> {
        match &self.rule {
            Rule::Auto(limit) => Some(limit),
            _ => None,
        }
    }

    fn limit(&self) -> (Option<u32>, Reason) {
        let (estimate, algorithm) = (&self.estimator.estimate, self.settings.algorithm);
        if let Some(pause) = self.backoff.pause() {
            let left_s = pause.as_secs_f64();
            return (Some(0), Reason::Paused { left_s });
        }
        let bound = |limit: u32| self.settings.bound(limit.into()).max(1.0) as u32;
        let (found, reason) = match &self.rule {
            &Rule::Fixed(limit) => return (Some(limit), Reason::Fixed { limit }),
            Rule::Auto(auto) => {
                let found = auto.get(estimate, &self.settings).map(bound);
                let demand = self.traffic.demand.mean();
                (
                    found,
                    auto.reason(estimate, demand, found.unwrap_or_default()),
                )
            }
            Rule::Reference(reference) => {
                let limit = bound(reference.limit());
                (Some(limit), Reason::Reference { algorithm, limit })
            }
        };
        match (
            self.backoff.limit().map(bound),
            self.settings.max_limit.map(bound),
        ) {
            (Some(limit), _) if found.is_none_or(|it| limit < it) => {
                (Some(limit), Reason::BackingOff { limit })
            }
            (_, Some(limit)) if found.is_none() => (Some(limit), Reason::Capped { limit }),
            _ => (found, reason),
        }
    }

    /// A limit that `auto` did not find is itself the capacity, unless the workers are fewer. Until a
    /// mere ceiling refuses, it says nothing.
    fn capacity(&self, imposed: Option<u32>, latency_s: Option<f64>) -> (Option<f64>, Confidence) {
        let estimate = &self.estimator.estimate;
        let binds = self.auto().is_none() || self.gauge.refused_lately();
        let (capacity, confidence) = match imposed.zip(latency_s).filter(|_| binds) {
            Some((limit, latency_s)) => {
                let by_limit = f64::from(limit.max(1)) / latency_s.max(TINY);
                // Workers that were counted behind a queue may be too few for what it answers.
                let served = self.traffic.work().map(|it| it.1.served.mean()).sum();
                let by_workers = estimate.capacity.map_or(f64::MAX, |it| it.max(served));
                (Some(by_limit.min(by_workers)), Confidence::Measured)
            }
            None => (estimate.capacity, estimate.confidence),
        };
        (capacity.filter(|it| *it > 0.0))
            .map_or((None, Confidence::Unknown), |it| (Some(it), confidence))
    }

    /// The other rules know no classes, so one lease must do for all.
    fn lease_s(&self, latency_s: Option<f64>) -> f64 {
        let lease_s = match self.auto() {
            Some(_) => self.traffic.first_lease_s(),
            None => latency_s.and(self.traffic.common_lease_s()),
        };
        lease_s.unwrap_or(LONGEST_LEASE_S)
    }
}

fn times(latency_s: Option<f64>, unread_s: Option<f64>, cpu_s: Option<f64>) -> Times {
    Times {
        queue: unread_s.map(duration),
        work: latency_s
            .zip(unread_s)
            .map(|(all_s, unread_s)| duration(all_s - unread_s)),
        cpu: cpu_s.map(duration),
    }
}
