//! Decides when the baseline needs checking during an overload.
//!
//! While the server keeps its pace, neither it nor the work has changed, and a rare check will do.

use serde::{Deserialize, Serialize};

use super::hold::Reading;
use crate::control::baseline::Baseline;

/// A probe loses about half an epoch's work, so this spacing costs half a percent.
pub(super) const EPOCHS_BETWEEN_PROBES: u32 = 120;
/// A pause in the server looks like slower work, so a raised baseline is soon checked again.
pub(super) const EPOCHS_TO_RECHECK: u32 = 12;
/// So is one that was learned with more than this share of the workers busy, though less soon.
const BUSY_SHARE: f64 = 0.3;
const EPOCHS_TO_CHECK_BUSY: u32 = 45;
/// For this long after a probe, a rising pace is the limit growing into the capacity.
const EPOCHS_TO_GROW: u32 = 10;
/// Outside these multiples of the proven pace, the work or the server has changed.
const PACE_FELL: f64 = 0.8;
const PACE_ROSE: f64 = 1.35;
/// Below this slowdown the baseline is too high.
const FASTER_THAN_BASELINE: f64 = 0.87;
/// Latency this many times the aim, right after engaging, is more than a bad first guess.
const FAR_OFF: f64 = 1.4;

pub(super) enum Reason {
    Routine,
    Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Suspicion {
    /// The smoothed pace, and what it was when the baseline was last checked.
    pace: f64,
    proven_pace: f64,
    epochs_to_probe: u32,
    epochs_to_grow: u32,
    is_first_guess: bool,
    saw_change: bool,
}

impl Suspicion {
    pub(super) fn on_engaging(capacity: f64, baseline: &Baseline) -> Self {
        let unloaded = baseline.tally();
        let was_busy = unloaded.mean_in_flight() - 0.5 > BUSY_SHARE * capacity * unloaded.mean_s();
        let epochs_to_probe = if !baseline.is_trusted() {
            0
        } else if was_busy && !baseline.is_probed() {
            EPOCHS_TO_CHECK_BUSY
        } else {
            EPOCHS_BETWEEN_PROBES
        };
        Self {
            epochs_to_grow: 0,
            is_first_guess: true,
            ..Self::after_probe(capacity, epochs_to_probe)
        }
    }

    pub(super) fn after_probe(pace: f64, epochs_to_probe: u32) -> Self {
        Self {
            pace,
            proven_pace: pace,
            epochs_to_probe,
            epochs_to_grow: EPOCHS_TO_GROW,
            is_first_guess: false,
            saw_change: false,
        }
    }

    pub(super) fn pace(&self) -> f64 {
        self.pace
    }

    /// Takes an epoch, and tells whether to probe.
    pub(super) fn update(&mut self, reading: &Reading) -> Option<Reason> {
        self.pace = f64::midpoint(self.pace, reading.pace);
        if self.epochs_to_grow > 0 && self.pace > PACE_ROSE * self.proven_pace {
            self.proven_pace = self.pace;
        }
        self.epochs_to_grow = self
            .epochs_to_grow
            .saturating_sub(u32::from(!reading.is_flat));
        self.epochs_to_probe = self.epochs_to_probe.saturating_sub(1);
        self.is_first_guess &= reading.slowdown > FAR_OFF * reading.aim;

        let pace = self.pace / self.proven_pace;
        let sees_change = self.is_first_guess
            || reading.slowdown > reading.aim && pace * reading.pace_leeway < PACE_FELL
            || !reading.is_flat && pace > PACE_ROSE * reading.pace_leeway
            || reading.slowdown < FASTER_THAN_BASELINE - 2.0 * reading.error;
        // The first epoch to see a change may straddle it, and is nothing to compare with.
        let saw_change = std::mem::replace(&mut self.saw_change, sees_change);
        if sees_change {
            saw_change.then_some(Reason::Change)
        } else {
            (self.epochs_to_probe == 0 && !reading.is_flat).then_some(Reason::Routine)
        }
    }
}
