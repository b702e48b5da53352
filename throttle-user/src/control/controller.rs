//! The controller of requests in flight.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    ClassDecision, Confidence, Decision, Detail, Insight, Outcome, Reference, Settings, Treatment,
    Window,
    auto::{Auto, Tick},
    backoff::Backoff,
    baseline::{Baseline, FLAT, UNEVEN},
    gauge::{Gauge, Rate},
    replay::{BLOCK, Model, Replay},
    stats::{LatencyStats, Moments},
    traffic::{Flow, Traffic},
};

/// Demand is averaged over this many requests: few to act on a surge, and more for a figure that
/// starts servers, which is then good to 9%.
const QUICK_REQUESTS: f64 = 20.0;
const STEADY_REQUESTS: f64 = 60.0;
/// A count of the workers that makes the known work this much quicker is off by a factor of two.
const IMPLAUSIBLY_QUICKER: f64 = 0.5;
/// A full server's throughput does not stay this many times below its capacity by chance.
const OVERRATED: f64 = 1.5;

/// Finds how many requests a server should have in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Controller {
    settings: Settings,
    gauge: Gauge,
    #[serde(rename = "recent")]
    traffic: Traffic,
    baseline: Baseline,
    #[serde(default)]
    replay: Replay,
    #[serde(default)]
    rates: Rates,
    rule: Rule,
    backoff: Backoff,
}

/// Of the classes that stand in the server's queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Rates {
    demand: Rate,
    steady_demand: Rate,
    throughput: Rate,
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
            traffic: Traffic::default(),
            baseline: Baseline::default(),
            replay: Replay::default(),
            rates: Rates::default(),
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
    pub fn update(&mut self, window: &Window<'_>) -> Decision {
        self.step(window, None)
    }

    /// Like [`Self::update`], for a caller that also enforces [`Self::class`] and [`Self::insight`].
    /// The window's `samples` are not read.
    pub fn update_detailed(&mut self, window: &Window<'_>, detail: &Detail<'_>) -> Decision {
        let on_time = detail.endings.iter().filter(|ending| !ending.is_late);
        let samples: Vec<_> = on_time.map(|ending| ending.sample).collect();
        let samples = &samples;
        self.step(&Window { samples, ..*window }, Some(detail))
    }

    /// Drops what is known of a class, whose number is about to stand for other work.
    pub fn forget_class(&mut self, class: u32) {
        self.traffic.forget(class);
        self.baseline.forget(class);
    }

    /// The latest decision.
    pub fn decision(&self) -> Decision {
        let (limit, recent) = (self.limit(), self.traffic.recent());
        let capacity = self.capacity().map(|(per_second, _)| per_second);
        Decision {
            limit,
            lease: duration(self.traffic.lease_s(&self.baseline)),
            short_lease: duration(self.traffic.short_lease_s(&self.baseline)),
            shedding: limit.is_some() && self.gauge.refused_lately(),
            pause: self.backoff.pause(),
            baseline: (!self.baseline.is_empty())
                .then(|| duration(self.baseline.unloaded(recent).all.mean_s())),
            latency: mean(&recent.all),
            capacity_per_second: capacity,
            demand_per_second: self.gauge.demand(),
            load: capacity.map_or(0.0, |it| self.demand() / it),
        }
    }

    /// The latest decision for one class.
    pub fn class(&self, class: u32) -> ClassDecision {
        let (known, baseline) = (self.traffic.class(class), self.baseline.class(class));
        let is_waiting = known.is_some_and(|it| it.treatment == Treatment::Waits);
        let lease_s = (self.traffic.silent_lease_s(class, &self.baseline))
            .filter(|_| is_waiting || self.limit().is_some())
            .or_else(|| known?.lease_s(baseline));
        let costs_s = baseline
            .map(Moments::mean_s)
            .zip(self.traffic.mean_cost_s());
        ClassDecision {
            treatment: known.map(|it| it.treatment).unwrap_or_default(),
            lease: self.auto().and(lease_s).map(duration),
            work: costs_s.map_or(1.0, |(own_s, mean_s)| own_s / mean_s),
            per_second: known.map_or(0.0, |it| it.rate),
            baseline: baseline.and_then(mean),
            latency: known.and_then(|it| mean(&it.recent)),
        }
    }

    /// The rest of the latest decision.
    pub fn insight(&self) -> Insight {
        let capacity = self.capacity();
        let is_late = self.traffic.answers_late() && self.auto().is_some();
        // A configured ceiling holds for cheap classes too.
        let found = self.auto().and_then(|auto| auto.limit(&self.settings));
        let may_spare = found.is_some_and(|it| self.settings.max_limit.is_none_or(|max| it < max));
        let spared = self
            .traffic
            .spared_per_second(&self.baseline, self.workers());
        Insight {
            workers: self.workers().map(|it| it.round().max(1.0) as u32),
            utilisation: capacity.map(|(it, _)| (self.demand() / it).min(1.0)),
            confidence: capacity.map_or(Confidence::Unknown, |(_, it)| it),
            spared_per_second: if may_spare { spared } else { 0.0 },
            abandoned_lease: duration(if is_late {
                self.traffic.lease_s(&self.baseline)
            } else {
                self.traffic.short_lease_s(&self.baseline)
            }),
            is_unrelieved: self.auto().is_some_and(Auto::is_unrelieved),
        }
    }

    fn step(&mut self, window: &Window<'_>, detail: Option<&Detail<'_>>) -> Decision {
        let elapsed = (self.gauge).count(window.now, window.admitted, window.refused);
        let elapsed_s = elapsed.as_secs_f64();
        self.baseline.upgrade();
        let flow = (self.traffic).take(window, detail, elapsed_s, &mut self.baseline);
        self.learn(&flow, elapsed_s);

        let (model, estimate) = (self.replay.belief(), self.estimate());
        match &mut self.rule {
            Rule::Fixed(_) => self.traffic.treat_alike(),
            Rule::Auto(auto) => {
                let tick = Tick {
                    flow: &flow,
                    elapsed_s,
                    in_flight: f64::from(window.in_flight),
                    waiting: window.waiting,
                    is_detailed: detail.is_some(),
                    demand: self.rates.demand.per_second(),
                    throughput: self.rates.throughput.per_second(),
                    model,
                    estimate,
                    settings: &self.settings,
                };
                auto.update(&tick, &mut self.traffic, &mut self.baseline);
                if detail.is_some() {
                    let workers = self.workers();
                    self.traffic.treat(&mut self.baseline, workers);
                }
            }
            Rule::Reference(reference) => {
                self.traffic.treat_alike();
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

    fn learn(&mut self, flow: &Flow, elapsed_s: f64) {
        let capacity = self.capacity().map_or(0.0, |(it, _)| it);
        let (rates, offered) = (&mut self.rates, flow.counts.admitted + flow.counts.refused);
        (rates.demand).add(offered, elapsed_s, QUICK_REQUESTS, capacity);
        (rates.steady_demand).add(offered, elapsed_s, STEADY_REQUESTS, capacity);
        (rates.throughput).add(flow.answered, elapsed_s, STEADY_REQUESTS, capacity);

        let earlier = self.replay.belief();
        self.replay.update(&flow.departures, !flow.has_gaps);
        let limit = self.auto().and_then(|it| it.limit(&self.settings));
        if limit.is_some() && self.is_blindly_overrated(flow) {
            // With its old lead, the count would be back after the first quiet spell.
            self.replay = Replay::default();
        } else if self.replay.belief() != earlier {
            self.follow_recount(limit);
        } else if earlier.is_some() {
            (self.baseline).learn_costs(&self.replay.costs(flow.departures.len()));
        } else if limit.is_none() {
            (self.baseline).learn(&flow.timings, elapsed_s, self.traffic.recent());
        }
    }

    /// While every client gives up, no departure can correct a count that promises too much.
    fn is_blindly_overrated(&self, flow: &Flow) -> bool {
        let most = OVERRATED * self.rates.throughput.per_second();
        flow.abandoned > 0.0
            && flow.departures.is_empty()
            && self.estimate().is_some_and(|it| it > most)
    }

    /// The count of the workers has changed, and the costs with it.
    fn follow_recount(&mut self, limit: Option<u32>) {
        let costs = LatencyStats::from_iter(&self.replay.costs(2 * BLOCK));
        let is_unseen = |model: Model| {
            matches!(model, Model::Shared(_))
                || limit.is_some_and(|it| model.workers() >= it as usize)
        };
        let change = self.baseline.slowdown(&costs);
        match self.replay.belief() {
            // Under a crowd, more cores and slower work cannot be told from fewer and quicker. Neither
            // can more workers than the limit lets be busy.
            Some(model) if change > FLAT && is_unseen(model) => self.replay.disbelieve(),
            // Nor can one worker with quick work be told from many whose answers come in a row.
            Some(_) if change < IMPLAUSIBLY_QUICKER && self.baseline.is_trusted() => {
                self.replay.disbelieve();
            }
            None if limit.is_none() || costs.spread() > UNEVEN => {}
            _ => self.baseline.restart_from(&costs),
        }
    }

    fn auto(&self) -> Option<&Auto> {
        match &self.rule {
            Rule::Auto(auto) => Some(auto),
            _ => None,
        }
    }

    fn demand(&self) -> f64 {
        self.rates.steady_demand.per_second()
    }

    fn workers(&self) -> Option<f64> {
        let counted = self.replay.belief().map(|model| model.workers() as f64);
        counted.or_else(|| Some(self.auto()?.capacity()? * self.traffic.mean_cost_s()?))
    }

    /// The capacity that the replay's count of the workers implies.
    fn estimate(&self) -> Option<f64> {
        Some(self.replay.belief()?.workers() as f64 / self.traffic.mean_cost_s()?)
    }

    fn capacity(&self) -> Option<(f64, Confidence)> {
        let latency = Some(&self.traffic.recent().all).filter(|it| !it.is_empty());
        // Slots that are not all in use would not make the workers any quicker.
        let of_workers = self.estimate().unwrap_or(f64::INFINITY);
        let by_limit = (self.limit().zip(latency))
            .map(|(limit, it)| f64::from(limit.max(1)) / it.mean_s())
            .map(|it| (it.min(of_workers), Confidence::Measured));
        let Some(auto) = self.auto() else {
            return by_limit;
        };
        let found = auto.limit(&self.settings);
        let measured = auto.capacity().map(|it| (it, Confidence::Measured));
        let estimated = self.estimate().map(|it| match measured {
            Some((known, _)) if (it / known).ln().abs() < FLAT.ln() => (it, Confidence::Measured),
            _ if auto.overloaded_model() == self.replay.belief() => (it, Confidence::Measured),
            _ if self.replay.is_sure() => (it, Confidence::High),
            _ => (it, Confidence::Low),
        });
        let capacity = if self.limit() != found && self.gauge.refused_lately() {
            // `max_limit` or a backoff is what refuses. Until it does, it says nothing of capacity.
            by_limit
        } else if found.is_some() {
            measured
        } else {
            estimated.or(measured)
        };
        capacity.filter(|(per_second, _)| *per_second > 0.0)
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

fn mean(moments: &Moments) -> Option<Duration> {
    (!moments.is_empty()).then(|| duration(moments.mean_s()))
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
