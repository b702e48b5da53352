//! Recent rates of offered and admitted work, per rank.

use std::array;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::{Pool, RANKS, Rank, STANDINGS, Standing};

use crate::stats::{ALIKE, TINY};

pub(super) const VISITING: usize = Standing::Visiting as usize;
pub(super) const QUIET: usize = Standing::Quiet as usize;
pub(super) const AT_SHARE: usize = Standing::AtShare as usize;
pub(super) const OVER_SHARE: usize = Standing::OverShare as usize;

/// Short enough to follow a surge within a second, long enough to hold 30 requests of a service
/// that answers 100 a second.
const MEMORY: Duration = Duration::from_millis(300);

/// A rank below this part of the whole is the fading trace of traffic that has stopped.
const NEGLIGIBLE: f64 = 0.002;

/// While next to nothing is admitted, its size says little.
const MOST_WEIGHT: f64 = 64.0;

/// The cost that each rank offered, and had admitted, and the requests that it offered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RankCounts {
    pub offered: [u64; RANKS],
    pub admitted: [u64; RANKS],
    requests: [u64; RANKS],
}

impl RankCounts {
    pub fn read(budget: &Pool) -> Self {
        let each = |count: fn(&Rank) -> u64| budget.ranks.each_ref().map(count);
        Self {
            offered: each(|it| it.offered_work_milli.load() / 1000),
            admitted: each(|it| it.admitted_work_milli.load() / 1000),
            requests: each(|it| it.offered.load()),
        }
    }

    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |now: [u64; RANKS], then: [u64; RANKS]| {
            array::from_fn(|rank| now[rank].saturating_sub(then[rank]))
        };
        Self {
            offered: less(self.offered, earlier.offered),
            admitted: less(self.admitted, earlier.admitted),
            requests: less(self.requests, earlier.requests),
        }
    }
}

/// Counts smoothed into cost per second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    offered: [f64; RANKS],
    admitted: [f64; RANKS],
    requests: [f64; RANKS],
}

impl Demand {
    pub fn update(&mut self, counts: &RankCounts, elapsed: Duration) {
        let seconds = elapsed.as_secs_f64();
        if seconds == 0.0 {
            return;
        }
        let weight = 1.0 - (-seconds / MEMORY.as_secs_f64()).exp();
        let rates = [&mut self.offered, &mut self.admitted, &mut self.requests];
        let counts = [counts.offered, counts.admitted, counts.requests];
        for (rate, count) in (rates.into_iter().flatten()).zip(counts.into_iter().flatten()) {
            *rate += weight * (count as f64 / seconds - *rate);
        }
    }

    pub fn offered_per_second(&self) -> f64 {
        self.offered.iter().sum()
    }

    pub fn admitted_per_second(&self) -> f64 {
        self.admitted.iter().sum()
    }

    /// How many times the work of an admitted request a refused one has been, and at least 1.
    pub fn weight_of_refused(&self) -> f64 {
        let admitted_part = |rank: usize| (self.admitted[rank] / self.offered[rank]).min(1.0);
        let mean_work = |part: &dyn Fn(usize) -> f64| {
            let sum = |of: &[f64; RANKS]| (0..RANKS).map(|rank| of[rank] * part(rank)).sum::<f64>();
            sum(&self.offered) / sum(&self.requests).max(TINY)
        };
        (mean_work(&|rank| 1.0 - admitted_part(rank)) / mean_work(&admitted_part).max(TINY))
            .clamp(1.0, MOST_WEIGHT)
    }

    /// What the ranks better than `rank` offer, as a part of all that is admitted.
    pub(super) fn load_before(&self, rank: usize) -> f64 {
        self.offered[..rank].iter().sum::<f64>() / self.admitted_per_second().max(f64::EPSILON)
    }

    /// A slow server admits too few for their rate to tell whether a rank fits.
    pub(super) fn is_refused(&self, rank: usize) -> bool {
        self.admitted[rank] * ALIKE < self.offered[rank]
    }

    pub(super) fn load_of(&self, rank: usize) -> f64 {
        self.load_before(rank + 1) - self.load_before(rank)
    }

    pub(super) fn requests_per_second(&self, ranks: Range<usize>) -> f64 {
        self.requests[ranks].iter().sum()
    }

    /// Of a request that these ranks offer; not a number if they offer none.
    pub(super) fn mean_work(&self, ranks: Range<usize>) -> f64 {
        self.offered[ranks.clone()].iter().sum::<f64>() / self.requests_per_second(ranks)
    }

    /// The rank at which capacity runs out: all better ones fit in what the pool is admitting.
    /// When everything fits it is the worst rank with any traffic. Too many visits are too many
    /// newcomers, so it is never that of visits.
    pub(super) fn marginal_rank(&self) -> usize {
        let trace = self.offered_per_second() * NEGLIGIBLE;
        let last_active = self.offered.iter().rposition(|&rate| rate > trace);
        let last_active = last_active.unwrap_or_default();
        let rank = (0..last_active).find(|rank| self.load_before(rank + 1) > 1.0);
        let rank = rank.unwrap_or(last_active);
        rank.max(rank - rank % STANDINGS + QUIET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_that_fall_on_heavy_requests_weigh_more() {
        let weight = |heavy_work: u64| {
            let (mut demand, mut counts) = (Demand::default(), RankCounts::default());
            (
                counts.requests[QUIET],
                counts.offered[QUIET],
                counts.admitted[QUIET],
            ) = (90, 90, 90);
            counts.requests[OVER_SHARE] = 40;
            (counts.offered[OVER_SHARE], counts.admitted[OVER_SHARE]) =
                (40 * heavy_work, 10 * heavy_work);
            demand.update(&counts, MEMORY);
            (demand.weight_of_refused() * 10.0).round() as u64
        };
        assert_eq!([weight(1), weight(11)], [10, 55]);
    }
}
