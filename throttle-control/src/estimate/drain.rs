//! The first backlog shows what the server can do, and so where the search for its knee begins.

use super::{
    ALIKE, Baselines,
    backlog::{Backlog, SLOW},
    epoch::Epoch,
    knee::Knee,
};
use crate::observe::{Observation, Traffic};

/// A backlog that gives the throughput to this share promises quick verdicts, so a wrong guess is cheap.
const QUICK_VERDICTS: f64 = 0.04;

#[derive(Clone, Debug, Default)]
pub(super) struct Drain {
    /// Since the backlog began. `None` after a restart.
    epoch: Option<Epoch>,
    /// Demand is the cause, so the baselines still hold.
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
            let is_work = traffic.is_work(tally.class) && !backlog.passing.contains(&tally.class);
            if is_work || backlog.slow.contains(&tally.class) {
                epoch.add_answers(tally.answered, baselines.cost(tally.class));
            }
        }
        Self {
            epoch: Some(epoch),
            has_leapt: has_leapt && !backlog.slow.is_empty(),
            overtaken: backlog.overtaken,
            usual: backlog.usual * backlog.cost.mean_s(),
        }
    }

    pub(super) fn add(&mut self, seen: &Observation, baselines: &Baselines) {
        if let Some(epoch) = &mut self.epoch {
            epoch.add(seen, baselines, 0.0);
        }
    }

    /// Little's law gives the knee of a pool whose work is as it was. Any other may be higher, and
    /// throughput comes first.
    pub(super) fn knee(&self, baselines: &Baselines, longest_wait_s: f64) -> Option<Knee> {
        let epoch = self.epoch?;
        let most = epoch.busy(0.0);
        let is_pool = self.has_leapt && self.overtaken < ALIKE * most.workers + 1.0;
        let in_flight = if is_pool || most.error < QUICK_VERDICTS {
            most.workers
        } else {
            // A server with no queue had workers to spare.
            (epoch.in_flight_for(most.workers, longest_wait_s)).max(SLOW * self.usual + 1.0)
        };
        Some(Knee::new(in_flight, most, baselines.had_room(most.workers)))
    }
}
