//! The length of each window, the demand in it, and whether refusals are going on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::stats::{Average, BRIEF_S};

/// How often a controller should be updated.
pub const TICK: Duration = Duration::from_millis(50);
/// Refusals come in clumps, and "shedding" should not flicker between them.
const SHEDDING_HOLD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gauge {
    now: Option<Duration>,
    since_refusal: Option<Duration>,
    demand: Average,
}

impl Gauge {
    /// Counts a window and returns its length. The first, and the first after a reboot, is a [`TICK`].
    pub(crate) fn count(&mut self, now: Duration, admitted: u64, refused: u64) -> Duration {
        let previous = self.now.replace(now);
        let elapsed = previous.and_then(|it| now.checked_sub(it)).unwrap_or(TICK);
        let offered = admitted as f64 + refused as f64;
        self.demand.add(offered, elapsed.as_secs_f64(), BRIEF_S);
        self.since_refusal = match refused {
            0 => self.since_refusal.map(|it| it.saturating_add(elapsed)),
            _ => Some(Duration::ZERO),
        };
        elapsed
    }

    pub(crate) fn demand(&self) -> f64 {
        self.demand.mean()
    }

    pub(crate) fn load(&self, capacity: Option<f64>) -> f64 {
        capacity
            .filter(|&capacity| capacity > 0.0)
            .map_or(0.0, |capacity| self.demand() / capacity)
    }

    pub(crate) fn refused_lately(&self) -> bool {
        self.since_refusal.is_some_and(|it| it < SHEDDING_HOLD)
    }
}
