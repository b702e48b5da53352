//! Sums over latencies, and the statistics that follow from them.
//!
//! Latencies are compared by their geometric means, class by class. Those stay close to the median,
//! which is what the controller promises to hold, and one lucky or stalled request hardly moves them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Outcome, Sample};

/// A class is forgotten when its samples have faded to this weight, and no longer move a mean.
const NEGLIGIBLE: f64 = 0.01;
/// Keeps logarithms finite.
pub(super) const MIN_SECONDS: f64 = 1e-6;

/// One sample, in the units that the statistics use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) seconds: f64,
    pub(super) log: f64,
    pub(super) in_flight: f64,
    pub(super) class: u32,
    /// Its client gave up, so its latency is only that client's patience.
    pub(super) is_abandoned: bool,
}

impl Timing {
    pub(super) fn lasting(self, seconds: f64) -> Self {
        let seconds = seconds.max(MIN_SECONDS);
        Self {
            seconds,
            log: seconds.ln(),
            ..self
        }
    }
}

impl From<&Sample> for Timing {
    fn from(sample: &Sample) -> Self {
        let seconds = sample.latency.as_secs_f64().max(MIN_SECONDS);
        Self {
            seconds,
            log: seconds.ln(),
            in_flight: f64::from(sample.in_flight.max(1)),
            class: sample.class,
            is_abandoned: sample.outcome == Outcome::Abandoned,
        }
    }
}

/// Sums over some durations. A checkpoint of 0.1.0 has only `count` and `log` for a class.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Moments {
    pub(super) count: f64,
    seconds: f64,
    seconds_squared: f64,
    log: f64,
    log_squared: f64,
}

impl Moments {
    pub(super) fn add(&mut self, timing: &Timing) {
        self.count += 1.0;
        self.seconds += timing.seconds;
        self.seconds_squared += timing.seconds * timing.seconds;
        self.log += timing.log;
        self.log_squared += timing.log * timing.log;
    }

    /// Adds `other`, with each of its durations counted `weight` times.
    pub(super) fn merge(&mut self, other: &Self, weight: f64) {
        self.count += weight * other.count;
        self.seconds += weight * other.seconds;
        self.seconds_squared += weight * other.seconds_squared;
        self.log += weight * other.log;
        self.log_squared += weight * other.log_squared;
    }

    /// Lowers the weight of what is here until it counts as `count` samples at most.
    pub(super) fn fade_to(&mut self, count: f64) {
        if self.count > count {
            let whole = std::mem::take(self);
            self.merge(&whole, count.max(0.0) / whole.count);
        }
    }

    /// The same durations, each `factor` times as long.
    pub(super) fn stretched(&self, factor: f64) -> Self {
        let shift = factor.ln();
        Self {
            count: self.count,
            seconds: self.seconds * factor,
            seconds_squared: self.seconds_squared * factor * factor,
            log: self.log + shift * self.count,
            log_squared: self.log_squared + shift * (2.0 * self.log + shift * self.count),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count < 1.0
    }

    pub(super) fn mean_s(&self) -> f64 {
        self.mean_of(self.seconds).max(MIN_SECONDS)
    }

    /// The geometric mean.
    pub(super) fn typical_s(&self) -> f64 {
        self.mean_of(self.log).exp()
    }

    /// The mean latency of the requests in flight at a moment, among which slow ones are more
    /// common. A change of the limit takes about this long to show.
    pub(super) fn horizon_s(&self) -> f64 {
        self.mean_of(self.seconds_squared) / self.mean_s()
    }

    /// The variance over the squared mean: 0 for a constant latency, 1 for an exponential one.
    pub(super) fn variability(&self) -> f64 {
        (self.horizon_s() / self.mean_s() - 1.0).max(0.0)
    }

    /// The standard deviation of the logarithm.
    pub(super) fn spread(&self) -> f64 {
        let variance = self.mean_of(self.log_squared) - self.mean_of(self.log).powi(2);
        variance.max(0.0).sqrt()
    }

    fn mean_of(&self, sum: f64) -> f64 {
        sum / self.count.max(f64::EPSILON)
    }
}

/// Latencies in all and by class, and how many requests were in flight when each began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct LatencyStats {
    #[serde(flatten)]
    pub(super) all: Moments,
    in_flight: f64,
    in_flight_squared: f64,
    in_flight_by_log: f64,
    pub(super) classes: BTreeMap<u32, Moments>,
}

impl<'a> FromIterator<&'a Timing> for LatencyStats {
    fn from_iter<T: IntoIterator<Item = &'a Timing>>(timings: T) -> Self {
        let mut stats = Self::default();
        for timing in timings {
            stats.add(timing);
        }
        stats
    }
}

impl LatencyStats {
    pub(super) fn add(&mut self, timing: &Timing) {
        self.all.add(timing);
        self.in_flight += timing.in_flight;
        self.in_flight_squared += timing.in_flight * timing.in_flight;
        self.in_flight_by_log += timing.in_flight * timing.log;
        self.classes.entry(timing.class).or_default().add(timing);
    }

    /// Lowers the weight of what is here until it counts as `count` samples at most.
    pub(super) fn fade_to(&mut self, count: f64) {
        if self.all.count <= count {
            return;
        }
        let kept = count.max(0.0) / self.all.count;
        self.all.fade_to(count);
        self.in_flight *= kept;
        self.in_flight_squared *= kept;
        self.in_flight_by_log *= kept;
        self.classes.retain(|_, class| {
            class.fade_to(class.count * kept);
            class.count > NEGLIGIBLE
        });
    }

    /// Scales the numbers in flight, until their mean is `most` at most.
    pub(super) fn lower_in_flight(&mut self, most: f64) {
        let factor = (most / self.mean_in_flight()).min(1.0);
        self.in_flight *= factor;
        self.in_flight_squared *= factor * factor;
        self.in_flight_by_log *= factor;
    }

    pub(super) fn count(&self) -> f64 {
        self.all.count
    }

    /// The standard deviation of the logarithm, less what lies between the classes.
    pub(super) fn spread(&self) -> f64 {
        let classes = self.classes.values();
        let squares = classes.map(|class| class.count * class.spread().powi(2));
        self.all.mean_of(squares.sum()).sqrt()
    }

    /// The mean over the requests of their class's geometric mean. Slow classes weigh more, as they
    /// should: a wait of 20 ms makes a health check twenty times slower, and is no long queue.
    pub(super) fn typical_s(&self) -> f64 {
        let classes = self.classes.values();
        let sum = classes.map(|class| class.count * class.typical_s()).sum();
        self.all.mean_of(sum).max(MIN_SECONDS)
    }

    pub(super) fn mean_in_flight(&self) -> f64 {
        self.all.mean_of(self.in_flight).max(1.0)
    }

    pub(super) fn in_flight_variance(&self) -> f64 {
        let mean = self.all.mean_of(self.in_flight);
        (self.all.mean_of(self.in_flight_squared) - mean * mean).max(0.0)
    }

    /// The percent by which latency rises with each percent more in flight, and its standard
    /// error. It is 1 behind a queue and 0 with workers to spare.
    pub(super) fn elasticity(&self) -> (f64, f64) {
        let (all, in_flight) = (&self.all, self.mean_in_flight());
        let variance = self.in_flight_variance().max(1e-9);
        let covariance = all.mean_of(self.in_flight_by_log) - in_flight * all.mean_of(all.log);
        (
            in_flight * covariance / variance,
            in_flight * all.spread() / (variance * all.count.max(1.0)).sqrt(),
        )
    }
}
