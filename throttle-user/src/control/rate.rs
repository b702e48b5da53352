//! Steers a rate, for services whose requests cannot be told apart.
//!
//! Latency comes from a probe or from the application. A queue grows at the rate by which
//! arrivals exceed capacity, so the slope of latency tells how far off the rate is, and its
//! height how much there is to drain.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Settings, gauge::Gauge};

/// What happened since the previous window, which should be about 50 ms ago.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateWindow<'a> {
    /// The end of the window, on any monotonic clock.
    pub now: Duration,
    /// Connections or packets that arrived.
    pub offered: u64,
    /// Those of them that were let in.
    pub admitted: u64,
    /// Latencies probed or reported in the window, often none. A probe that timed out counts
    /// with its timeout.
    pub latencies: &'a [Duration],
}

/// What to enforce until the next window, and the figures behind it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RateDecision {
    /// Admit this many a second. `None` admits all.
    pub per_second: Option<f64>,
    /// Whether the rate turned something away within the last second, and still stands.
    pub shedding: bool,
    /// Latency with no queue, once it is known.
    pub baseline: Option<Duration>,
    /// Recent latency.
    pub latency: Option<Duration>,
    /// Connections or packets a second that can be served, known while a rate stands.
    pub capacity_per_second: Option<f64>,
    /// Connections or packets a second on offer.
    pub demand_per_second: f64,
    /// Demand over capacity: above 1 is overload. Zero while the capacity is unknown.
    pub load: f64,
}

/// A round is long enough to count a rate, and short enough for five corrections a second.
const ROUND: Duration = Duration::from_millis(200);
/// With no latency for this long the probe or the reporter is gone, and the rate lapses.
const SILENCE: Duration = Duration::from_secs(10);
/// Less delay than this is scheduling noise, whatever the baseline.
const NOISE_S: f64 = 0.01;
/// One slow round is a stall, and two can be the same stall.
const SLOW_ROUNDS_TO_ENGAGE: u32 = 3;
/// Rounds with nothing turned away before letting go: about a second.
const IDLE_ROUNDS_TO_RELEASE: u32 = 4;
/// The baseline is the mean of about this many calm rounds.
const BASELINE_ROUNDS: f64 = 20.0;
/// A queue is drained over this many rounds; faster overshoots, since latency is seen late.
const DRAIN_ROUNDS: f64 = 4.0;
/// The first step up when there is no queue. It doubles with each round that finds none.
const FIRST_GROWTH: f64 = 0.005;
/// Some traffic must pass, or an application that reports its latency has none to report.
const MIN_PER_SECOND: f64 = 1.0;

/// Finds the rate of new connections or packets that a service can take.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RateController {
    settings: Settings,
    gauge: Gauge,
    round: Round,
    previous_latency_s: Option<f64>,
    baseline_s: Option<f64>,
    calm_rounds: f64,
    slow_rounds: u32,
    limiting: Option<Limiting>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Round {
    span: Duration,
    offered: f64,
    admitted: f64,
    latencies: f64,
    latency_sum_s: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Limiting {
    per_second: f64,
    capacity: f64,
    growth: f64,
    idle_rounds: u32,
    /// The rate and latency at which the present run of cuts began.
    before_cuts: Option<(f64, f64)>,
}

/// The figures of a finished round.
struct Reading {
    span_s: f64,
    admitted_per_second: f64,
    refusing: bool,
    latency_s: f64,
    /// Seconds of latency gained per second.
    slope: f64,
}

impl RateController {
    /// A controller that knows nothing yet, and so admits all.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Changes the settings and keeps what was learned.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Takes one window and decides.
    pub fn update(&mut self, window: &RateWindow<'_>) -> RateDecision {
        let refused = window.offered.saturating_sub(window.admitted);
        let elapsed = self
            .gauge
            .count(window.now, window.admitted, refused, window.admitted);
        self.round.span += elapsed;
        self.round.offered += window.offered as f64;
        self.round.admitted += window.admitted as f64;
        self.round.latencies += window.latencies.len() as f64;
        self.round.latency_sum_s += window
            .latencies
            .iter()
            .map(Duration::as_secs_f64)
            .sum::<f64>();

        if self.round.span >= ROUND && !window.latencies.is_empty() {
            let reading = self.finish_round();
            if self.limiting.is_some() {
                self.steer(&reading);
            } else {
                self.watch(&reading);
            }
        } else if self.round.span >= SILENCE {
            self.round = Round::default();
            self.limiting = None;
        }
        self.decision()
    }

    /// The latest decision.
    pub fn decision(&self) -> RateDecision {
        let found = self.limiting.as_ref();
        let fixed = self.settings.fixed_limit.map(f64::from);
        let per_second = fixed
            .or(found.map(|limiting| self.settings.bound(limiting.per_second)))
            .or(self.settings.max_limit.map(f64::from));
        let capacity = fixed
            .or(found.map(|limiting| self.settings.bound(limiting.capacity)))
            .or(per_second);
        let duration = |seconds| Duration::try_from_secs_f64(seconds).ok();
        RateDecision {
            per_second,
            shedding: per_second.is_some() && self.gauge.refused_lately(),
            baseline: self.baseline_s.and_then(duration),
            latency: self.previous_latency_s.and_then(duration),
            capacity_per_second: capacity,
            demand_per_second: self.gauge.demand(),
            load: self.gauge.load(capacity),
        }
    }

    fn finish_round(&mut self) -> Reading {
        let round = std::mem::take(&mut self.round);
        let span_s = round.span.as_secs_f64();
        let latency_s = round.latency_sum_s / round.latencies;
        let previous_s = self
            .previous_latency_s
            .replace(latency_s)
            .unwrap_or(latency_s);
        Reading {
            span_s,
            admitted_per_second: round.admitted / span_s,
            refusing: round.offered > round.admitted,
            latency_s,
            slope: (latency_s - previous_s) / span_s,
        }
    }

    /// The latency to hold under overload.
    fn target_s(&self, baseline_s: f64) -> f64 {
        match self.settings.latency_target {
            Some(target) => target.as_secs_f64(),
            None => baseline_s + (baseline_s / 2.0).max(NOISE_S / 2.0),
        }
    }

    fn watch(&mut self, reading: &Reading) {
        let baseline_s = *self.baseline_s.get_or_insert(reading.latency_s);
        let tolerated_s = match self.settings.latency_target {
            Some(target) => target.as_secs_f64(),
            None => 3.0 * baseline_s + NOISE_S,
        };
        if reading.latency_s <= tolerated_s {
            self.slow_rounds = 0;
            self.calm_rounds = (self.calm_rounds + 1.0).min(BASELINE_ROUNDS);
            self.baseline_s =
                Some(baseline_s + (reading.latency_s - baseline_s) / self.calm_rounds);
            return;
        }
        // A queue that is already draining needs no help.
        let draining = reading.slope * reading.span_s < -0.1 * reading.latency_s;
        self.slow_rounds = if draining { 0 } else { self.slow_rounds + 1 };
        if self.slow_rounds >= SLOW_ROUNDS_TO_ENGAGE && reading.admitted_per_second > 0.0 {
            self.slow_rounds = 0;
            self.limiting = Some(Limiting {
                per_second: reading.admitted_per_second,
                capacity: reading.admitted_per_second,
                growth: FIRST_GROWTH,
                idle_rounds: 0,
                before_cuts: None,
            });
            self.steer(reading);
        }
    }

    fn steer(&mut self, reading: &Reading) {
        let baseline_s = self.baseline_s.unwrap_or(reading.latency_s);
        let target_s = self.target_s(baseline_s);
        let Some(limiting) = &mut self.limiting else {
            return;
        };
        let queued = reading.latency_s > f64::midpoint(baseline_s, target_s).min(target_s);
        if queued {
            let served = reading.admitted_per_second / (1.0 + reading.slope).clamp(0.25, 4.0);
            limiting.capacity = f64::midpoint(limiting.capacity, served).min(served * 1.25);
            limiting.growth = FIRST_GROWTH;
        } else if reading.refusing {
            limiting.capacity *= 1.0 + limiting.growth;
            limiting.growth = (limiting.growth * 2.0).min(0.5);
        }
        let drain_s = DRAIN_ROUNDS * reading.span_s.max(target_s);
        let correction = ((target_s - reading.latency_s) / drain_s).clamp(-0.5, 0.1);
        limiting.capacity = limiting.capacity.max(MIN_PER_SECOND);
        limiting.per_second = (limiting.capacity * (1.0 + correction)).max(MIN_PER_SECOND);

        let slow = reading.latency_s > target_s;
        limiting.idle_rounds = if reading.refusing || slow {
            0
        } else {
            limiting.idle_rounds + 1
        };
        if limiting.idle_rounds >= IDLE_ROUNDS_TO_RELEASE {
            self.limiting = None;
        }
    }
}
