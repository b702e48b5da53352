//! Recent rates of offered and admitted work, per rank.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::{RANKS, Standing};

pub(super) const QUIET: usize = Standing::Quiet as usize;
pub(super) const AT_SHARE: usize = Standing::AtShare as usize;
pub(super) const OVER_SHARE: usize = Standing::OverShare as usize;

/// Short enough to follow a surge within a second, long enough to hold 30 requests of a service
/// that answers 100 a second.
const MEMORY: Duration = Duration::from_millis(300);

/// A rank below this part of the whole is the fading trace of traffic that has stopped.
const NEGLIGIBLE: f64 = 0.002;

/// The cost that each rank offered, and had admitted, during one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RankCounts {
    pub offered: [u64; RANKS],
    pub admitted: [u64; RANKS],
}

/// Counts smoothed into cost per second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    offered: [f64; RANKS],
    admitted: [f64; RANKS],
}

impl Demand {
    pub fn update(&mut self, counts: &RankCounts, elapsed: Duration) {
        let seconds = elapsed.as_secs_f64();
        if seconds == 0.0 {
            return;
        }
        let weight = 1.0 - (-seconds / MEMORY.as_secs_f64()).exp();
        let rates = self.offered.iter_mut().chain(&mut self.admitted);
        for (rate, &count) in rates.zip(counts.offered.iter().chain(&counts.admitted)) {
            *rate += weight * (count as f64 / seconds - *rate);
        }
    }

    pub fn offered_per_second(&self) -> f64 {
        self.offered.iter().sum()
    }

    pub fn admitted_per_second(&self) -> f64 {
        self.admitted.iter().sum()
    }

    /// What the ranks better than `rank` offer, as a part of all that is admitted.
    pub(super) fn load_before(&self, rank: usize) -> f64 {
        self.offered[..rank].iter().sum::<f64>() / self.admitted_per_second().max(f64::EPSILON)
    }

    /// The rank at which capacity runs out: all better ones fit in what the pool is admitting.
    /// When everything fits it is the worst rank with any traffic.
    pub(super) fn marginal_rank(&self) -> usize {
        let trace = self.offered_per_second() * NEGLIGIBLE;
        let last_active = self.offered.iter().rposition(|&rate| rate > trace);
        let last_active = last_active.unwrap_or_default();
        (0..last_active)
            .find(|rank| self.load_before(rank + 1) > 1.0)
            .unwrap_or(last_active)
    }
}
