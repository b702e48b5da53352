//! Scales the limit by the long-run average latency over the present one.

use serde::{Deserialize, Serialize};

const MIN_LIMIT: f64 = 20.0;
const MAX_LIMIT: f64 = 200.0;
const HEADROOM: f64 = 4.0;
const TOLERANCE: f64 = 1.5;
const WARM_UP_SAMPLES: u32 = 10;
/// An exponential average over a window of 600 samples.
const SAMPLE_WEIGHT: f64 = 2.0 / 601.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Gradient2 {
    pub(super) limit: f64,
    average_ns: f64,
    warm_up_samples: u32,
    warm_up_sum_ns: f64,
}

impl Gradient2 {
    pub(super) fn new() -> Self {
        Self {
            limit: MIN_LIMIT,
            average_ns: 0.0,
            warm_up_samples: 0,
            warm_up_sum_ns: 0.0,
        }
    }

    pub(super) fn observe(&mut self, latency_ns: f64, in_flight: f64) {
        let average_ns = if self.warm_up_samples < WARM_UP_SAMPLES {
            self.warm_up_samples += 1;
            self.warm_up_sum_ns += latency_ns;
            self.warm_up_sum_ns / f64::from(self.warm_up_samples)
        } else {
            self.average_ns * (1.0 - SAMPLE_WEIGHT) + latency_ns * SAMPLE_WEIGHT
        };
        // After a long overload the average is far too high, so it is hurried down.
        let decay = if average_ns / latency_ns > 2.0 {
            0.95
        } else {
            1.0
        };
        self.average_ns = average_ns * decay;

        if in_flight < self.limit / 2.0 {
            return;
        }
        let target = self.limit * (TOLERANCE * average_ns / latency_ns).clamp(0.5, 1.0) + HEADROOM;
        self.limit = (self.limit * 0.8 + target * 0.2).clamp(MIN_LIMIT, MAX_LIMIT);
    }
}
