//! How much queueing to allow under overload.

use crate::control::{Settings, tally::Tally};

/// The allowance as a share of the workers is at least this, or noise in the baseline could hide
/// it, and at most this, which keeps the median below twice the unloaded one.
const MIN_SHARE: f64 = 0.25;
const MAX_SHARE: f64 = 0.5;
/// Spread-out latencies need a longer queue to keep the workers busy: up to this much longer.
const SPREAD_BONUS: f64 = 0.3;
/// Whatever is asked for, the controller must see some queue to know that it is at capacity.
const MIN_ASKED_SHARE: f64 = 0.05;

pub(super) struct Aim {
    /// The latency to hold, over the baseline.
    pub(super) slowdown: f64,
    /// Whether that is of mean latencies, as the operator's settings are, or of typical ones.
    is_of_means: bool,
}

impl Aim {
    /// For a server that can work on `workers` requests at once.
    pub(super) fn new(workers: f64, unloaded: &Tally, settings: &Settings) -> Self {
        let by_target = settings
            .latency_target
            .map(|target| target.as_secs_f64() / unloaded.mean_s() - 1.0);
        let by_allowance = settings
            .queue_allowance
            .map(|allowance| f64::from(allowance) / workers.max(1.0));
        let asked = by_target.into_iter().chain(by_allowance).reduce(f64::min);
        let share = asked.map_or_else(
            || {
                workers.sqrt().recip().clamp(MIN_SHARE, MAX_SHARE)
                    * (1.0 + SPREAD_BONUS * unloaded.spread().min(1.0))
            },
            |share| share.max(MIN_ASKED_SHARE),
        );
        Self {
            slowdown: 1.0 + share,
            is_of_means: asked.is_some(),
        }
    }

    /// The slowdown of `tally`, to compare with [`Self::slowdown`].
    pub(super) fn measure(&self, tally: &Tally, unloaded: &Tally) -> f64 {
        if self.is_of_means {
            tally.mean_s() / unloaded.mean_s()
        } else {
            tally.slowdown_over(unloaded)
        }
    }

    /// What a change in the measured latency is worth as a share of the mean. Waiting adds the same
    /// time to every request, which is much for the typical one when a few slow ones make the mean.
    pub(super) fn leverage(&self, tally: &Tally) -> f64 {
        if self.is_of_means {
            1.0
        } else {
            (tally.typical_s() / tally.mean_s()).min(1.0)
        }
    }

    pub(super) fn limit(&self, workers: f64, unloaded: &Tally) -> f64 {
        workers * (1.0 + (self.slowdown - 1.0) * self.leverage(unloaded))
    }
}
