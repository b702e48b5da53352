//! Under overload: finds the fewest requests in flight at which the server does all that it can.
//!
//! Work is counted in baselines, so its rate is a number of busy workers. By Little's law that is
//! the knee, if the baselines are right and the server is a pool. Where either is in doubt, the knee
//! is lowered until throughput falls, and raised for as long as throughput follows.

use serde::{Deserialize, Serialize};

use super::{
    Baselines,
    epoch::{Busy, Epoch},
};
use crate::{
    observe::Observation,
    stats::{ALIKE, HALF, LIKELY, PRECISION, SLOW, SURE, TINY},
};

/// A smaller loss of throughput is not worth a longer queue.
const TOLERANCE: f64 = 0.04;
/// Requests that are half done at either end of an epoch blur it by this part of one latency.
/// In a pool with a long queue, most of them have not begun.
const EDGE: f64 = 0.35;
const POOL_EDGE: f64 = 0.1;
/// A knee that has been found stands for about this many epochs. Probes that far apart cost 0.2%.
const EPOCHS_PROVEN: f64 = 300.0;

/// What the next epoch is to show.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum Trial {
    #[default]
    None,
    /// That the last one's lack of throughput was no mere pause.
    Recheck,
    /// That throughput has held at a lower knee. It was `from` before, or zero.
    Lowered { from: f64 },
    /// That it has risen at a higher one.
    Raised { from: f64, busy: Busy },
    /// That it goes on rising, as when workers have been added.
    Growing,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Knee {
    pub(super) in_flight: f64,
    /// The most that the server has been seen to do.
    pub(super) most: Busy,
    trial: Trial,
    /// Whether the baselines are known to hold no waiting.
    is_trusted: bool,
    /// Whether the server takes its requests in turn, so that few are half done at any time.
    is_pool: bool,
    /// Until the next probe.
    epochs_left: f64,
    #[serde(skip)]
    epoch: Epoch,
    /// An epoch begins when a request that came after this has been answered.
    #[serde(skip)]
    changed_s: Option<f64>,
}

impl Knee {
    pub(super) fn new(in_flight: f64, most: Busy, is_trusted: bool, is_pool: bool) -> Self {
        Self {
            in_flight,
            is_pool,
            most,
            trial: Trial::Lowered { from: 0.0 },
            is_trusted,
            ..Self::default()
        }
    }

    pub(super) fn is_probing(&self) -> bool {
        !matches!(self.trial, Trial::None | Trial::Recheck)
    }

    /// A measurement has given the knee. Should it fail, the search goes on from there.
    pub(super) fn adopt(&mut self, workers: f64, now_s: f64) {
        (self.in_flight, self.most.workers, self.is_trusted) = (workers, workers, true);
        self.lower_to(workers, now_s);
    }

    pub(super) fn restart(&mut self, now_s: f64) {
        (self.epoch, self.changed_s) = (Epoch::default(), Some(now_s));
    }

    /// Takes a window in which the limit was in use.
    pub(super) fn update(
        &mut self,
        seen: &Observation,
        baselines: &mut Baselines,
        idle_s: f64,
        longest_wait_s: f64,
    ) {
        if let Some(changed_s) = self.changed_s {
            let has_settled = seen.work().any(|it| it.arrived_s > changed_s);
            self.changed_s = Some(changed_s).filter(|_| !has_settled);
            return;
        }
        self.epoch.add(seen, baselines, idle_s);
        let Some(mut busy) = self.conclusion() else {
            return;
        };
        let epoch = std::mem::take(&mut self.epoch);
        let (gap, slowdown) = ((busy.workers / self.most.workers).ln(), epoch.slowdown());
        let margin = TOLERANCE + busy.error.hypot(self.most.error);
        // Nothing takes less than its baseline. And where a lower knee has cost much, nothing waited.
        let is_quicker = slowdown * ALIKE * (1.0 + busy.error) < 1.0;
        let is_below = gap < -margin - HALF * ALIKE.ln() && self.was_lowered_into_the_work(gap);
        if is_quicker || is_below {
            baselines.stretch(slowdown);
            busy.workers *= slowdown;
            self.most.workers *= slowdown;
            self.is_trusted = is_below;
        }
        let has_no_queue = self.is_trusted
            && !is_below
            && epoch.refused > 0.0
            && slowdown * (1.0 + LIKELY * baselines.error()) < 1.0 + TOLERANCE;
        if gap > margin || has_no_queue {
            self.gain(busy, slowdown, seen.now_s);
        } else if epoch.refused == 0.0 || epoch.was_sifted() {
            // Demand set the pace, or the choice of whom to refuse did.
        } else if gap < -margin {
            self.make_up(busy, &epoch, longest_wait_s, seen.now_s);
        } else {
            let is_cheap = epoch.is_quick() && self.in_flight > SLOW * busy.workers;
            let step = if is_quicker || is_cheap || self.is_far_above() {
                SLOW
            } else {
                ALIKE * ALIKE
            };
            self.keep(busy, baselines.error(), step, seen.now_s);
        }
    }

    /// The epoch's throughput, once it is known well enough, or is plainly not what it was.
    fn conclusion(&self) -> Option<Busy> {
        let has_queue = self.is_far_above() || !self.is_trusted;
        let edge = if self.is_pool && has_queue {
            POOL_EDGE
        } else {
            EDGE
        };
        let busy = self.epoch.busy(edge * self.epoch.latency_s());
        let gap = (busy.workers / self.most.workers).ln().abs();
        let is_plainly_off = gap > TOLERANCE + SURE * busy.error.hypot(self.most.error)
            && busy.error < (ALIKE - 1.0) * gap.max(1.0);
        let roughness = if self.is_pool && self.is_far_above() {
            SLOW
        } else {
            1.0
        };
        ((busy.error < roughness * PRECISION || is_plainly_off) && self.epoch.is_long_enough())
            .then_some(busy)
    }

    fn is_far_above(&self) -> bool {
        self.in_flight > SLOW * SLOW * self.most.workers
    }

    /// Whether the knee is now no more than Little's law gives, or throughput has fallen with it.
    fn was_lowered_into_the_work(&self, gap: f64) -> bool {
        let Trial::Lowered { from } = self.trial else {
            return false;
        };
        self.in_flight < ALIKE * self.most.workers
            || from > self.in_flight && gap < HALF * (self.in_flight / from).ln()
    }

    /// The server has done more than it was known to. While nothing waits, it may do far more.
    fn gain(&mut self, busy: Busy, slowdown: f64, now_s: f64) {
        let is_prompt = slowdown < ALIKE.sqrt() * (1.0 + busy.error)
            && (self.is_trusted || matches!(self.trial, Trial::Growing));
        self.most = busy;
        self.in_flight = if is_prompt { SLOW } else { 1.0 } * self.in_flight.max(busy.workers);
        // The work may have become quicker instead.
        (self.is_trusted, self.epochs_left) = (false, 0.0);
        self.begin(Trial::Growing, now_s);
    }

    /// It has done less.
    fn make_up(&mut self, busy: Busy, epoch: &Epoch, longest_wait_s: f64, now_s: f64) {
        let from = self.in_flight;
        match self.trial {
            Trial::None | Trial::Growing => self.begin(Trial::Recheck, now_s),
            // Workers were lost or the work is slower. Only a lower knee can tell which.
            Trial::Recheck => {
                self.most = busy;
                self.lower_to(busy.workers.max(from / SLOW / SLOW).min(from), now_s);
            }
            Trial::Lowered { from: higher } => {
                // The first backlog may have promised too much, and a long queue would do harm.
                let highest = epoch
                    .in_flight_for(self.most.workers, longest_wait_s)
                    .max(higher)
                    .max(from);
                let needed = epoch.in_flight().max(from) * self.most.workers / busy.workers;
                self.in_flight = needed.min(highest);
                self.begin(Trial::Raised { from, busy }, now_s);
            }
            Trial::Raised { busy: before, .. }
                if busy.workers > before.workers * (1.0 + TOLERANCE) =>
            {
                self.most = busy;
                self.settle(now_s);
            }
            Trial::Raised { from: lower, .. } => {
                self.most = busy;
                self.lower_to(lower, now_s);
            }
        }
    }

    /// It has done as much as ever, so a lower knee may do.
    fn keep(&mut self, busy: Busy, baselines_error: f64, step: f64, now_s: f64) {
        if matches!(self.trial, Trial::Raised { .. }) && !self.is_far_above() {
            return self.settle(now_s);
        }
        if busy.error < self.most.error || matches!(self.trial, Trial::None) {
            let weight = self.most.error.powi(2) / self.most.error.hypot(busy.error).powi(2);
            self.most.workers += weight * (busy.workers - self.most.workers);
            self.most.error = self.most.error.min(busy.error);
        }
        self.epochs_left -= 1.0;
        let floor = if self.is_trusted {
            self.most.upper(baselines_error)
        } else {
            1.0
        };
        if self.epochs_left > 0.0 {
            self.trial = Trial::None;
            self.in_flight = self.in_flight.max(self.most.workers);
        } else if self.in_flight > ALIKE * floor.max(1.0) {
            self.lower_to(floor.max(self.in_flight / step), now_s);
        } else {
            self.in_flight = self.in_flight.min(self.most.upper(baselines_error));
            self.settle(now_s);
        }
        if self.epochs_left > 0.0 && self.epochs_left <= 1.0 {
            self.is_trusted = false;
        }
    }

    /// Replicas that were surged together must not probe together. No two have the same error.
    fn settle(&mut self, now_s: f64) {
        self.epochs_left = EPOCHS_PROVEN * (1.0 + (self.most.error / TINY).fract());
        self.begin(Trial::None, now_s);
    }

    fn lower_to(&mut self, in_flight: f64, now_s: f64) {
        let from = std::mem::replace(&mut self.in_flight, in_flight);
        self.begin(Trial::Lowered { from }, now_s);
    }

    fn begin(&mut self, trial: Trial, now_s: f64) {
        self.trial = trial;
        self.restart(now_s);
    }
}
