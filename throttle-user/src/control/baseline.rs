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
/// Above this slowdown there may be a queue, and the calm level must not follow it.
pub(super) const FLAT: f64 = 1.2;
/// A baseline is relied on with this many samples, and at most this error.
const TRUSTED_SAMPLES: f64 = 60.0;
const TRUSTED_ERROR: f64 = 0.09;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Baseline {
    tally: Tally,
    /// Requests that found no more than this in flight are taken to have met no queue.
    calm_level: f64,
    /// Whether it was measured under a limit that left the server idle at times.
    probed: bool,
}

impl Baseline {
    pub(super) fn tally(&self) -> &Tally {
        &self.tally
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.probed || self.tally.count() >= TRUSTED_SAMPLES && self.tally.error() <= TRUSTED_ERROR
    }

    /// [`Tally::variability`], erring on the high side while samples are few.
    pub(super) fn variability(&self) -> f64 {
        self.tally.variability() + FIRST_SAMPLES / self.tally.count().max(FIRST_SAMPLES / 2.0)
    }

    /// Learns from ordinary traffic, of which `recent` is the latest.
    pub(super) fn learn(&mut self, timings: &[Timing], recent: &Tally) {
        let is_flat = recent.slowdown_over(&self.tally) < FLAT;
        for timing in timings {
            if !self.probed && self.tally.count() < FIRST_SAMPLES {
                self.calm_level = self.calm_level.max(timing.in_flight);
            }
            let is_calm = timing.in_flight <= self.calm_level;
            if is_calm {
                self.tally.add(timing);
            }
            if is_flat {
                let step = CALM_STEP * (CALM_SHARE - f64::from(u8::from(is_calm)));
                self.calm_level = (self.calm_level * (1.0 + step)).max(1.0);
            }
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
        let older = std::mem::replace(&mut self.tally, unqueued.clone());
        self.tally.fade_to(MEMORY_SAMPLES);
        self.tally.inherit_classes(&older);
        self.calm_level = unqueued.mean_in_flight();
        self.probed = true;
    }
}
