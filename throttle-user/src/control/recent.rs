//! The latest latencies, less those that say nothing about load.

use serde::{Deserialize, Serialize};

use super::{
    Outcome, Sample,
    tally::{Tally, Timing},
};

/// The latest latencies are those of about this long, and at least this many.
const MEMORY_S: f64 = 0.1;
const MEMORY_SAMPLES: f64 = 40.0;
/// A lease is this many horizons long, so that next to no ordinary request outlives it.
const LEASE_HORIZONS: f64 = 10.0;
/// Longer than a pause for garbage collection, so that one does not empty the slots.
const MIN_LEASE_S: f64 = 0.5;
const FIRST_LEASE_S: f64 = 10.0;
/// Time for the next segment of a request to cross a network.
const MIN_SHORT_LEASE_S: f64 = 0.02;
const FIRST_SHORT_LEASE_S: f64 = 0.1;
/// Requests that outlive their lease are the slow part of the work, not long polls, if they are
/// this common and at most this many times slower than the rest.
const SLOW_WORK_SHARE: f64 = 0.03;
const SLOW_WORK_RATIO: f64 = 200.0;
const SLOW_WORK_MEMORY_SAMPLES: f64 = 200.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Recent {
    tally: Tally,
    since_timely_answer_s: f64,
    slow_work_share: f64,
}

impl Recent {
    pub(super) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Takes a window's samples, and returns those that tell of load.
    pub(super) fn take(
        &mut self,
        samples: &[Sample],
        elapsed_s: f64,
        baseline: &Tally,
    ) -> Vec<Timing> {
        if samples.iter().any(|sample| !sample.outlived_lease) {
            self.since_timely_answer_s = 0.0;
        } else if !samples.is_empty() || self.since_timely_answer_s > 0.0 {
            self.since_timely_answer_s += elapsed_s;
        }
        let all_are_late =
            baseline.is_empty() || self.since_timely_answer_s > self.lease_s(baseline);
        let typical_s = baseline.typical_s();

        let mut timings = Vec::with_capacity(samples.len());
        for sample in samples {
            let timing = Timing::from(sample);
            let may_be_work = sample.outlived_lease && timing.seconds < SLOW_WORK_RATIO * typical_s;
            self.slow_work_share += (f64::from(u8::from(may_be_work)) - self.slow_work_share)
                / SLOW_WORK_MEMORY_SAMPLES;
            let is_work = may_be_work && self.slow_work_share > SLOW_WORK_SHARE;
            let is_long_poll = sample.outlived_lease && !is_work && !all_are_late;
            // A quick error, or a client that soon gave up, did not wait for the work.
            let is_cut_short = sample.outcome != Outcome::Answered
                && (baseline.is_empty() || timing.seconds < typical_s);
            if !is_long_poll && !is_cut_short {
                timings.push(timing);
            }
        }

        let by_age = self.tally.count() * (-elapsed_s / MEMORY_S).exp();
        self.tally
            .fade_to(by_age.max(MEMORY_SAMPLES - timings.len() as f64));
        for timing in &timings {
            self.tally.add(timing);
        }
        timings
    }

    pub(super) fn lease_s(&self, baseline: &Tally) -> f64 {
        if self.tally.is_empty() {
            return FIRST_LEASE_S;
        }
        (LEASE_HORIZONS * self.tally.expected_horizon_s(baseline)).max(MIN_LEASE_S)
    }

    /// About as long as the server would go on working for a client that has gone.
    pub(super) fn short_lease_s(baseline: &Tally) -> f64 {
        if baseline.is_empty() {
            return FIRST_SHORT_LEASE_S;
        }
        (2.0 * baseline.mean_s()).max(MIN_SHORT_LEASE_S)
    }
}
