//! Tells a fixed set of clients from an overload.
//!
//! Refused, such clients ask again at once, so their demand looks endless. But it falls when the limit
//! rises, which a crowd's does not.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    estimate::Estimate,
    observe::{Observation, Traffic},
    stats::{ALIKE, HALF, MANY, SLOW, SURE, TINY},
};

/// While clients seem to retry in a loop, the limit is widened once in about this many counts of demand.
const COUNTS_APART: f64 = 45.0;
/// No crowd asks for this many times the capacity for long, but clients that retry in a loop do.
const SPINNING: f64 = 10.0;

/// The requests on offer in a stretch of time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Demand {
    seconds: f64,
    offered: f64,
    refused: f64,
    dispersion: f64,
}

impl Demand {
    /// Returns itself, and starts again, once it has enough.
    fn add(&mut self, seen: &Observation) -> Option<Self> {
        self.seconds += seen.elapsed_s;
        self.offered += seen.admitted + seen.refused;
        self.refused += seen.refused;
        (self.seconds >= 1.0 && self.offered >= MANY).then(|| std::mem::take(self))
    }

    fn per_second(&self) -> f64 {
        self.offered / self.seconds.max(TINY)
    }

    fn is_spinning(&self, estimate: &Estimate) -> bool {
        self.per_second() > SPINNING * estimate.capacity.unwrap_or_default()
    }

    fn is_clearly_below(&self, earlier: &Self) -> bool {
        let error = |it: &Self| (it.offered * earlier.dispersion).sqrt() / it.seconds.max(TINY);
        earlier.per_second() - self.per_second() > SURE * error(self).hypot(error(earlier))
    }
}

/// Picks the time for a trial: when demand has dropped and is steady again, as at the end of a surge.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Suspicion {
    current: Demand,
    previous: Demand,
    highest: Demand,
    counts: f64,
}

impl Suspicion {
    pub(super) fn update(
        &mut self,
        seen: &Observation,
        traffic: &Traffic,
        estimate: &Estimate,
    ) -> Option<Demand> {
        let mut demand = self.current.add(seen)?;
        demand.dispersion = traffic.dispersion();
        let is_steady = !demand.is_clearly_below(&std::mem::replace(&mut self.previous, demand));
        if demand.per_second() > self.highest.per_second() {
            self.highest = demand;
        }
        // The count's last digits keep replicas apart.
        self.counts += HALF + (demand.offered / SPINNING).fract();
        let has_dropped = demand.is_clearly_below(&self.highest)
            && ALIKE * ALIKE * demand.per_second() < self.highest.per_second();
        let is_due = is_steady
            && !estimate.is_probing
            && (has_dropped || self.counts > COUNTS_APART && demand.is_spinning(estimate));
        is_due.then(|| std::mem::take(self).previous)
    }
}

pub(super) enum Step {
    GoOn,
    AllFit,
    GiveUp,
}

/// Doubles the limit for as long as demand falls, up to the highest that does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Widening {
    pub(super) limit: f64,
    before: Demand,
    current: Demand,
    refused_s: f64,
    has_failed: bool,
}

impl Widening {
    pub(super) fn new(before: Demand, limit: f64, now_s: f64) -> Self {
        Self {
            limit,
            before,
            current: Demand::default(),
            refused_s: now_s,
            has_failed: false,
        }
    }

    pub(super) fn update(
        &mut self,
        seen: &Observation,
        estimate: &Estimate,
        limits: Range<f64>,
    ) -> Step {
        if self.has_failed {
            // A sudden cut would shut everyone out until the queue has drained.
            self.limit -= HALF * seen.answered() + seen.elapsed_s;
            return if self.limit > limits.start {
                Step::GoOn
            } else {
                Step::GiveUp
            };
        }
        if seen.refused > 0.0 {
            self.refused_s = seen.now_s;
        }
        let filled_s = self.limit / estimate.capacity.unwrap_or_default().max(TINY);
        if seen.now_s - self.refused_s > (SURE * filled_s).max(1.0)
            && seen.in_flight < self.limit / ALIKE
        {
            return Step::AllFit;
        }
        let Some(mut demand) = self.current.add(seen) else {
            return Step::GoOn;
        };
        demand.dispersion = self.before.dispersion;
        if demand.refused == 0.0
            && seen.in_flight <= self.limit
            && demand.is_clearly_below(&self.before)
        {
            Step::AllFit
        } else if self.limit < limits.end
            && (demand.is_spinning(estimate) || demand.is_clearly_below(&self.before))
        {
            self.limit = (SLOW * self.limit).min(limits.end);
            Step::GoOn
        } else {
            self.has_failed = true;
            Step::GoOn
        }
    }
}
