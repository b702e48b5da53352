//! Steers a rate, for services whose requests cannot be told apart.
//!
//! Latency comes from a probe or from the application. If the latest answer took 300 ms, then all
//! that was admitted up to 300 ms ago has been served, and the rest is in flight. That gives the
//! throughput and the backlog without seeing a single request end.

mod history;
mod steering;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::{
    history::History,
    steering::{Steering, Verdict},
};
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

/// Long enough to count a rate, and short enough for five corrections a second. The odd value
/// allows for an early tick.
const ROUND_S: f64 = 0.19;
/// With no latency for this long the probe or the reporter is gone, and the rate lapses.
const SILENCE_S: f64 = 10.0;
/// Latency is high at this many times the baseline, plus the noise of scheduling. A round may have
/// just two samples.
const SLOW: f64 = 2.5;
const NOISE_S: f64 = 0.01;
/// One slow round is a pause, and two can be the same pause, unless they last this long.
const SLOW_S_TO_ENGAGE: f64 = 0.55;
/// Two rises in a row are enough if demand has also grown this many times, which no pause causes,
/// and by more arrivals than chance brings a quiet service.
const LEAP: f64 = 2.0;
const LEAP_ARRIVALS: f64 = 16.0;
/// A queue that shrinks by this share in a round needs no help.
const DRAINING: f64 = 0.1;
/// The baseline is the mean of about this many calm rounds.
const CALM_ROUNDS: f64 = 20.0;
/// The latency to hold under overload, over the baseline.
const TARGET: f64 = 1.5;

/// Finds the rate of new connections or packets that a service can take.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RateController {
    settings: Settings,
    gauge: Gauge,
    history: History,
    round: Round,
    latency_s: Option<f64>,
    baseline_s: Option<f64>,
    calm_per_second: f64,
    slow_s: f64,
    /// As in the latest [`Reading`].
    #[serde(default)]
    lag_s: f64,
    steering: Option<Steering>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Round {
    span_s: f64,
    offered: f64,
    admitted: f64,
    latencies: f64,
    latency_sum_s: f64,
    /// How long ago each latency came, added up.
    #[serde(default)]
    age_sum_s: f64,
}

/// The figures of a finished round.
struct Reading {
    span_s: f64,
    offered_per_second: f64,
    admitted_per_second: f64,
    served_per_second: f64,
    in_flight: f64,
    latency_s: f64,
    /// How long ago that latency held. What was served since still counts as in flight.
    lag_s: f64,
    is_draining: bool,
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
        let elapsed_s = self
            .gauge
            .count(window.now, window.admitted, refused)
            .as_secs_f64();
        self.history.push(elapsed_s, window.admitted as f64);
        self.round.span_s += elapsed_s;
        self.round.offered += window.offered as f64;
        self.round.admitted += window.admitted as f64;
        self.round.age_sum_s +=
            elapsed_s * (self.round.latencies + window.latencies.len() as f64 / 2.0);
        self.round.latencies += window.latencies.len() as f64;
        self.round.latency_sum_s += window
            .latencies
            .iter()
            .map(Duration::as_secs_f64)
            .sum::<f64>();

        if !window.latencies.is_empty() {
            // The very first latencies may be the only ones from before an overload.
            let baseline_s = *self
                .baseline_s
                .get_or_insert(self.round.latency_sum_s / self.round.latencies);
            if self.round.span_s >= ROUND_S {
                let reading = self.finish_round();
                self.watch(&reading, baseline_s);
                self.steer(&reading, baseline_s);
                self.latency_s = Some(reading.latency_s);
            }
        } else if self.round.span_s >= SILENCE_S {
            self.round = Round::default();
            self.steering = None;
        }
        self.decision()
    }

    /// The latest decision.
    pub fn decision(&self) -> RateDecision {
        let found = self.steering.as_ref();
        let fixed = self.settings.fixed_limit.map(f64::from);
        let per_second = fixed
            .or(found.map(|steering| self.settings.bound(steering.per_second())))
            .or(self.settings.max_limit.map(f64::from));
        let capacity = fixed
            .or(found.map(|steering| self.settings.bound(steering.capacity())))
            .or(per_second);
        let duration = |seconds| Duration::try_from_secs_f64(seconds).ok();
        RateDecision {
            per_second,
            shedding: per_second.is_some() && self.gauge.refused_lately(),
            baseline: self.baseline_s.and_then(duration),
            latency: self.latency_s.and_then(duration),
            capacity_per_second: capacity,
            demand_per_second: self.gauge.demand(),
            load: self.gauge.load(capacity),
        }
    }

    fn finish_round(&mut self) -> Reading {
        let round = std::mem::take(&mut self.round);
        let latency_s = round.latency_sum_s / round.latencies;
        let lag_s = round.age_sum_s / round.latencies;
        let served = self.history.serve_until(latency_s + lag_s);
        let serving_s = round.span_s + std::mem::replace(&mut self.lag_s, lag_s) - lag_s;
        Reading {
            span_s: round.span_s,
            offered_per_second: round.offered / round.span_s,
            admitted_per_second: round.admitted / round.span_s,
            served_per_second: served / serving_s.max(round.span_s / 2.0),
            in_flight: self.history.in_flight(),
            latency_s,
            lag_s,
            is_draining: (self.latency_s)
                .is_some_and(|before_s| latency_s < (1.0 - DRAINING) * before_s),
        }
    }

    fn watch(&mut self, reading: &Reading, baseline_s: f64) {
        if self.steering.is_some() {
            return;
        }
        let target = self.settings.latency_target;
        if reading.latency_s <= target.map_or(SLOW * baseline_s + NOISE_S, |it| it.as_secs_f64()) {
            self.slow_s = 0.0;
            // Bounded, so that the baseline cannot keep up with a growing queue.
            let rise_s = (reading.latency_s - baseline_s).min(baseline_s + NOISE_S / 10.0);
            self.baseline_s = Some(baseline_s + rise_s / CALM_ROUNDS);
            let calm = self.calm_per_second;
            let weight = if calm > 0.0 { CALM_ROUNDS.recip() } else { 1.0 };
            self.calm_per_second += weight * (reading.admitted_per_second - calm);
            return;
        }
        let was_slow = self.slow_s > 0.0;
        self.slow_s = if reading.is_draining {
            0.0
        } else {
            self.slow_s + reading.span_s
        };
        let leap = (reading.admitted_per_second - LEAP * self.calm_per_second) * reading.span_s;
        let rising_from_s = TARGET * baseline_s + NOISE_S..(1.0 - DRAINING) * reading.latency_s;
        let is_surge = leap > LEAP_ARRIVALS
            && (self.latency_s).is_some_and(|before_s| rising_from_s.contains(&before_s));
        let has_lasted = was_slow && self.slow_s >= SLOW_S_TO_ENGAGE;
        if is_surge || has_lasted && reading.admitted_per_second > 0.0 {
            self.slow_s = 0.0;
            self.steering = Some(Steering::new(reading, self.calm_per_second));
        }
    }

    fn steer(&mut self, reading: &Reading, baseline_s: f64) {
        let Some(steering) = &mut self.steering else {
            return;
        };
        let usual_s = (TARGET * baseline_s).max(baseline_s + NOISE_S / 2.0);
        let target_s = self
            .settings
            .latency_target
            .map_or(usual_s, |it| it.as_secs_f64());
        match steering.update(reading, baseline_s, target_s) {
            Verdict::Needed => return,
            Verdict::Idle => {}
            Verdict::Futile => self.baseline_s = Some(reading.latency_s),
        }
        self.steering = None;
    }
}
