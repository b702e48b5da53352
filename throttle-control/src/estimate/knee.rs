//! Under overload: finds the fewest requests in flight at which the server does all that it can.
//!
//! Work is counted in baselines, so its rate is a number of busy workers. By Little's law that is
//! the knee, if the baselines are right and the server is a pool. Where either is in doubt, the knee
//! is lowered until throughput falls, and raised for as long as throughput follows.

use serde::{Deserialize, Serialize};

use super::{
    Baselines,
    backlog::SLOW,
    baselines::ALIKE,
    epoch::{Busy, Epoch},
};
use crate::{
    observe::Observation,
    stats::{SURE, TINY},
};

/// An epoch ends when it knows the throughput to this share, or sooner if that is plainly off.
const PRECISION: f64 = 0.03;
/// A smaller loss of throughput is not worth a longer queue.
const TOLERANCE: f64 = 0.04;
/// Requests that are half done at either end of an epoch blur it by this part of one latency.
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
    pub(super) fn adopt(&mut self, in_flight: f64, busy: f64, now_s: f64) {
        (self.in_flight, self.most.workers, self.is_trusted) = (in_flight, busy, true);
        self.lower_to(in_flight, now_s);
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
        let mut busy = self
            .epoch
            .busy(if self.is_pool { POOL_EDGE } else { EDGE } * self.epoch.latency_s());
        let gap = (busy.workers / self.most.workers).ln();
        let is_plainly_off = gap.abs() > TOLERANCE + SURE * busy.error.hypot(self.most.error);
        // Far above a pool's knee, a rough figure will do.
        let is_far = self.in_flight > SLOW * SLOW * self.most.workers;
        let precision = if is_far && self.is_pool {
            SLOW * PRECISION
        } else {
            PRECISION
        };
        if busy.error > precision && !is_plainly_off
            || busy.error > (ALIKE - 1.0) * gap.abs().max(1.0)
            || !self.epoch.is_long_enough()
        {
            return;
        }
        let epoch = std::mem::take(&mut self.epoch);
        let margin = TOLERANCE + busy.error.hypot(self.most.error);
        // Nothing takes less than its baseline. And where a lower knee has cost much, nothing waited.
        let is_quicker = epoch.slowdown() * ALIKE * (1.0 + busy.error) < 1.0;
        let is_below = matches!(self.trial, Trial::Lowered { from } if gap < -margin - ALIKE.ln() / 2.0 && (self.in_flight < ALIKE * self.most.workers || gap < (self.in_flight / from).ln() / 2.0 && from > self.in_flight));
        if is_quicker || is_below {
            baselines.stretch(epoch.slowdown());
            busy.workers *= epoch.slowdown();
            self.most.workers *= epoch.slowdown();
            self.is_trusted = is_below;
        }
        let has_no_queue =
            epoch.slowdown() < 1.0 + TOLERANCE && self.may_grow() && !is_below && gap > 0.0;
        if gap > margin || has_no_queue {
            self.gain(busy, &epoch, seen.now_s);
        } else if epoch.refused == 0.0 {
            // Demand set the pace.
        } else if gap < -margin {
            self.make_up(busy, &epoch, longest_wait_s, seen.now_s);
        } else {
            let step =
                if is_quicker || is_far || epoch.is_quick() && self.in_flight > SLOW * busy.workers
                {
                    SLOW
                } else {
                    ALIKE * ALIKE
                };
            self.keep(busy, baselines.error(), step, seen);
        }
    }

    /// Whether a latency like the baseline shows that nothing waits.
    fn may_grow(&self) -> bool {
        self.is_trusted || matches!(self.trial, Trial::Growing)
    }

    /// The server has done more than it was known to.
    fn gain(&mut self, busy: Busy, epoch: &Epoch, now_s: f64) {
        let is_prompt = epoch.slowdown() < ALIKE.sqrt() * (1.0 + busy.error);
        let haste = if is_prompt && self.may_grow() {
            SLOW
        } else {
            1.0
        };
        self.most = busy;
        self.in_flight = self.in_flight.max(haste * busy.workers);
        // The work may have become quicker instead.
        self.is_trusted = false;
        self.epochs_left = 0.0;
        self.begin(Trial::Growing, now_s);
    }

    /// It has done less.
    fn make_up(&mut self, busy: Busy, epoch: &Epoch, longest_wait_s: f64, now_s: f64) {
        let (from, highest) = (
            self.in_flight,
            epoch.in_flight_for(busy.workers, longest_wait_s),
        );
        let is_below = from < ALIKE * self.most.upper(0.0);
        let needed = epoch.in_flight().max(from) * self.most.workers / busy.workers;
        match self.trial {
            Trial::None | Trial::Growing => self.begin(Trial::Recheck, now_s),
            // Workers were lost or the work is slower. Only a lower knee can tell which.
            Trial::Recheck => {
                self.most = busy;
                self.lower_to(busy.workers.max(from / SLOW / SLOW).min(from), now_s);
            }
            // The first backlog may have promised too much, and a yet longer queue would do harm.
            Trial::Lowered { from: higher }
                if !is_below && ALIKE * from > highest && higher <= from =>
            {
                self.most = busy;
                self.lower_to(from, now_s);
            }
            Trial::Lowered { from: higher } => {
                self.in_flight = if is_below {
                    needed
                } else {
                    needed.min(highest.max(higher))
                };
                self.begin(Trial::Raised { from, busy }, now_s);
            }
            Trial::Raised {
                from: lower,
                busy: before,
            } => {
                let has_followed = busy.workers > before.workers * (1.0 + TOLERANCE);
                if has_followed && from < highest {
                    self.in_flight = needed.max(ALIKE * ALIKE * from).min(highest);
                    return self.begin(Trial::Raised { from, busy }, now_s);
                }
                if busy.workers < before.workers * (1.0 + TOLERANCE / 2.0) {
                    self.in_flight = lower;
                }
                let has_shrunk =
                    ALIKE * busy.workers < self.most.workers && self.in_flight == lower;
                self.most = busy;
                if has_shrunk {
                    self.lower_to(lower, now_s);
                } else {
                    self.settle(now_s);
                }
            }
        }
    }

    /// It has done as much as ever, so a lower knee may do.
    fn keep(&mut self, busy: Busy, baselines_error: f64, step: f64, seen: &Observation) {
        if matches!(self.trial, Trial::Raised { .. }) {
            return self.settle(seen.now_s);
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
            self.lower_to(floor.max(self.in_flight / step), seen.now_s);
        } else {
            self.in_flight = self.in_flight.min(self.most.upper(baselines_error));
            self.settle(seen.now_s);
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
