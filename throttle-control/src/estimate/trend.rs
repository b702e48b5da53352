//! Whether a backlog is only slower work: does latency rise with the number in flight?
//!
//! Behind a queue it rises in proportion. With workers to spare it does not rise at all.

use super::{
    Baselines,
    backlog::{Backlog, slow_s},
};
use crate::{
    observe::{Ended, Observation, TOGETHER},
    stats::{
        ALIKE, Average, FEW, HALF, HANDFUL, LIKELY, Line, Moments, PRECISION, RECENT_SAMPLES, SURE,
        TINY,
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
    /// A stretch of time, and the latency that Little's law gives for it.
    seconds: f64,
    latency: Average,
    /// That of the first stretch since the server kept up, and whether a later one had far more.
    first: Option<Average>,
    has_climbed: bool,
}

impl Trend {
    pub(super) fn update(
        &mut self,
        seen: &Observation,
        backlog: &Backlog,
        baselines: &Baselines,
        patience_s: f64,
    ) -> Verdict {
        let is_slow = |answer: &Ended| {
            (baselines.of(answer.class)).is_some_and(|it| answer.work_s() > slow_s(it, patience_s))
        };
        if backlog.slow.is_empty() && !seen.answers.is_empty() {
            (self.line, self.newest_s, self.second_wave_s) = Default::default();
            // On shared cores, slow answers may all have been overtaken for a while.
            if !seen.answers.iter().all(is_slow) {
                *self = Self::default();
            }
        }
        for answer in (seen.answers.iter()).filter(|it| !it.is_overtaken && is_slow(it)) {
            self.add(answer);
        }
        // Timers and the scheduler blur even constant work.
        let slow = backlog.slow.iter().filter_map(|&it| baselines.of(it));
        let spread = slow.map(Moments::spread).fold(PRECISION, f64::max);
        let (slope, error) = self.line.slope(spread);
        self.follow_backlog(seen, backlog, patience_s);
        let is_flat = slope < (HALF - SURE * error).min(HALF * RISING)
            && self.second_wave_s < Some(seen.now_s)
            && (backlog.lately.keeps_up || backlog.is_unread());
        // A slope that is in doubt will do once requests have in fact waited too long.
        let doubt = if backlog.seen_s < patience_s {
            LIKELY * error
        } else {
            HALF.min(LIKELY * error)
        };
        let has_line = self.line.count >= HANDFUL;
        if has_line && slope > RISING.max(doubt)
            || self.has_climbed && !backlog.lately.keeps_up && backlog.passing.is_empty()
        {
            Verdict::Queue
        } else if has_line && is_flat {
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

    /// On shared cores the answers that nothing overtakes are the lucky ones, and hide the rise. The backlog
    /// for each answer does not. Once work has become slower, that only falls.
    fn follow_backlog(&mut self, seen: &Observation, backlog: &Backlog, patience_s: f64) {
        let answers = seen.answered();
        self.latency
            .add(backlog.length * seen.elapsed_s, answers, f64::INFINITY);
        self.seconds += seen.elapsed_s;
        if self.seconds > HALF * patience_s && self.latency.weight >= FEW {
            let latency = std::mem::take(&mut self.latency);
            let first = self
                .first
                .filter(|_| !backlog.lately.keeps_up)
                .unwrap_or(latency);
            self.first = Some(first);
            let error = (first.weight.recip() + latency.weight.recip()).sqrt();
            self.has_climbed = latency.mean() > first.mean() * ALIKE * (1.0 + SURE * error);
            self.seconds = 0.0;
        }
    }
}
