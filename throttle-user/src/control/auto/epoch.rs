//! One measurement under one limit.

use serde::{Deserialize, Serialize};

use super::Tick;
use crate::control::{baseline::Unloaded, stats::LatencyStats};

/// An epoch lasts at least two ticks, allowing for an early one, and two horizons.
const MIN_SPAN_S: f64 = 0.09;
/// It has from 16 to 400 samples: as many as give its typical latency this precision, which is
/// under a third of the shortest wait that is aimed at.
const SAMPLES: std::ops::Range<f64> = 16.0..400.0;
const PRECISION: f64 = 0.07;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Epoch {
    /// What must pass before the requests from under the previous limit are gone.
    settling_requests: f64,
    settling_s: f64,
    /// The answers until then, and the seconds.
    drained: (f64, f64),
    pub(super) stats: LatencyStats,
    pub(super) span_s: f64,
    replies: f64,
    offered: f64,
    refused: f64,
}

impl Epoch {
    pub(super) fn after_change(tick: &Tick<'_>, horizon_s: f64) -> Self {
        Self {
            settling_requests: tick.in_flight,
            settling_s: horizon_s,
            ..Self::default()
        }
    }

    pub(super) fn wait_for(&mut self, backlog: f64) {
        self.settling_requests = self.settling_requests.max(backlog);
    }

    pub(super) fn is_draining(&self) -> bool {
        self.settling_requests > 0.0
    }

    pub(super) fn start_over(&mut self) {
        *self = Self {
            settling_requests: self.settling_requests,
            settling_s: self.settling_s,
            drained: self.drained,
            ..Self::default()
        };
    }

    /// When the requests from under the previous limit have just gone, gives their throughput.
    pub(super) fn add(&mut self, tick: &Tick<'_>, limit: u32) -> Option<f64> {
        let flow = tick.flow;
        if self.settling_requests > 0.0 {
            self.settling_requests -= flow.counts.completed.max(flow.answered);
            let (answers, seconds) = &mut self.drained;
            (*answers, *seconds) = (*answers + flow.answered, *seconds + tick.elapsed_s);
            return (self.settling_requests <= 0.0).then(|| {
                // The last window's worth of them is part of the time to settle.
                self.settling_s -= tick.elapsed_s;
                *answers / seconds.max(f64::EPSILON)
            });
        }
        if self.settling_s > 0.0 {
            self.settling_s -= tick.elapsed_s;
            return None;
        }
        // Anything above this is a straggler from a backlog.
        let most_in_flight = 2.0 * f64::from(limit) + 2.0;
        let timings = (flow.timings.iter()).filter(|it| !flow.doubtful.contains(&it.class));
        (timings.filter(|it| it.in_flight <= most_in_flight)).for_each(|it| self.stats.add(it));
        self.span_s += tick.elapsed_s;
        self.replies += flow.answered;
        self.offered += flow.counts.admitted + flow.counts.refused;
        self.refused += flow.counts.refused;
        None
    }

    /// The relative error of its typical latency, once it has run long enough to have one.
    pub(super) fn error(&self, unloaded: &Unloaded) -> Option<f64> {
        let horizon_s = self.stats.all.horizon_s().max(unloaded.all.horizon_s());
        let count = self.stats.count();
        (count >= SAMPLES.start && self.span_s >= MIN_SPAN_S.max(2.0 * horizon_s))
            .then(|| self.stats.spread().max(unloaded.spread) / count.sqrt())
    }

    pub(super) fn is_precise(&self, error: f64) -> bool {
        error <= PRECISION || self.stats.count() >= SAMPLES.end
    }

    pub(super) fn throughput(&self) -> f64 {
        self.replies / self.span_s
    }

    pub(super) fn refused_share(&self) -> f64 {
        self.refused / self.offered.max(1.0)
    }
}
