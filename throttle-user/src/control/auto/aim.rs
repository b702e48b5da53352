//! How much queueing to allow under overload: just enough to keep the workers busy.

use super::Tick;
use crate::control::{
    baseline::{Baseline, FLAT, Unloaded},
    replay::Model,
    stats::LatencyStats,
};

/// The share of the workers' time that may go idle for want of a longer queue, and the most that
/// may for the sake of latency. Only with one or two workers do the two conflict.
const IDLE_SHARE: f64 = 0.01;
const MAX_IDLE_SHARE: f64 = 0.17;
/// The longest wait, over the typical unloaded latency. It keeps the median below twice that.
const MAX_WAIT: f64 = 0.7;
/// Where latency steers the limit, a shorter wait cannot be told from an error in the baseline.
const MIN_WAIT: f64 = 0.25;
/// Whatever the operator asks for, some queue must be seen to know that the server is at capacity.
const MIN_ASKED_WAIT: f64 = 0.05;

pub(super) struct Aim {
    workers: f64,
    unloaded: Unloaded,
    /// Requests that may wait.
    queue: f64,
    /// The operator's settings are about mean latencies, and the default about typical ones.
    is_asked: bool,
}

impl Aim {
    /// For a server that can work on `workers` requests like `recent` at once.
    pub(super) fn new(
        workers: f64,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &Baseline,
    ) -> Self {
        let unloaded = baseline.unloaded(recent);
        let (mean_s, workers) = (unloaded.all.mean_s(), workers.max(1.0));
        let load = tick.demand / tick.counted().map_or(workers / mean_s, |it| it.1);
        let by_target =
            (tick.settings.latency_target).map(|it| workers * (it.as_secs_f64() / mean_s - 1.0));
        let by_allowance = tick.settings.queue_allowance.map(f64::from);
        let asked = by_target.into_iter().chain(by_allowance).reduce(f64::min);
        let queue = asked.map_or_else(
            || {
                // Sharing slows down only those that are in the server while the places are taken.
                let taken = match tick.model {
                    Some(Model::Shared(_)) => 1.0 - 0.5 / load.max(1.0),
                    _ => 1.0,
                };
                let longest = MAX_WAIT * workers * (unloaded.typical_s / mean_s).min(1.0) / taken;
                let shortest = queue_to_stay_busy(workers, load, MAX_IDLE_SHARE);
                // Under a mild overload, very uneven work must queue up for the lulls.
                let waits_turn = matches!(tick.model, Some(Model::Queue(_) | Model::EventLoop));
                let lumpiness = f64::from(waits_turn) * (unloaded.all.variability() - 1.0).max(0.0);
                let shortest = shortest * (1.0 + lumpiness / load.max(1.0));
                queue_to_stay_busy(workers, load, IDLE_SHARE)
                    .min(longest)
                    .max(shortest)
            },
            |queue| queue.max(MIN_ASKED_WAIT * workers),
        );
        Self {
            workers,
            unloaded,
            queue,
            is_asked: asked.is_some(),
        }
    }

    /// The limit, when the workers are counted. One more than they are shows if there are more.
    pub(super) fn exact_limit(&self) -> f64 {
        self.workers + self.queue.round().max(1.0)
    }

    /// The limit to start from, when they are not.
    pub(super) fn first_limit(&self) -> f64 {
        self.workers * (1.0 + (self.slowdown() - 1.0) * self.leverage())
    }

    /// The latency to hold, over the baseline.
    pub(super) fn slowdown(&self) -> f64 {
        let wait = self.queue / self.workers;
        if self.is_asked {
            return 1.0 + wait;
        }
        // Some of the queue's places are empty at any time, and more of them the fewer there are.
        let least = MIN_WAIT * (1.0 + 0.3 * self.unloaded.spread.min(1.0));
        1.0 + (0.75 * wait / self.leverage()).clamp(least, FLAT * MAX_WAIT)
    }

    /// The same with up to `extra_wait` more, as far as the longest wait allows.
    pub(super) fn slowdown_with(&self, extra_wait: f64) -> f64 {
        let most = if self.is_asked { 1.0 } else { 1.0 + MAX_WAIT };
        (self.slowdown() + extra_wait)
            .min(most)
            .max(self.slowdown())
    }

    /// The slowdown of `stats`, to compare with [`Self::slowdown`].
    pub(super) fn measure(&self, stats: &LatencyStats, baseline: &Baseline) -> f64 {
        if self.is_asked {
            stats.all.mean_s() / self.unloaded.all.mean_s()
        } else {
            baseline.slowdown(stats)
        }
    }

    /// What a change in the measured latency is worth as a share of the mean. Waiting adds the same
    /// time to every request, which is much for the typical one when a few slow ones make the mean.
    pub(super) fn leverage(&self) -> f64 {
        if self.is_asked {
            1.0
        } else {
            (self.unloaded.typical_s / self.unloaded.all.mean_s()).min(1.0)
        }
    }
}

/// By the M/M/c/K queue, in which each further place is `load` times as likely to be the last taken.
fn queue_to_stay_busy(workers: f64, load: f64, idle_share: f64) -> f64 {
    let load = load.max(1.01);
    let (mut weight, mut whole, mut idle) = (1.0, 0.0, 0.0);
    for free in (1..=workers.round().min(100.0) as u32).map(f64::from) {
        weight *= (workers - free + 1.0) / (workers * load);
        whole += weight;
        idle += weight * free / workers;
    }
    let wanted = (idle / idle_share - whole).max(1.0);
    ((wanted * (load - 1.0) + 1.0).log(load) - 1.0).ceil()
}
