//! A new limit must earn its keep: if latency does not fall with it, there was no queue.

use serde::{Deserialize, Serialize};

use super::Tick;
use crate::control::{
    baseline::{Baseline, FLAT},
    stats::LatencyStats,
};

/// Behind a queue, latency falls by the same factor as the number in flight. A smaller cut than this
/// is lost in noise, and a larger one may go below the workers, where latency falls no further.
const TELLING_CUT: std::ops::Range<f64> = 1.5..2.0;
/// The answers to compare, on each side: from the fewest that have a spread, to as many as give
/// uneven work to a quarter.
const ANSWERS: std::ops::Range<f64> = 5.0..16.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Trial {
    age_s: f64,
    /// The first answers to requests from before the limit, and those to requests that it admitted.
    open: LatencyStats,
    limited: LatencyStats,
    /// The requests in flight when it began, and now, counting those whose leases have run out.
    first_crowd: f64,
    crowd: f64,
}

impl Trial {
    pub(super) fn new(in_flight: f64) -> Self {
        Self {
            first_crowd: in_flight,
            crowd: in_flight,
            ..Self::default()
        }
    }

    /// If it has, the latency that it saw becomes the baseline.
    pub(super) fn has_failed(&mut self, tick: &Tick<'_>, baseline: &mut Baseline) -> bool {
        self.age_s += tick.elapsed_s;
        self.crowd += tick.flow.counts.admitted - tick.flow.counts.completed;
        // They may still be in the server, and then the limit has not been tried yet.
        if self.crowd - tick.in_flight > self.first_crowd / 4.0 {
            return false;
        }
        let Self { open, limited, .. } = self;
        for timing in &tick.flow.timings {
            let is_limited = timing.seconds < self.age_s - tick.elapsed_s;
            let side = if is_limited {
                &mut *limited
            } else {
                &mut *open
            };
            if side.count() < ANSWERS.end {
                side.add(timing);
            }
        }
        let cut = (open.mean_in_flight() / limited.mean_in_flight()).min(TELLING_CUT.end);
        if open.count().min(limited.count()) < ANSWERS.start || cut < TELLING_CUT.start {
            return false;
        }
        let spread = limited.spread().max(baseline.unloaded(limited).spread);
        let spread = spread.max(open.spread());
        let least = baseline.slowdown(limited) / (2.0 * spread / limited.count().sqrt()).exp();
        let has_failed = least > FLAT.max(baseline.slowdown(open) / cut.sqrt());
        if has_failed {
            baseline.replace(limited, false);
        }
        has_failed
    }
}
