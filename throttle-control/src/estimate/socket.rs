//! Counts the workers of a server that leaves its queue in its sockets.
//!
//! The requests that it has read and not answered, while others wait unread, are one for each worker.

use crate::{
    observe::Observation,
    stats::{ALIKE, Average, FEW, HALF, NEGLIGIBLE, RECENT_SAMPLES, SURE, USUAL_S},
};

/// A free worker reads a request sooner than this, or than a tenth of the work.
const READ_S: f64 = 0.002;
/// Some workers are always between two requests.
const ALL_BUSY: f64 = 0.7;

#[derive(Clone, Debug, Default)]
pub(super) struct Socket {
    /// The share of the answers for which a read was seen.
    coverage: Average,
    /// The most that were read at once of late.
    most: f64,
    /// Of the looks at which a request waited: the share with that many at work, and how many.
    was_full: Average,
    at_work: Average,
}

impl Socket {
    /// Whether a request that seems unread is. Some servers read in ways that leave no trace.
    pub(super) fn sees_reads(&self) -> Option<bool> {
        self.coverage.get().map(|it| it > HALF)
    }

    pub(super) fn workers(&self) -> Option<f64> {
        (self.at_work.weight > SURE && self.was_full.mean() > ALL_BUSY)
            .then(|| self.at_work.mean().round())
    }

    pub(super) fn is_sure(&self) -> bool {
        self.at_work.weight > ALL_BUSY * FEW
    }

    pub(super) fn update(&mut self, seen: &Observation, cost_s: f64) {
        for answer in seen.work() {
            (self.coverage).add(answer.unread_s.is_some().into(), 1.0, RECENT_SAMPLES);
        }
        if self.sees_reads() != Some(true) {
            return self.forget();
        }
        let read = seen.pending.iter().filter(|it| !it.is_unread).count() as f64;
        self.most = read.max(self.most * (-seen.elapsed_s / USUAL_S).exp());
        if self
            .at_work
            .get()
            .is_some_and(|it| read > ALIKE * it + HALF)
        {
            self.forget();
        }
        let least_s = READ_S.max(NEGLIGIBLE * cost_s);
        if (seen.pending.iter()).any(|it| it.is_unread && it.age_s > least_s) {
            // A server that was only kept from its core has had more in hand before.
            let is_full =
                read >= (ALL_BUSY * self.most).max(1.0) && seen.pending.len() as f64 > self.most;
            self.was_full.add(is_full.into(), 1.0, FEW);
            if is_full {
                self.at_work.add(read, 1.0, FEW);
            }
        }
    }

    pub(super) fn forget(&mut self) {
        (self.was_full, self.at_work) = Default::default();
    }
}
