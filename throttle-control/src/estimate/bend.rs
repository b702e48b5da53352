//! Counts the workers before any overload, from latency alone.
//!
//! A request that finds no more in flight than there are workers takes its baseline. Each further one
//! adds about a worker's share to that. The count is where that bend fits the latencies best.

use super::Baselines;
use crate::{
    Confidence,
    observe::Observation,
    stats::{HALF, HANDFUL, MANY, RECENT_SAMPLES, SLOW, TINY},
};

/// A larger server seldom queues before it is overloaded.
const MOST_IN_FLIGHT: usize = 32;
/// The lead over "no queue", in squared standard errors, at which a count is believed.
const BELIEVED: f64 = 30.0;

/// By the number in flight: the requests, and the sums of their slowdowns and of the squares.
#[derive(Clone, Debug, Default)]
pub(super) struct Bend {
    sums: [[f64; 3]; MOST_IN_FLIGHT],
    unfitted: f64,
    pub(super) workers: Option<(f64, Confidence)>,
}

impl Bend {
    pub(super) fn update(&mut self, seen: &Observation, baselines: &Baselines, mean_cost_s: f64) {
        for answer in seen.work().filter(|it| !it.was_paused) {
            let (Some(sums), Some(own)) = (
                self.sums.get_mut(answer.found as usize - 1),
                baselines.own(answer.class),
            ) else {
                continue;
            };
            // One pause must not outweigh the rest.
            let most = answer.found + SLOW * own.variability();
            let slowdown = 1.0 + ((answer.latency_s - own.mean_s()) / mean_cost_s).min(most);
            *sums = [
                sums[0] + 1.0,
                sums[1] + slowdown,
                sums[2] + slowdown * slowdown,
            ];
            self.unfitted += 1.0;
        }
        if self.unfitted > HALF * RECENT_SAMPLES {
            let kept = (-std::mem::take(&mut self.unfitted) / (HANDFUL * MANY)).exp();
            self.sums
                .as_flattened_mut()
                .iter_mut()
                .for_each(|it| *it *= kept);
            self.workers = self.fit();
        }
    }

    fn fit(&self) -> Option<(f64, Confidence)> {
        let mut misses: Vec<_> = (1..MOST_IN_FLIGHT)
            .map(|it| (self.miss(it as f64), it as f64))
            .collect();
        misses.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(best, workers), (second, _), ..] = misses[..] else {
            return None;
        };
        let count: f64 = self.sums.iter().map(|it| it[0]).sum();
        let variance = (best / count).max(TINY);
        let confidence = if second - best > BELIEVED * variance {
            Confidence::High
        } else {
            Confidence::Low
        };
        (self.miss(MOST_IN_FLIGHT as f64) - best > BELIEVED * variance)
            .then_some((workers, confidence))
    }

    /// The squared error that is left by the best curve for so many workers.
    fn miss(&self, workers: f64) -> f64 {
        let (mut squares, mut products, mut model_squares) = (0.0, 0.0, TINY);
        for (found, [count, sum, sum_of_squares]) in (1..).map(f64::from).zip(self.sums) {
            // The first to wait finds the workers partly done.
            let ahead = (found - workers - HALF)
                .max(HALF * (found - workers))
                .max(0.0);
            let model = 1.0 + ahead / workers;
            squares += sum_of_squares;
            products += model * sum;
            model_squares += model * model * count;
        }
        squares - products * products / model_squares
    }
}
