//! The one test of slower work: does latency rise with the number in flight?
//!
//! Behind a queue it rises in proportion. With workers to spare it does not rise at all.

use super::ALIKE;
use crate::{
    observe::{Ended, Observation, TOGETHER},
    stats::{Average, LIKELY, Line, RECENT_SAMPLES, SURE, TINY, USUAL_S},
};

/// Fewer answers than this can lie on any line.
const MIN_ANSWERS: f64 = 5.0;
/// Timers and the scheduler blur even constant work by this share.
const MIN_NOISE: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Unknown,
    /// It seems to rise, but that may be chance.
    Rising,
    Queue,
    SlowerWork,
}

/// The slow answers that nothing had overtaken, since the last time that all were prompt.
#[derive(Clone, Debug, Default)]
pub(super) struct Trend {
    line: Line,
    newest_s: Option<f64>,
    /// The backlog over this stretch of time, and over the one before.
    length: Average,
    earlier: Option<f64>,
}

impl Trend {
    pub(super) fn add(&mut self, answer: &Ended) {
        let gap_s = self.newest_s.map_or(0.0, |it| answer.arrived_s - it);
        if gap_s < -TOGETHER * answer.latency_s {
            return;
        }
        self.newest_s = Some(answer.arrived_s);
        // It remembers a few latencies, and at least enough answers.
        let faded = (gap_s / answer.latency_s / SURE).clamp(0.0, RECENT_SAMPLES.recip());
        let point = (answer.found.ln(), answer.work_s().max(TINY).ln());
        self.line.add(point, (-faded).exp());
    }

    /// Whether the backlog has not grown for a long while. Uneven work may never show a flat line, but
    /// whatever has made it slower is doing no more harm.
    pub(super) fn is_steady(&mut self, seen: &Observation, length: f64, latency_s: f64) -> bool {
        self.length
            .add(length * seen.elapsed_s, seen.elapsed_s, f64::INFINITY);
        if self.length.weight < USUAL_S * latency_s.max(1.0) || self.line.count < MIN_ANSWERS {
            return false;
        }
        let length = std::mem::take(&mut self.length).mean();
        self.earlier
            .replace(length)
            .is_some_and(|it| length < ALIKE.sqrt() * it)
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
        } else if slope > 0.5 {
            Verdict::Rising
        } else {
            Verdict::Unknown
        }
    }
}
