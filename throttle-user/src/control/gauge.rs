//! Smoothed rates of demand and throughput.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Long enough to smooth a window's count, short enough to show a surge within a second.
const MEMORY_S: f64 = 0.4;
/// Refusals come in clumps, and "shedding" should not flicker between them.
const SHEDDING_HOLD: Duration = Duration::from_secs(1);
/// Stands in for the length of the first window, and of the first after a reboot.
const USUAL_WINDOW: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Gauge {
    now: Option<Duration>,
    since_refusal: Option<Duration>,
    span_s: f64,
    offered: f64,
}

impl Gauge {
    /// Counts a window and returns its length.
    pub(super) fn count(&mut self, now: Duration, admitted: u64, refused: u64) -> Duration {
        let previous = self.now.replace(now);
        let elapsed = previous
            .and_then(|previous| now.checked_sub(previous))
            .unwrap_or(USUAL_WINDOW);
        let kept = (-elapsed.as_secs_f64() / MEMORY_S).exp();
        self.span_s = self.span_s * kept + elapsed.as_secs_f64();
        self.offered = self.offered * kept + admitted as f64 + refused as f64;
        self.since_refusal = match refused {
            0 => self
                .since_refusal
                .map(|since| since.saturating_add(elapsed)),
            _ => Some(Duration::ZERO),
        };
        elapsed
    }

    pub(super) fn demand(&self) -> f64 {
        self.offered / self.span_s.max(f64::EPSILON)
    }

    pub(super) fn load(&self, capacity: Option<f64>) -> f64 {
        capacity
            .filter(|&capacity| capacity > 0.0)
            .map_or(0.0, |capacity| self.demand() / capacity)
    }

    pub(super) fn refused_lately(&self) -> bool {
        self.since_refusal
            .is_some_and(|since| since < SHEDDING_HOLD)
    }
}

/// A rate of events, over as long as it takes to know it well.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Rate {
    span_s: f64,
    count: f64,
}

impl Rate {
    /// Its memory is the time in which `events` happen at `per_second`, and at least [`MEMORY_S`].
    pub(super) fn add(&mut self, count: f64, elapsed_s: f64, events: f64, per_second: f64) {
        let per_second = per_second.max(self.per_second());
        let kept = (-elapsed_s * (per_second / events).min(MEMORY_S.recip())).exp();
        self.span_s = self.span_s * kept + elapsed_s;
        self.count = self.count * kept + count;
    }

    pub(super) fn per_second(&self) -> f64 {
        self.count / self.span_s.max(f64::EPSILON)
    }
}
