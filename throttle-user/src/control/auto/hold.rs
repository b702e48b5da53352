//! Under overload: moves the limit so that latency stays a little above the baseline.

use serde::{Deserialize, Serialize};

use super::{Phase, Tick, aim::Aim, epoch::Epoch, probe::Probe};
use crate::control::{baseline::Baseline, tally::Tally};

/// One request at work and one ready to follow it.
pub(super) const MIN_LIMIT: f64 = 2.0;
/// The share of an error that one epoch corrects.
const GAIN: f64 = 0.7;
/// Latency is flat below this share of the allowed queueing.
const FLAT_SHARE: f64 = 0.33;
/// The growth in the second flat epoch in a row. It doubles with each further one.
const FIRST_GROWTH: f64 = 0.25;
/// A smaller change of the limit needs no time to settle.
const SMALL_CHANGE: f64 = 0.15;
/// The limit binds when it refuses this share.
const BINDING_SHARE: f64 = 0.03;
/// Outside these multiples of the proven pace, the work or the server has changed.
const PACE_FELL: f64 = 0.8;
const PACE_ROSE: f64 = 1.35;
/// Below this slowdown the baseline is too high.
const FASTER_THAN_BASELINE: f64 = 0.87;
/// Latency this many times the aim, right after engaging, is more than a bad first guess.
const FAR_OFF: f64 = 1.4;
/// A probe loses about half an epoch's work, so this spacing costs half a percent.
pub(super) const EPOCHS_BETWEEN_PROBES: u32 = 120;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hold {
    limit: f64,
    epoch: Epoch,
    /// Smoothed, over epochs in which the limit was binding.
    throughput: f64,
    /// Smoothed [`Tally::pace`], and what it was when the baseline was last checked.
    pace: f64,
    proven_pace: f64,
    flat_epochs: u32,
    epochs_to_probe: u32,
    is_first_epoch: bool,
}

impl Hold {
    /// Starts from Little's law: the workers are the capacity times the unloaded latency.
    pub(super) fn engage(capacity: f64, tick: &Tick<'_>, baseline: &Baseline) -> Self {
        let epochs_to_probe = if baseline.is_trusted() {
            EPOCHS_BETWEEN_PROBES
        } else {
            0
        };
        Self {
            is_first_epoch: true,
            ..Self::resume(capacity, capacity, None, epochs_to_probe, tick, baseline)
        }
    }

    pub(super) fn resume(
        pace: f64,
        throughput: f64,
        limit: Option<f64>,
        epochs_to_probe: u32,
        tick: &Tick<'_>,
        baseline: &Baseline,
    ) -> Self {
        let unloaded = baseline.tally();
        let workers = pace * unloaded.mean_s();
        let limit = limit
            .unwrap_or_else(|| Aim::new(workers, unloaded, tick.settings).limit(workers, unloaded));
        Self {
            limit: tick.settings.bound(limit.max(MIN_LIMIT)),
            epoch: Epoch::after_change(tick, unloaded),
            throughput,
            pace,
            proven_pace: pace,
            flat_epochs: 0,
            epochs_to_probe,
            is_first_epoch: false,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    pub(super) fn throughput(&self) -> f64 {
        self.throughput
    }

    pub(super) fn update(&mut self, tick: &Tick<'_>, baseline: &Baseline) -> Option<Phase> {
        let unloaded = baseline.tally();
        self.epoch.add(tick, self.limit());
        let error = self.epoch.error(unloaded)?;
        let aim = Aim::new(self.pace * unloaded.mean_s(), unloaded, tick.settings);
        let slowdown = aim.measure(&self.epoch.tally, unloaded);
        let is_plainly_off = (slowdown / aim.slowdown).ln().abs() > 0.1 + 3.0 * error;
        if !self.epoch.is_precise(error) && !is_plainly_off {
            return None;
        }

        let epoch = std::mem::take(&mut self.epoch);
        let is_flat = slowdown < 1.0 + FLAT_SHARE * (aim.slowdown - 1.0);
        let is_binding = epoch.refused_share() > BINDING_SHARE;
        if is_binding {
            self.throughput = f64::midpoint(self.throughput, epoch.throughput());
        }
        self.pace = f64::midpoint(self.pace, epoch.tally.pace());
        self.epochs_to_probe = self.epochs_to_probe.saturating_sub(1);

        let is_routine = self.epochs_to_probe == 0;
        let is_in_doubt = slowdown > aim.slowdown && self.pace < PACE_FELL * self.proven_pace
            || !is_flat && self.pace > PACE_ROSE * self.proven_pace
            || slowdown < FASTER_THAN_BASELINE - 2.0 * error
            || std::mem::take(&mut self.is_first_epoch) && slowdown > FAR_OFF * aim.slowdown;
        if is_binding && (is_routine || is_in_doubt) {
            let limit = (!is_in_doubt).then_some(self.limit);
            let probe = Probe::below(epoch.tally, self.throughput, limit, tick, baseline);
            return Some(Phase::Probe(probe));
        }

        let refused_any = epoch.refused_share() > 0.0;
        self.flat_epochs = if is_flat && refused_any {
            self.flat_epochs + 1
        } else {
            0
        };
        if refused_any || slowdown > aim.slowdown {
            let step = GAIN * aim.leverage(&epoch.tally) * (aim.slowdown / slowdown - 1.0);
            self.adjust(step, tick, unloaded);
        }
        None
    }

    fn adjust(&mut self, step: f64, tick: &Tick<'_>, unloaded: &Tally) {
        let step = match self.flat_epochs {
            0 | 1 => step,
            streak => step.max(FIRST_GROWTH * f64::from(streak - 2).exp2()),
        }
        .clamp(-0.5, 1.0);
        self.limit = tick
            .settings
            .bound((self.limit * (1.0 + step)).max(MIN_LIMIT));
        if step.abs() > SMALL_CHANGE {
            self.epoch = Epoch::after_change(tick, unloaded);
        }
    }
}
