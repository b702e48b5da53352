//! Under overload: moves the limit so that latency stays a little above the baseline.

use serde::{Deserialize, Serialize};

use super::{
    Phase, Tick,
    aim::Aim,
    epoch::Epoch,
    probe::Probe,
    suspicion::{EPOCHS_TO_RECHECK, Reason, Suspicion},
};
use crate::control::{Outcome, baseline::Baseline, tally::Tally};

/// One request at work and one ready to follow it.
pub(super) const MIN_LIMIT: f64 = 2.0;
/// With this share refused, the next request is never long in coming, and need not wait ready.
const DELUGE_SHARE: f64 = 0.87;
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
/// Below this share of the capacity that was just measured, the server has idle workers.
const STARVED: f64 = 0.7;
const MODEST: f64 = 2.0;

/// Requests a second.
#[derive(Clone, Copy)]
pub(super) enum Capacity {
    Measured(f64),
    Guessed(f64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hold {
    limit: f64,
    epoch: Epoch,
    suspicion: Suspicion,
    /// Smoothed, over epochs that found the server busy.
    throughput: f64,
    /// The capacity at engaging, during the first epoch and unless a backlog is out of sight.
    measured_capacity: Option<f64>,
    /// Clients gave up before the first epoch ended, and the server may still be doing their work.
    has_hidden_backlog: bool,
    is_first_epoch: bool,
    flat_epochs: u32,
    /// Epochs in a row with latency clearly below the aim, or if negative, above it.
    off_epochs: i32,
}

/// The figures of a finished epoch.
pub(super) struct Reading {
    pub(super) slowdown: f64,
    pub(super) aim: f64,
    pub(super) error: f64,
    pub(super) is_flat: bool,
    pub(super) pace: f64,
    /// The factor by which chance may have moved the pace.
    pub(super) pace_leeway: f64,
    leverage: f64,
}

impl Hold {
    pub(super) fn engage(capacity: Capacity, tick: &Tick<'_>, baseline: &Baseline) -> Self {
        let (Capacity::Measured(per_second) | Capacity::Guessed(per_second)) = capacity;
        let suspicion = Suspicion::on_engaging(per_second, baseline);
        let hold = Self::new(suspicion, per_second, None, tick, baseline);
        // A far higher limit than the server was at ease with comes from an inflated capacity: under
        // processor sharing the quick requests still get through.
        let is_modest = hold.limit <= MODEST * (baseline.tally().mean_in_flight() + 1.0);
        let is_known = is_modest && matches!(capacity, Capacity::Measured(_));
        Self {
            measured_capacity: is_known.then_some(per_second),
            is_first_epoch: true,
            ..hold
        }
    }

    /// With no `limit`, starts from Little's law: the workers are the pace times the baseline.
    pub(super) fn new(
        suspicion: Suspicion,
        throughput: f64,
        limit: Option<f64>,
        tick: &Tick<'_>,
        baseline: &Baseline,
    ) -> Self {
        let unloaded = baseline.tally();
        let workers = suspicion.pace() * unloaded.mean_s();
        let limit = limit
            .unwrap_or_else(|| Aim::new(workers, unloaded, tick.settings).limit(workers, unloaded));
        Self {
            limit: tick.settings.bound(limit.max(MIN_LIMIT)),
            epoch: Epoch::after_change(tick, unloaded),
            suspicion,
            throughput,
            measured_capacity: None,
            has_hidden_backlog: false,
            is_first_epoch: false,
            flat_epochs: 0,
            off_epochs: 0,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    pub(super) fn throughput(&self) -> f64 {
        self.throughput
    }

    pub(super) fn update(&mut self, tick: &Tick<'_>, baseline: &mut Baseline) -> Option<Phase> {
        self.epoch.add(tick, self.limit());
        if tick.window.ended(Outcome::Abandoned) > 0.0 {
            self.measured_capacity = None;
            self.has_hidden_backlog |= self.is_first_epoch;
        }
        let reading = self.read(baseline.tally(), tick)?;
        let epoch = std::mem::take(&mut self.epoch);
        self.is_first_epoch = false;
        if std::mem::take(&mut self.has_hidden_backlog) && reading.slowdown > reading.aim {
            return None;
        }
        let is_binding = epoch.refused_share() > BINDING_SHARE;

        // Throughput fell with the limit, so the latency that is left is the work's own.
        if is_binding && !reading.is_flat && self.is_starved(&reading) {
            baseline.replace(&epoch.tally);
            let suspicion = Suspicion::after_probe(self.throughput, EPOCHS_TO_RECHECK);
            return Some(Phase::Hold(Self::new(
                suspicion,
                self.throughput,
                None,
                tick,
                baseline,
            )));
        }
        self.measured_capacity = None;
        if is_binding && (!reading.is_flat || epoch.throughput() > self.throughput) {
            self.throughput = f64::midpoint(self.throughput, epoch.throughput());
        }
        if let Some(reason) = self.suspicion.update(&reading).filter(|_| is_binding) {
            let limit = matches!(reason, Reason::Routine).then_some(self.limit);
            return Some(Phase::Probe(Probe::below(
                epoch.tally,
                self.throughput,
                limit,
                tick,
                baseline,
            )));
        }

        if epoch.refused_share() > 0.0 || reading.slowdown > reading.aim {
            let step = self.step(&reading);
            let floor = if epoch.refused_share() > DELUGE_SHARE {
                1.0
            } else {
                MIN_LIMIT
            };
            self.limit = tick.settings.bound((self.limit * (1.0 + step)).max(floor));
            if step.abs() > SMALL_CHANGE {
                self.epoch = Epoch::after_change(tick, baseline.tally());
            }
        }
        None
    }

    /// Ends the epoch when its latency is known precisely, or is plainly off.
    fn read(&self, unloaded: &Tally, tick: &Tick<'_>) -> Option<Reading> {
        let error = self.epoch.error(unloaded)?;
        let tally = &self.epoch.tally;
        let aim = Aim::new(
            self.suspicion.pace() * unloaded.mean_s(),
            unloaded,
            tick.settings,
        );
        let slowdown = aim.measure(tally, unloaded);
        let variability = unloaded.variability().max(tally.variability());
        let reading = Reading {
            slowdown,
            aim: aim.slowdown,
            error,
            is_flat: slowdown < 1.0 + FLAT_SHARE * (aim.slowdown - 1.0),
            pace: tally.pace(),
            pace_leeway: (2.0 * (variability / tally.count()).sqrt()).exp(),
            leverage: aim.leverage(tally),
        };
        let is_plainly_off = (slowdown / aim.slowdown).ln().abs() > 0.1 + 3.0 * error
            || error < 0.2 && self.is_starved(&reading);
        (self.epoch.is_precise(error) || is_plainly_off).then_some(reading)
    }

    fn is_starved(&self, reading: &Reading) -> bool {
        self.measured_capacity
            .is_some_and(|capacity| reading.pace * reading.pace_leeway < STARVED * capacity)
    }

    /// The share by which to change the limit: the gradient rule, hurried when it gets nowhere.
    fn step(&mut self, reading: &Reading) -> f64 {
        let gradient = reading.aim / reading.slowdown - 1.0;
        let side = if gradient.abs() > reading.error {
            gradient.signum() as i32
        } else {
            0
        };
        self.off_epochs = if side == self.off_epochs.signum() {
            self.off_epochs.saturating_add(side)
        } else {
            side
        };
        self.flat_epochs = if reading.is_flat {
            self.flat_epochs.saturating_add(1)
        } else {
            0
        };

        let haste = f64::from(self.off_epochs.unsigned_abs().saturating_sub(1)).exp2();
        let step = GAIN * (reading.leverage * haste).min(1.0) * gradient;
        match self.flat_epochs {
            0 | 1 => step,
            streak => step.max(FIRST_GROWTH * f64::from(streak - 2).exp2()),
        }
        .clamp(-0.5, 1.0)
    }
}
