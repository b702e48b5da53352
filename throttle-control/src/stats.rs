//! A decaying average, the moments of some durations, and a fitted line.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A memory that smooths a window's count, and still shows a surge within a second.
pub(crate) const BRIEF_S: f64 = 0.4;
/// A memory of what is usual, which a surge has hardly moved by the time that it does harm.
pub(crate) const USUAL_S: f64 = 5.0;
/// A mean of this many requests is good to 16%, even of uneven work.
pub(crate) const RECENT_SAMPLES: f64 = 40.0;
/// Chance goes this many standard errors too far once in 40 tries, and this many once in 700.
pub(crate) const LIKELY: f64 = 2.0;
pub(crate) const SURE: f64 = 3.0;
/// Fewer events than this show nothing. A few more than that, chance neither makes nor keeps away.
pub(crate) const HANDFUL: f64 = 5.0;
pub(crate) const FEW: f64 = 12.0;
/// A mean of this many requests is good to 7%, and a count of them too.
pub(crate) const MANY: f64 = 200.0;
/// Two latencies, rates or counts that differ by less than this factor are alike. By this factor, one is
/// plainly slower or larger.
pub(crate) const ALIKE: f64 = 1.2;
pub(crate) const SLOW: f64 = 2.0;
pub(crate) const HALF: f64 = 0.5;
/// A share that is not felt, and all but that.
pub(crate) const NEGLIGIBLE: f64 = 0.1;
pub(crate) const NEARLY: f64 = 1.0 - NEGLIGIBLE;
/// Timers and the scheduler blur any figure by this share.
pub(crate) const PRECISION: f64 = 0.03;
/// Keeps logarithms and quotients finite.
pub(crate) const TINY: f64 = 1e-6;

pub(crate) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// A sum over a weight, both of which fade. With seconds for the weight it is a rate.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Average {
    sum: f64,
    pub(crate) weight: f64,
}

impl Average {
    /// What was added `memory` of weight ago counts for about a third.
    pub fn add(&mut self, sum: f64, weight: f64, memory: f64) {
        let kept = (-weight / memory.max(TINY)).exp();
        self.sum = self.sum * kept + sum;
        self.weight = self.weight * kept + weight;
    }

    /// For a rate: remembers for as long as `events` take, and at least [`BRIEF_S`].
    pub(crate) fn count(&mut self, count: f64, elapsed_s: f64, events: f64) {
        let memory_s = (events / self.mean().max(TINY)).max(BRIEF_S);
        self.add(count, elapsed_s, memory_s);
    }

    pub(crate) fn get(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight.max(TINY))
    }

    /// Zero while it is empty.
    pub fn mean(self) -> f64 {
        self.get().unwrap_or_default()
    }
}

/// Sums over some durations.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub(crate) count: f64,
    seconds: f64,
    seconds_squared: f64,
    log: f64,
    log_squared: f64,
}

impl Moments {
    /// Keeps about the last `memory` of them.
    pub(crate) fn add(&mut self, seconds: f64, memory: f64) {
        self.fade_to(memory);
        let log = seconds.max(TINY).ln();
        self.count += 1.0;
        self.seconds += seconds;
        self.seconds_squared += seconds * seconds;
        self.log += log;
        self.log_squared += log * log;
    }

    /// Adds the durations of `other`, as if they were `count`.
    pub(crate) fn merge(&mut self, other: &Self, count: f64) {
        self.count += count;
        self.seconds += count * other.mean_of(other.seconds);
        self.seconds_squared += count * other.mean_of(other.seconds_squared);
        self.log += count * other.mean_of(other.log);
        self.log_squared += count * other.mean_of(other.log_squared);
    }

    /// Lowers the weight of what is here until it counts as `count` samples at most.
    pub(crate) fn fade_to(&mut self, count: f64) {
        if self.count > count {
            let whole = std::mem::take(self);
            self.merge(&whole, count);
        }
    }

    /// Makes each duration `factor` times as long.
    pub(crate) fn stretch(&mut self, factor: f64) {
        let shift = factor.ln();
        self.seconds *= factor;
        self.seconds_squared *= factor * factor;
        self.log_squared += shift * (2.0 * self.log + shift * self.count);
        self.log += shift * self.count;
    }

    pub(crate) fn get(&self) -> Option<&Self> {
        (self.count > 0.0).then_some(self)
    }

    pub(crate) fn mean_s(&self) -> f64 {
        self.mean_of(self.seconds).max(TINY)
    }

    /// The geometric mean, which is near the median.
    pub(crate) fn typical_s(&self) -> f64 {
        self.mean_of(self.log).exp()
    }

    /// The mean latency of the requests in flight at a moment, among which slow ones are more common.
    pub(crate) fn horizon_s(&self) -> f64 {
        self.mean_of(self.seconds_squared) / self.mean_s()
    }

    /// The variance over the squared mean: 0 for a constant latency, 1 for an exponential one.
    pub(crate) fn variability(&self) -> f64 {
        (self.horizon_s() / self.mean_s() - 1.0).max(0.0)
    }

    /// The standard deviation of the logarithm.
    pub(crate) fn spread(&self) -> f64 {
        let variance = self.mean_of(self.log_squared) - self.mean_of(self.log).powi(2);
        variance.max(0.0).sqrt()
    }

    fn mean_of(&self, sum: f64) -> f64 {
        sum / self.count.max(f64::MIN_POSITIVE)
    }
}

/// The least-squares line through points that fade.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Line {
    pub(crate) count: f64,
    mean: (f64, f64),
    xx: f64,
    xy: f64,
    yy: f64,
}

impl Line {
    /// Earlier points keep the share `kept` of their weight.
    pub(crate) fn add(&mut self, (x, y): (f64, f64), kept: f64) {
        self.count = self.count * kept + 1.0;
        let (dx, dy) = (x - self.mean.0, y - self.mean.1);
        self.mean = (self.mean.0 + dx / self.count, self.mean.1 + dy / self.count);
        self.xx = self.xx * kept + dx * (x - self.mean.0);
        self.xy = self.xy * kept + dx * (y - self.mean.1);
        self.yy = self.yy * kept + dy * (y - self.mean.1);
    }

    /// The slope and its standard error. Two points always fit, so they count as off by `noise`.
    pub(crate) fn slope(&self, noise: f64) -> (f64, f64) {
        let xx = self.xx.max(TINY);
        let missed = (self.yy - self.xy * self.xy / xx).max(0.0) + 2.0 * noise * noise;
        (self.xy / xx, (missed / self.count.max(TINY) / xx).sqrt())
    }
}
