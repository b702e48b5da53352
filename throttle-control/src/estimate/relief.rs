//! Whether an inferred queue was one: with far fewer in flight, requests must be far quicker.
//!
//! Work that gets slower by degrees looks just like a queue that grows. Only the limit tells them apart.

use super::{Baselines, trend::Verdict};
use crate::{
    observe::{Observation, Traffic},
    stats::{ALIKE, FEW, HALF, HANDFUL, LIKELY, Moments, NEGLIGIBLE, RECENT_SAMPLES},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Relief {
    limited_s: f64,
    /// The requests that came before the limit and were answered under it, and those that came after.
    before: Cohort,
    after: Cohort,
    /// How many of the former have not been answered.
    unanswered: f64,
    /// What the baselines are if none of them has waited.
    slower: Baselines,
}

#[derive(Clone, Debug, Default)]
struct Cohort {
    latency: Moments,
    found: Moments,
}

impl Relief {
    pub(super) fn new(seen: &Observation) -> Self {
        Self {
            limited_s: seen.now_s,
            unanswered: seen.pending.len() as f64,
            ..Self::default()
        }
    }

    pub(super) fn update(&mut self, seen: &Observation, traffic: &Traffic) -> Verdict {
        self.slower.learn_all(seen, traffic);
        for answer in seen.work() {
            let cohort = if answer.arrived_s > self.limited_s {
                &mut self.after
            } else {
                self.unanswered -= seen.weight;
                &mut self.before
            };
            cohort.latency.add(answer.latency_s, f64::MAX);
            cohort.found.add(answer.found, f64::MAX);
        }
        // The server may still be at work for those that lost their client or their slot, and as crowded as before.
        let pending = (seen.pending.iter()).filter(|it| it.age_s > seen.now_s - self.limited_s);
        let lost = self.unanswered - pending.count() as f64;
        let is_drained = lost < 1.0 + NEGLIGIBLE * seen.weight * self.before.latency.count;
        // Work that gets slower later on says nothing of the backlog.
        let is_over = self.after.found.count > RECENT_SAMPLES.max(FEW * self.after.found.mean_s());
        if is_over {
            Verdict::Queue
        } else if is_drained && self.is_as_slow(traffic.dispersion()) {
            Verdict::SlowerWork
        } else {
            Verdict::Unknown
        }
    }

    /// The work may have gone on slowing since the backlog came.
    pub(super) fn into_baselines(mut self) -> Baselines {
        let mut all = self.before.latency;
        all.merge(&self.after.latency, self.after.latency.count);
        (self.slower).stretch((self.after.latency.mean_s() / all.mean_s()).max(1.0));
        self.slower
    }

    fn is_as_slow(&self, dispersion: f64) -> bool {
        let (before, after) = (&self.before.latency, &self.after.latency);
        let fewer = (self.before.found.typical_s() / self.after.found.typical_s()).ln();
        // Slow requests are more often in flight. That adds the variance to their mean logarithm, and
        // less where the work has two humps.
        let bias = before.spread().min(1.0).powi(2);
        let quicker = (before.typical_s() / after.typical_s()).ln() - bias;
        let variance = |it: &Moments| it.spread().powi(2) / it.count;
        let error = ((variance(before) + variance(after)) * dispersion).sqrt();
        before.count.min(after.count) >= HANDFUL
            && fewer > (ALIKE * ALIKE).ln()
            && quicker + LIKELY * error < HALF * fewer
    }
}
