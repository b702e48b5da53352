//! What came of a simulation.

use std::ops::Range;

use crate::Decision;

/// The end of one window.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at_s: f64,
    pub admitted: u64,
    pub refused: u64,
    pub in_flight: u32,
    pub decision: Decision,
}

/// A request that was answered before its client gave up. Long polls are left out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    pub(super) at_s: f64,
    pub(super) latency_s: f64,
    /// In seconds of one worker.
    pub(super) work_done: f64,
}

/// One attempt, as its client saw it.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub class: u32,
    pub sent_s: f64,
    pub is_refused: bool,
    /// Infinite unless it was answered in time.
    pub latency_s: f64,
    /// What it took of a worker, in seconds, if it was answered in time.
    pub work_s: f64,
    /// Its client tried again.
    pub is_retried: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub(super) attempts: Vec<Attempt>,
    pub(super) moments: Vec<Moment>,
    pub(super) answers: Vec<Answer>,
}

impl Trace {
    /// The attempts that were sent during `seconds`.
    pub fn sent(&self, seconds: Range<f64>) -> &[Attempt] {
        let index = |at_s| self.attempts.partition_point(|it| it.sent_s < at_s);
        &self.attempts[index(seconds.start)..index(seconds.end)]
    }

    pub fn between(&self, seconds: Range<f64>) -> Period<'_> {
        let moment = |at_s| self.moments.partition_point(|it| it.at_s <= at_s);
        let answer = |at_s| self.answers.partition_point(|it| it.at_s <= at_s);
        Period {
            moments: &self.moments[moment(seconds.start)..moment(seconds.end)],
            answers: &self.answers[answer(seconds.start)..answer(seconds.end)],
            seconds: seconds.end - seconds.start,
        }
    }
}

/// A part of a [`Trace`].
#[derive(Clone, Copy, Debug)]
pub struct Period<'a> {
    pub moments: &'a [Moment],
    answers: &'a [Answer],
    seconds: f64,
}

impl Period<'_> {
    /// Answers a second.
    pub fn goodput(&self) -> f64 {
        self.answers.len() as f64 / self.seconds
    }

    /// Workers' worth of work that went into those answers: goodput without the luck of the draw.
    pub fn useful_workers(&self) -> f64 {
        self.answers
            .iter()
            .map(|answer| answer.work_done)
            .sum::<f64>()
            / self.seconds
    }

    /// Of attempts, retries included.
    pub fn refused_share(&self) -> f64 {
        let refused: u64 = self.moments.iter().map(|it| it.refused).sum();
        let admitted: u64 = self.moments.iter().map(|it| it.admitted).sum();
        refused as f64 / (refused + admitted).max(1) as f64
    }

    /// Infinite if nothing was answered.
    pub fn latency_s(&self, quantile: f64) -> f64 {
        self.quantile(quantile, |answer| answer.latency_s)
    }

    /// Of latency over work.
    pub fn slowdown(&self, quantile: f64) -> f64 {
        self.quantile(quantile, |answer| answer.latency_s / answer.work_done)
    }

    fn quantile(&self, quantile: f64, figure: impl Fn(&Answer) -> f64) -> f64 {
        let mut figures: Vec<_> = self.answers.iter().map(figure).collect();
        let Some(last) = figures.len().checked_sub(1) else {
            return f64::INFINITY;
        };
        *figures
            .select_nth_unstable_by((quantile * last as f64) as usize, f64::total_cmp)
            .1
    }

    /// The limit of each window that had one.
    pub fn limits(&self) -> impl Iterator<Item = u32> {
        self.moments.iter().filter_map(|it| it.decision.limit)
    }
}
