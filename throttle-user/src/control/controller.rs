//! The controller of requests in flight.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Decision, Outcome, Reference, Settings, Window,
    auto::{Auto, Tick},
    backoff::Backoff,
    baseline::Baseline,
    gauge::Gauge,
    recent::Recent,
    tally::Tally,
};

/// Finds how many requests a server should have in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Controller {
    settings: Settings,
    gauge: Gauge,
    recent: Recent,
    baseline: Baseline,
    rule: Rule,
    backoff: Backoff,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Rule {
    Fixed(u32),
    Auto(Box<Auto>),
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
            recent: Recent::default(),
            baseline: Baseline::default(),
            rule: Rule::new(&settings),
            backoff: Backoff::default(),
        }
    }

    /// Changes the settings. The limit found is kept, unless `algorithm` or `fixed_limit` changes.
    pub fn configure(&mut self, settings: Settings) {
        let old = std::mem::replace(&mut self.settings, settings);
        if (old.algorithm, old.fixed_limit) != (settings.algorithm, settings.fixed_limit) {
            self.rule = Rule::new(&settings);
        }
        if !settings.outbound {
            self.backoff = Backoff::default();
        }
    }

    /// Takes one window and decides.
    pub fn update(&mut self, window: &Window<'_>) -> Decision {
        let elapsed = self.gauge.count(
            window.now,
            window.admitted,
            window.refused,
            window.completed,
        );
        let elapsed_s = elapsed.as_secs_f64();
        let timings = self
            .recent
            .take(window.samples, elapsed_s, self.baseline.tally());
        if !matches!(&self.rule, Rule::Auto(auto) if auto.limit(&self.settings).is_some()) {
            self.baseline
                .learn(&timings, elapsed_s, self.recent.tally());
        }
        match &mut self.rule {
            Rule::Fixed(_) => {}
            Rule::Auto(auto) => {
                let tick = Tick {
                    window,
                    elapsed_s,
                    timings: &timings,
                    recent: self.recent.tally(),
                    throughput: self.gauge.throughput(),
                    settings: &self.settings,
                };
                auto.update(&tick, &mut self.baseline);
            }
            Rule::Reference(reference) => {
                for sample in window.samples {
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

    /// The latest decision.
    pub fn decision(&self) -> Decision {
        let limit = self.limit();
        let (baseline, recent) = (self.baseline.tally(), self.recent.tally());
        let capacity = match &self.rule {
            Rule::Auto(auto) if limit == auto.limit(&self.settings) => auto.capacity(),
            _ if recent.is_empty() => None,
            _ => limit.map(|limit| f64::from(limit.max(1)) / recent.mean_s()),
        };
        let mean = |tally: &Tally| (!tally.is_empty()).then(|| duration(tally.mean_s()));
        Decision {
            limit,
            lease: duration(self.recent.lease_s(baseline)),
            short_lease: duration(Recent::short_lease_s(baseline)),
            shedding: limit.is_some() && self.gauge.refused_lately(),
            pause: self.backoff.pause(),
            baseline: mean(baseline),
            latency: mean(recent),
            capacity_per_second: capacity,
            demand_per_second: self.gauge.demand(),
            load: self.gauge.load(capacity),
        }
    }

    fn limit(&self) -> Option<u32> {
        if self.backoff.pause().is_some() {
            return Some(0);
        }
        let found = match &self.rule {
            Rule::Fixed(limit) => return Some(*limit),
            Rule::Auto(auto) => auto.limit(&self.settings),
            Rule::Reference(reference) => Some(reference.limit()),
        };
        [found, self.backoff.limit(), self.settings.max_limit]
            .into_iter()
            .flatten()
            .min()
            .map(|limit| self.settings.bound(f64::from(limit)).max(1.0) as u32)
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
