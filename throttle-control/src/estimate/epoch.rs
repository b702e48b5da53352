//! What the server did over a stretch of time, and how precisely that is known.

use serde::{Deserialize, Serialize};

use super::Baselines;
use crate::{
    observe::Observation,
    stats::{HALF, HANDFUL, LIKELY, NEGLIGIBLE, SURE, TINY},
};

/// No search makes a latency more than this many baselines.
const MOST_SLOWDOWN: f64 = 8.0;

/// So many answers give quick verdicts, so a wrong guess is cheap.
pub(super) const QUICK_PER_SECOND: f64 = 150.0;

/// A throughput in busy workers, and its relative standard error.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Busy {
    pub(super) workers: f64,
    pub(super) error: f64,
}

impl Busy {
    /// The most that it may be, if the baselines that it is counted in have an error of their own.
    pub(super) fn upper(self, baselines_error: f64) -> f64 {
        self.workers * (1.0 + LIKELY * self.error.hypot(baselines_error).min(HALF))
    }
}

/// What the server did over a stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Epoch {
    seconds: f64,
    idle_s: f64,
    request_seconds: f64,
    pub(super) refused: f64,
    refused_surplus: f64,
    answers: f64,
    latencies_s: f64,
    work_s: f64,
    variance: f64,
    squares: f64,
}

impl Epoch {
    pub(super) fn new(seconds: f64) -> Self {
        Self {
            seconds,
            ..Self::default()
        }
    }

    pub(super) fn add_answers(&mut self, count: f64, (cost_s, variance): (f64, f64)) {
        self.answers += count;
        self.work_s += count * cost_s;
        self.variance += count * variance;
        self.squares += count * (variance + cost_s * cost_s);
    }

    pub(super) fn add(&mut self, seen: &Observation, baselines: &Baselines, idle_s: f64) {
        self.seconds += seen.elapsed_s;
        self.idle_s += idle_s;
        self.refused += seen.refused;
        self.refused_surplus += seen.refused_surplus;
        self.request_seconds += seen.occupancy.request_seconds();
        for answer in seen.work() {
            self.add_answers(seen.weight, baselines.cost(answer.class));
            self.latencies_s += seen.weight * answer.latency_s;
        }
    }

    /// What it would have done with no idle workers. `edge_s` is how far its ends may be off.
    pub(super) fn busy(&self, edge_s: f64) -> Busy {
        let seconds = (self.seconds - self.idle_s)
            .max(HALF * self.seconds)
            .max(TINY);
        let by_work = self.variance.sqrt() / self.work_s.max(TINY);
        Busy {
            workers: (self.work_s / seconds).max(TINY),
            error: by_work
                .hypot(edge_s / seconds)
                .hypot(self.answers.max(1.0).recip()),
        }
    }

    /// Of the requests that most of the work is in.
    pub(super) fn latency_s(&self) -> f64 {
        (self.request_seconds / self.answers.max(1.0)).max(HALF * self.horizon_s())
    }

    fn horizon_s(&self) -> f64 {
        self.squares / self.work_s.max(TINY)
    }

    /// Latency over baseline.
    pub(super) fn slowdown(&self) -> f64 {
        (self.latencies_s / self.work_s.max(TINY)).max(TINY)
    }

    /// On shared cores requests end in waves, so it takes several latencies to see them all.
    pub(super) fn is_long_enough(&self) -> bool {
        self.seconds > SURE * self.latency_s() && self.answers >= HANDFUL
    }

    /// Whether the heavy requests were kept out. The light ones are then all answered at any limit.
    pub(super) fn was_sifted(&self) -> bool {
        self.refused_surplus > NEGLIGIBLE * self.answers
    }

    pub(super) fn per_second(&self) -> f64 {
        self.answers / self.seconds.max(TINY)
    }

    pub(super) fn is_quick(&self) -> bool {
        self.per_second() > QUICK_PER_SECOND
    }

    pub(super) fn in_flight(&self) -> f64 {
        self.request_seconds / self.seconds.max(TINY)
    }

    /// The number in flight at which `workers` that do this work have a queue of `wait_s`.
    pub(super) fn in_flight_for(&self, workers: f64, wait_s: f64) -> f64 {
        let cost_s = (self.work_s / self.answers.max(TINY)).max(TINY);
        // On shared cores the slow requests are slowed as many times as the rest, so they count too.
        let horizon_s = self.horizon_s().max(cost_s);
        let felt_s = (cost_s * horizon_s).sqrt().max(HALF * horizon_s);
        workers * (1.0 + wait_s / felt_s).min(MOST_SLOWDOWN)
    }
}
