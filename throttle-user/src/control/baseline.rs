//! The latency of requests that met no queue.

use serde::{Deserialize, Serialize};

use super::tally::{Tally, Timing};

/// With nothing to compare them with, this many first samples are taken as they come.
const FIRST_SAMPLES: f64 = 30.0;
/// Enough for an error of 3% where latencies are widely spread.
const MEMORY_SAMPLES: f64 = 1000.0;
/// The baseline learns from this share of requests: those that found the fewest in flight.
const CALM_SHARE: f64 = 0.25;
/// How fast the calm level follows the load, per sample.
const CALM_STEP: f64 = 0.04;
/// It stands for this long at a time, so that few requests see it change twice.
const CALM_HORIZONS: f64 = 3.0;
/// Above this slowdown there may be a queue, and the calm level must not follow it.
pub(super) const FLAT: f64 = 1.2;
/// This many standard deviations above the calm level is a crowd.
const CROWDED: f64 = 3.0;
/// A baseline is relied on with this many samples, and at most this error.
const TRUSTED_SAMPLES: f64 = 60.0;
const TRUSTED_ERROR: f64 = 0.12;
/// Latency that rises more steeply with the number in flight was learned behind a queue, as when
/// the first requests come in a burst.
const TRUSTED_ELASTICITY: f64 = 0.1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Baseline {
    tally: Tally,
    calm: CalmLevel,
    /// Whether it has been measured with workers known to be idle.
    probed: bool,
}

/// Requests that found no more than this many in flight are taken to have met no queue.
///
/// A request is judged by the level at its admission. By a later and higher one the slow requests
/// would pass where their quick neighbours had not, and a rising load would lift the baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct CalmLevel {
    before: f64,
    present: f64,
    age_s: f64,
    next: f64,
}

impl CalmLevel {
    fn at(level: f64) -> Self {
        Self {
            before: level,
            present: level,
            age_s: 0.0,
            next: level,
        }
    }

    fn admits(&self, timing: &Timing) -> bool {
        timing.in_flight
            <= if timing.seconds > self.age_s {
                self.before
            } else {
                self.present
            }
    }

    fn follow(&mut self, in_flight: f64) {
        let step = CALM_STEP * (CALM_SHARE - f64::from(u8::from(in_flight <= self.next)));
        self.next = (self.next * (1.0 + step)).max(1.0);
    }

    fn shift(&mut self) {
        (self.before, self.present, self.age_s) = (self.present, self.next, 0.0);
    }
}

impl Baseline {
    pub(super) fn tally(&self) -> &Tally {
        &self.tally
    }

    pub(super) fn is_trusted(&self) -> bool {
        let is_precise =
            self.tally.count() >= TRUSTED_SAMPLES && self.tally.error() <= TRUSTED_ERROR;
        self.probed || is_precise && !self.has_queue()
    }

    /// Whether it is plainly too high, and more spread out than the work.
    pub(super) fn has_queue(&self) -> bool {
        let (elasticity, error) = self.tally.elasticity();
        !self.probed && elasticity - 2.0 * error > TRUSTED_ELASTICITY
    }

    pub(super) fn is_probed(&self) -> bool {
        self.probed
    }

    /// [`Tally::variability`], erring on the high side while samples are few.
    pub(super) fn variability(&self) -> f64 {
        self.tally.variability() + FIRST_SAMPLES / self.tally.count().max(FIRST_SAMPLES / 2.0)
    }

    /// A guess at the capacity for want of a measurement: somewhat more than the server has done
    /// at its ease. Zero with no baseline.
    pub(super) fn known_capacity(&self) -> f64 {
        if self.tally.is_empty() {
            0.0
        } else {
            1.5 * self.tally.pace()
        }
    }

    /// Learns from ordinary traffic, of which `recent` is the latest.
    pub(super) fn learn(&mut self, timings: &[Timing], elapsed_s: f64, recent: &Tally) {
        let doubt = 2.0 * recent.spread() / self.tally.count().max(1.0).sqrt();
        let is_flat = recent.slowdown_over(&self.tally) < FLAT * doubt.exp();
        // Under a crowd, the only calm requests left to finish are the slowest.
        let is_crowded = recent.mean_in_flight()
            > self.calm.present + CROWDED * (self.calm.present.sqrt() + 1.0);
        self.calm.age_s += elapsed_s;
        for timing in timings {
            let is_first = !self.probed && self.tally.count() < FIRST_SAMPLES;
            if is_first {
                self.calm = CalmLevel::at(self.calm.present.max(timing.in_flight));
            }
            if is_first || !is_crowded && self.calm.admits(timing) {
                self.tally.add(timing);
            }
            if is_flat {
                self.calm.follow(timing.in_flight);
            }
        }
        if self.calm.age_s > CALM_HORIZONS * self.tally.horizon_s() {
            self.calm.shift();
        }
        self.tally.fade_to(MEMORY_SAMPLES);
    }

    /// Adds a measurement that agrees with the baseline.
    pub(super) fn confirm(&mut self, unqueued: &Tally) {
        self.tally
            .fade_to(2.0 * unqueued.count().min(MEMORY_SAMPLES));
        self.tally.merge(unqueued);
        self.probed = true;
    }

    /// Starts again from a measurement that does not.
    pub(super) fn replace(&mut self, unqueued: &Tally) {
        self.relearn(unqueued);
        self.probed = true;
    }

    /// Starts again from ordinary traffic that seemed to meet no queue.
    pub(super) fn relearn(&mut self, unqueued: &Tally) {
        let older = std::mem::replace(&mut self.tally, unqueued.clone());
        self.tally.fade_to(MEMORY_SAMPLES);
        self.tally.inherit_classes(&older);
        self.calm = CalmLevel::at(unqueued.mean_in_flight());
        self.probed = false;
    }
}
