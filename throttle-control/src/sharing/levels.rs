//! Degradation levels, with hysteresis.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lengthen;

/// Demand must stay at a level's threshold this long, so that one burst switches nothing off.
const ENTER_AFTER: Duration = Duration::from_millis(500);

/// When one level is entered and left, in demand over capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub enter: f64,
    pub leave: f64,
    /// How long demand must stay below `leave`.
    pub hold: Duration,
}

/// The current level: 0 for normal service, else 1 + its index among the thresholds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Levels {
    current: usize,
    above_for: Duration,
    below_for: Duration,
}

impl Levels {
    pub fn current(&self) -> usize {
        self.current
    }

    /// Rises at once to the highest level that `load` calls for, and comes down one at a time.
    /// Returns whether the level changed.
    pub fn update(&mut self, thresholds: &[Threshold], load: f64, elapsed: Duration) -> bool {
        let before = self.current;
        self.current = self.current.min(thresholds.len());
        let wanted = thresholds.iter().rposition(|level| load >= level.enter);
        let wanted = wanted.map_or(0, |index| index + 1);
        let level = self.current.checked_sub(1).map(|index| thresholds[index]);
        self.above_for = lengthen(self.above_for, wanted > self.current, elapsed);
        let is_below = level.is_some_and(|it| load < it.leave);
        self.below_for = lengthen(self.below_for, is_below, elapsed);

        if self.above_for >= ENTER_AFTER {
            self.current = wanted;
        } else if is_below && level.is_some_and(|it| self.below_for >= it.hold) {
            self.current -= 1;
        }
        if self.current != before {
            (self.above_for, self.below_for) = (Duration::ZERO, Duration::ZERO);
        }
        self.current != before
    }
}
