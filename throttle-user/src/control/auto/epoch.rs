//! One measurement under one limit.

use serde::{Deserialize, Serialize};

use super::Tick;
use crate::control::tally::Tally;

/// Two ticks, allowing for an early one.
const MIN_SPAN_S: f64 = 0.09;
const MIN_HORIZONS: f64 = 2.0;
const MIN_SAMPLES: f64 = 16.0;
/// An epoch runs until its typical latency is known this well, or it has this many samples.
const PRECISION: f64 = 0.07;
const MAX_SAMPLES: f64 = 400.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Epoch {
    /// What must pass before the requests from under the previous limit are gone.
    settling_requests: f64,
    settling_s: f64,
    pub(super) tally: Tally,
    pub(super) span_s: f64,
    replies: f64,
    offered: f64,
    refused: f64,
}

impl Epoch {
    pub(super) fn after_change(tick: &Tick<'_>, unloaded: &Tally) -> Self {
        Self {
            settling_requests: f64::from(tick.window.in_flight),
            settling_s: unloaded.horizon_s(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, tick: &Tick<'_>, limit: u32) {
        if self.settling_requests > 0.0 {
            self.settling_requests -= tick.window.completed as f64;
            // The last window's worth of them is part of the time to settle.
            self.settling_s -= if self.settling_requests > 0.0 {
                0.0
            } else {
                tick.elapsed_s
            };
            return;
        }
        if self.settling_s > 0.0 {
            self.settling_s -= tick.elapsed_s;
            return;
        }
        // Anything above this is a straggler from a backlog.
        let most_in_flight = 2.0 * f64::from(limit) + 2.0;
        for timing in tick
            .timings
            .iter()
            .filter(|it| it.in_flight <= most_in_flight)
        {
            self.tally.add(timing);
        }
        self.span_s += tick.elapsed_s;
        self.replies += tick.window.replies();
        self.offered += tick.window.offered();
        self.refused += tick.window.refused as f64;
    }

    /// The relative error of its typical latency, once it has run long enough to have one.
    pub(super) fn error(&self, unloaded: &Tally) -> Option<f64> {
        let horizon_s = self.tally.horizon_s().max(unloaded.horizon_s());
        let count = self.tally.count();
        (count >= MIN_SAMPLES && self.span_s >= MIN_SPAN_S.max(MIN_HORIZONS * horizon_s))
            .then(|| self.tally.spread().max(unloaded.spread()) / count.sqrt())
    }

    pub(super) fn is_precise(&self, error: f64) -> bool {
        error <= PRECISION || self.tally.count() >= MAX_SAMPLES
    }

    pub(super) fn throughput(&self) -> f64 {
        self.replies / self.span_s
    }

    pub(super) fn refused_share(&self) -> f64 {
        self.refused / self.offered.max(1.0)
    }
}
