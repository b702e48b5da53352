//! The one test of slower work: does latency rise with the number in flight?
//!
//! Behind a queue it rises in proportion. With workers to spare it does not rise at all.

use super::{
    Baselines,
    backlog::{Backlog, slow_s},
};
use crate::{
    observe::{Ended, Observation, TOGETHER},
    stats::{
        ALIKE, Average, HALF, HANDFUL, LIKELY, Line, Moments, PRECISION, RECENT_SAMPLES, SURE,
        TINY, USUAL_S,
    },
};

/// The luckiest requests of uneven work on shared cores slow down only as the square root. This is clearly less.
const RISING: f64 = 0.35;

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
    /// Even work ends in waves, within which latency is flat. By then a second has come.
    second_wave_s: Option<f64>,
    /// The backlog over this stretch of time, and over the one before.
    length: Average,
    earlier: Option<f64>,
}

impl Trend {
    pub(super) fn update(
        &mut self,
        seen: &Observation,
        backlog: &Backlog,
        baselines: &Baselines,
        patience_s: f64,
    ) -> Verdict {
        if backlog.slow.is_empty() && !seen.answers.is_empty() {
            *self = Self::default();
        }
        for answer in seen.answers.iter().filter(|it| !it.is_overtaken) {
            let baseline = baselines.of(answer.class);
            if baseline.is_some_and(|it| answer.work_s() > slow_s(it, patience_s)) {
                self.add(answer);
            }
        }
        // Timers and the scheduler blur even constant work.
        let slow = backlog.slow.iter().filter_map(|&it| baselines.of(it));
        let spread = slow.map(Moments::spread).fold(PRECISION, f64::max);
        let (slope, error) = self.line.slope(spread);
        let is_steady = self.is_steady(seen, backlog);
        // A slope that is in doubt will do once requests have in fact waited too long.
        let doubt = if backlog.seen_s < patience_s {
            LIKELY * error
        } else {
            HALF.min(LIKELY * error)
        };
        if self.line.count < HANDFUL {
            Verdict::Unknown
        } else if slope > RISING.max(doubt) {
            Verdict::Queue
        } else if slope + SURE * error < HALF && self.second_wave_s < Some(seen.now_s)
            || is_steady && !backlog.is_unread()
        {
            Verdict::SlowerWork
        } else {
            Verdict::Unknown
        }
    }

    fn add(&mut self, answer: &Ended) {
        let gap_s = self.newest_s.map_or(0.0, |it| answer.arrived_s - it);
        if gap_s >= -TOGETHER * answer.latency_s {
            self.newest_s = Some(answer.arrived_s);
            self.second_wave_s
                .get_or_insert(answer.arrived_s + (1.0 + ALIKE) * answer.latency_s);
            // It remembers a few latencies, and at least enough answers.
            let faded = (gap_s / answer.latency_s / SURE).clamp(0.0, RECENT_SAMPLES.recip());
            let point = (answer.found.ln(), answer.work_s().max(TINY).ln());
            self.line.add(point, (-faded).exp());
        }
    }

    /// Whether the backlog has not grown for a long while. Uneven work may never show a flat line, but
    /// whatever has made it slower is doing no more harm.
    fn is_steady(&mut self, seen: &Observation, backlog: &Backlog) -> bool {
        (self.length).add(
            backlog.length * seen.elapsed_s,
            seen.elapsed_s,
            f64::INFINITY,
        );
        if self.length.weight < USUAL_S * backlog.seen_s.max(1.0) {
            return false;
        }
        let length = std::mem::take(&mut self.length).mean();
        (self.earlier.replace(length)).is_some_and(|it| length < ALIKE.sqrt() * it)
    }
}
