//! Sums over samples, and the statistics that follow from them.
//!
//! Latencies are compared by their geometric means. Those stay close to the median, which is what
//! the controller promises to hold, and one lucky or stalled request hardly moves them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Sample;

/// A class with fewer samples than this is judged by all classes together.
const SAMPLES_TO_KNOW_A_CLASS: f64 = 5.0;
/// A class is forgotten when its samples have faded to this weight.
const NEGLIGIBLE: f64 = 0.01;

/// One sample, in the units that the statistics use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) seconds: f64,
    pub(super) log: f64,
    pub(super) in_flight: f64,
    pub(super) class: u32,
}

impl From<&Sample> for Timing {
    fn from(sample: &Sample) -> Self {
        let seconds = sample.latency.as_secs_f64().max(1e-6);
        Self {
            seconds,
            log: seconds.ln(),
            in_flight: f64::from(sample.in_flight.max(1)),
            class: sample.class,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Class {
    count: f64,
    log: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    count: f64,
    seconds: f64,
    seconds_squared: f64,
    log: f64,
    log_squared: f64,
    in_flight: f64,
    in_flight_squared: f64,
    in_flight_by_log: f64,
    classes: BTreeMap<u32, Class>,
}

impl Tally {
    pub(super) fn add(&mut self, timing: &Timing) {
        self.count += 1.0;
        self.seconds += timing.seconds;
        self.seconds_squared += timing.seconds * timing.seconds;
        self.log += timing.log;
        self.log_squared += timing.log * timing.log;
        self.in_flight += timing.in_flight;
        self.in_flight_squared += timing.in_flight * timing.in_flight;
        self.in_flight_by_log += timing.in_flight * timing.log;
        let class = self.classes.entry(timing.class).or_default();
        class.count += 1.0;
        class.log += timing.log;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.seconds += other.seconds;
        self.seconds_squared += other.seconds_squared;
        self.log += other.log;
        self.log_squared += other.log_squared;
        self.in_flight += other.in_flight;
        self.in_flight_squared += other.in_flight_squared;
        self.in_flight_by_log += other.in_flight_by_log;
        for (&id, theirs) in &other.classes {
            let class = self.classes.entry(id).or_default();
            class.count += theirs.count;
            class.log += theirs.log;
        }
    }

    /// Lowers the weight of what is here until it counts as `count` samples at most.
    pub(super) fn fade_to(&mut self, count: f64) {
        if self.count <= count {
            return;
        }
        let kept = count.max(0.0) / self.count;
        for sum in [
            &mut self.count,
            &mut self.seconds,
            &mut self.seconds_squared,
            &mut self.log,
            &mut self.log_squared,
            &mut self.in_flight,
            &mut self.in_flight_squared,
            &mut self.in_flight_by_log,
        ] {
            *sum *= kept;
        }
        self.classes.retain(|_, class| {
            class.count *= kept;
            class.log *= kept;
            class.count > NEGLIGIBLE
        });
    }

    /// Takes over the classes that only `older` knows, as slowed down as the others are.
    pub(super) fn inherit_classes(&mut self, older: &Self) {
        let shift = self.slowdown_over(older).ln();
        for (&id, old) in &older.classes {
            let class = self.classes.entry(id).or_default();
            if class.count < SAMPLES_TO_KNOW_A_CLASS {
                class.count += old.count;
                class.log += old.log + shift * old.count;
            }
        }
    }

    pub(super) fn count(&self) -> f64 {
        self.count
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count < 1.0
    }

    pub(super) fn mean_s(&self) -> f64 {
        self.mean_of(self.seconds).max(1e-6)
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

    /// [`Self::horizon_s`], allowing for slow requests that are not done yet. Under processor
    /// sharing the quick ones show a slowdown long before those do.
    pub(super) fn expected_horizon_s(&self, unloaded: &Self) -> f64 {
        self.horizon_s()
            .max(unloaded.horizon_s() * self.slowdown_over(unloaded).max(1.0))
    }

    /// The variance over the squared mean: 0 for a constant latency, 1 for an exponential one.
    pub(super) fn variability(&self) -> f64 {
        (self.horizon_s() / self.mean_s() - 1.0).max(0.0)
    }

    /// The standard deviation of the logarithm.
    pub(super) fn spread(&self) -> f64 {
        self.variance_of(self.log, self.log_squared).sqrt()
    }

    /// The relative standard error of [`Self::typical_s`].
    pub(super) fn error(&self) -> f64 {
        self.spread() / self.count.max(1.0).sqrt()
    }

    pub(super) fn mean_in_flight(&self) -> f64 {
        self.mean_of(self.in_flight).max(1.0)
    }

    pub(super) fn in_flight_variance(&self) -> f64 {
        self.variance_of(self.in_flight, self.in_flight_squared)
    }

    /// Requests a second, by Little's law. While there is a queue, this is the capacity.
    pub(super) fn pace(&self) -> f64 {
        self.mean_in_flight() / self.mean_s()
    }

    /// The percent by which latency rises with each percent more in flight, and its standard
    /// error. It is 1 behind a queue and 0 with workers to spare.
    pub(super) fn elasticity(&self) -> (f64, f64) {
        let variance = self.in_flight_variance().max(1e-9);
        let in_flight = self.mean_in_flight();
        let covariance = self.mean_of(self.in_flight_by_log) - in_flight * self.mean_of(self.log);
        (
            in_flight * covariance / variance,
            in_flight * self.error() / variance.sqrt(),
        )
    }

    /// How many times slower these requests were than those of the same classes in `reference`.
    pub(super) fn slowdown_over(&self, reference: &Self) -> f64 {
        if self.is_empty() || reference.is_empty() {
            return 1.0;
        }
        let (mut count, mut excess) = (0.0, 0.0);
        for (id, class) in &self.classes {
            let expected = match reference.classes.get(id) {
                Some(known) if known.count >= SAMPLES_TO_KNOW_A_CLASS => known.log / known.count,
                _ => reference.mean_of(reference.log),
            };
            count += class.count;
            excess += class.log - expected * class.count;
        }
        (excess / f64::max(count, NEGLIGIBLE)).exp()
    }

    fn mean_of(&self, sum: f64) -> f64 {
        sum / self.count.max(f64::EPSILON)
    }

    fn variance_of(&self, sum: f64, sum_of_squares: f64) -> f64 {
        (self.mean_of(sum_of_squares) - self.mean_of(sum).powi(2)).max(0.0)
    }
}
