//! Shrinks the limit for a server that answers nothing.

use serde::{Deserialize, Serialize};

use super::{Tick, hold::MIN_LIMIT, watch::chance_queue};
use crate::control::{Outcome, baseline::Baseline};

/// Silence is a stall after this long, and this many horizons.
const PATIENCE_S: f64 = 0.5;
const PATIENCE_HORIZONS: f64 = 8.0;
/// A server that has never answered may serve nothing but long polls.
const FIRST_PATIENCE_S: f64 = 60.0;
/// Requests must have come in this many windows, so that one burst of long polls is no stall.
const WINDOWS_WITH_ARRIVALS: u32 = 5;
/// This many clients that gave up are evidence enough.
const TIMEOUTS: f64 = 5.0;
const HALVING_S: f64 = 0.25;

/// Counts from the latest reply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stall {
    limit: Option<f64>,
    waited_s: f64,
    admitted: f64,
    abandoned: f64,
    windows_with_arrivals: u32,
}

impl Stall {
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.map(|limit| limit as u32)
    }

    pub(super) fn update(&mut self, tick: &Tick<'_>, baseline: &Baseline) {
        let window = tick.window;
        if window.replies() >= 0.5 {
            *self = Self::default();
            return;
        }
        let abandoned = window.ended(Outcome::Abandoned);
        if window.waiting == 0 && abandoned == 0.0 {
            return;
        }
        self.waited_s += tick.elapsed_s;
        self.admitted += window.admitted as f64;
        self.abandoned += abandoned;
        self.windows_with_arrivals = self
            .windows_with_arrivals
            .saturating_add(u32::from(window.admitted > 0));

        if let Some(limit) = &mut self.limit {
            *limit = (*limit * (-tick.elapsed_s / HALVING_S).exp2()).max(MIN_LIMIT);
        } else if self.is_evident(baseline) {
            self.limit = Some(f64::from(window.in_flight).max(MIN_LIMIT));
        }
    }

    fn is_evident(&self, baseline: &Baseline) -> bool {
        let unloaded = baseline.tally();
        let patience_s = if unloaded.is_empty() {
            FIRST_PATIENCE_S
        } else {
            PATIENCE_S.max(PATIENCE_HORIZONS * unloaded.horizon_s())
        };
        let is_overdue = self.waited_s > patience_s && self.admitted > chance_queue(baseline);
        let times_out = self.waited_s > PATIENCE_S && self.abandoned >= TIMEOUTS;
        self.windows_with_arrivals >= WINDOWS_WITH_ARRIVALS && (is_overdue || times_out)
    }
}
