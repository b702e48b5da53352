//! The one test of slower work: does latency rise with the number in flight?
//!
//! Behind a queue it rises in proportion. With workers to spare it does not rise at all.

use crate::{
    observe::Ended,
    stats::{LIKELY, Line, RECENT_SAMPLES, SURE},
};

/// Fewer answers than this can lie on any line.
const MIN_ANSWERS: f64 = 4.0;
/// Timers and the scheduler blur even constant work by this share.
const MIN_NOISE: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Unknown,
    Queue,
    SlowerWork,
}

/// The slow answers that nothing had overtaken, since the last time that all were prompt.
#[derive(Clone, Debug, Default)]
pub(super) struct Trend {
    line: Line,
    newest_s: Option<f64>,
}

impl Trend {
    pub(super) fn add(&mut self, answer: &Ended) {
        let gap_s = self.newest_s.map_or(0.0, |it| answer.arrived_s - it);
        if gap_s >= 0.0 {
            self.newest_s = Some(answer.arrived_s);
            // It remembers a few latencies, and at least enough answers.
            let faded = (gap_s / answer.latency_s / SURE).min(RECENT_SAMPLES.recip());
            let point = (
                answer.found.ln(),
                answer.work_s().max(crate::stats::TINY).ln(),
            );
            self.line.add(point, (-faded).exp());
        }
    }

    /// `spread` is how much the work varies by itself.
    pub(super) fn verdict(&self, spread: f64) -> Verdict {
        let (slope, error) = self.line.slope(spread.max(MIN_NOISE));
        if self.line.count < MIN_ANSWERS {
            Verdict::Unknown
        } else if slope + SURE * error < 0.5 {
            Verdict::SlowerWork
        } else if slope > 0.5 && slope - LIKELY * error > 0.0 {
            Verdict::Queue
        } else {
            Verdict::Unknown
        }
    }
}
