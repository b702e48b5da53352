//! The signals that hooks and autoscalers hear: soft limit reached, shedding began, recovered.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lengthen;

/// A pool has stopped shedding when it has refused nothing for this long.
const SHEDDING_ENDS_AFTER: Duration = Duration::from_secs(1);

/// Demand must stay at the soft limit this long: it is meant to start servers, not to report bursts.
const SOFT_LIMIT_AFTER: Duration = Duration::from_millis(500);

/// The part of the soft limit below which a pool counts as calm again.
const SOFT_LIMIT_LEAVE: f64 = 0.9;

/// An episode ends after this much calm, so that load near a threshold runs no hook repeatedly.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    SoftLimit,
    Shedding,
    Recovered,
}

/// Gives each signal at most once in an episode of overload, which `Recovered` ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signals {
    shedding_for_another: Duration,
    high_for: Duration,
    calm_for: Duration,
    over_soft_limit: bool,
    shedding_announced: bool,
}

impl Signals {
    pub fn shedding(&self) -> bool {
        !self.shedding_for_another.is_zero()
    }

    pub fn over_soft_limit(&self) -> bool {
        self.over_soft_limit
    }

    /// `load` and `soft_limit` are in demand over capacity. A `degraded` pool has not recovered.
    pub fn update(
        &mut self,
        load: f64,
        soft_limit: f64,
        refused: bool,
        degraded: bool,
        elapsed: Duration,
    ) -> Vec<Signal> {
        self.shedding_for_another = if refused {
            SHEDDING_ENDS_AFTER
        } else {
            self.shedding_for_another.saturating_sub(elapsed)
        };
        let calm = !refused && !degraded && load < soft_limit * SOFT_LIMIT_LEAVE;
        self.high_for = lengthen(self.high_for, load >= soft_limit, elapsed);
        self.calm_for = lengthen(self.calm_for, calm, elapsed);

        let mut signals = Vec::new();
        let soft_limit_reached = self.high_for >= SOFT_LIMIT_AFTER || refused && load >= soft_limit;
        if soft_limit_reached && !self.over_soft_limit {
            self.over_soft_limit = true;
            signals.push(Signal::SoftLimit);
        }
        if refused && !self.shedding_announced {
            self.shedding_announced = true;
            signals.push(Signal::Shedding);
        }
        if self.calm_for >= RECOVERED_AFTER && (self.over_soft_limit || self.shedding_announced) {
            *self = Self::default();
            signals.push(Signal::Recovered);
        }
        signals
    }
}
