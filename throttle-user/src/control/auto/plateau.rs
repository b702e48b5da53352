//! Explains latency that is high and stays so.
//!
//! The number in flight varies by chance, which is an experiment for free: behind a queue the
//! requests that found more in flight took longer, and with workers to spare they did not.

use serde::{Deserialize, Serialize};

use super::Tick;
use crate::control::{
    Outcome,
    baseline::{Baseline, FLAT},
    tally::Tally,
};

/// A study lasts at least this long, and this many samples times one plus their variability.
const STUDY_S: f64 = 0.5;
const STUDY_HORIZONS: f64 = 4.0;
const STUDY_SAMPLES: f64 = 100.0;
/// An elasticity below this is no queue. It is believed when its error is half of that.
const INELASTIC: f64 = 0.4;
/// A fixed set of clients keeps the number in flight far steadier than chance would.
const STEADY_DISPERSION: f64 = 0.25;
/// With this share of clients giving up, latency shows their patience rather than the work.
const ABANDONED_SHARE: f64 = 0.1;
/// Below capacity, a queue empties long before this many studies have passed.
const STUDIES_TO_ENGAGE: u32 = 3;
/// A queue raises the number in flight by at least this much.
const CROWDED: f64 = 1.5;

pub(super) enum Finding {
    SlowerWork(Tally),
    Queue(Tally),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Plateau {
    study: Study,
    queued_studies: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Study {
    tally: Tally,
    span_s: f64,
    completed: f64,
    abandoned: f64,
    let_up: bool,
}

impl Plateau {
    pub(super) fn update(
        &mut self,
        tick: &Tick<'_>,
        baseline: &Baseline,
        slowdown: f64,
        is_slow: bool,
    ) -> Option<Finding> {
        if slowdown < FLAT {
            *self = Self::default();
            return None;
        }
        let study = &mut self.study;
        for timing in tick.timings {
            study.tally.add(timing);
        }
        study.span_s += tick.elapsed_s;
        study.completed += tick.window.completed as f64;
        study.abandoned += tick.window.ended(Outcome::Abandoned);
        study.let_up |= !is_slow || tick.window.in_flight == 0;

        let tally = &study.tally;
        let variability = tally.variability().max(baseline.tally().variability());
        if study.span_s < STUDY_S.max(STUDY_HORIZONS * tally.horizon_s())
            || tally.count() < STUDY_SAMPLES * (1.0 + variability)
        {
            return None;
        }
        let (elasticity, error) = tally.elasticity();
        let is_blind = tally.in_flight_variance() < STEADY_DISPERSION * tally.mean_in_flight()
            || study.abandoned > ABANDONED_SHARE * study.completed;
        if !is_blind && error > INELASTIC / 2.0 {
            return None;
        }

        let Study {
            tally,
            let_up,
            abandoned,
            ..
        } = std::mem::take(study);
        let is_crowded = tally.mean_in_flight() > CROWDED * baseline.tally().mean_in_flight();
        let is_slower_work = if is_blind {
            !is_crowded && abandoned == 0.0
        } else {
            elasticity < INELASTIC
        };
        if is_slower_work {
            self.queued_studies = 0;
            return Some(Finding::SlowerWork(tally));
        }
        self.queued_studies = if let_up { 0 } else { self.queued_studies + 1 };
        (self.queued_studies >= STUDIES_TO_ENGAGE).then_some(Finding::Queue(tally))
    }
}
