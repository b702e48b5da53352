//! The first backlog shows what the server can do, and so where the search for its knee begins.

use super::{
    Baselines, HEADROOM, LONGEST_WAIT, UNKNOWN_WORK, backlog::Backlog, epoch::Epoch, knee::Knee,
};
use crate::{
    observe::{Observation, Traffic},
    stats::ALIKE,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Drain {
    /// Since the backlog began. `None` after a restart.
    epoch: Option<Epoch>,
    /// Demand has leapt, or there was none before.
    has_leapt: bool,
    /// In a pool, no more requests are overtaken than are at work.
    overtaken: f64,
    /// The workers that were busy before.
    usual: f64,
}

impl Drain {
    pub(super) fn new(
        backlog: &Backlog,
        (traffic, baselines): (&Traffic, &Baselines),
        has_leapt: bool,
    ) -> Self {
        let mut epoch = Epoch::new(backlog.span_s);
        for tally in traffic.since(traffic.now_s - backlog.span_s) {
            if backlog.holds(tally.class, traffic) {
                epoch.add_answers(tally.answered, baselines.cost(tally.class));
            }
        }
        Self {
            epoch: Some(epoch),
            has_leapt: has_leapt || !baselines.is_any_established(),
            overtaken: backlog.overtaken,
            usual: backlog.usual_workers,
        }
    }

    pub(super) fn add(
        &mut self,
        seen: &Observation,
        baselines: &Baselines,
        backlog: Option<&Backlog>,
    ) {
        self.overtaken = self.overtaken.max(backlog.map_or(0.0, |it| it.overtaken));
        if let Some(epoch) = &mut self.epoch {
            epoch.add(seen, baselines, 0.0);
        }
    }

    /// Little's law gives the knee of a pool whose work is as it was. Any other may be higher, and
    /// throughput comes first.
    pub(super) fn knee(&self, baselines: &Baselines, patience_s: f64) -> Option<Knee> {
        let epoch = self.epoch?;
        let most = epoch.busy(0.0);
        let by_little = most.upper(baselines.error());
        // Had the work become slower, the server would do less than it used to.
        let is_same_work = most.workers
            > self.usual
                * if self.has_leapt {
                    ALIKE.recip()
                } else {
                    ALIKE * ALIKE
                };
        let at_work = by_little.max(f64::from(!is_same_work) * HEADROOM * self.usual);
        let is_pool = self.overtaken < ALIKE * at_work + 1.0;
        let in_flight = if is_pool && (is_same_work || epoch.is_quick()) {
            by_little
        } else if is_same_work || epoch.is_quick() {
            by_little.max(epoch.in_flight_for(most.workers, LONGEST_WAIT * patience_s))
        } else {
            by_little + epoch.per_second() * UNKNOWN_WORK * patience_s
        };
        let is_trusted = baselines.had_room(most.workers);
        Some(Knee::new(in_flight, most, is_trusted, is_pool))
    }
}
