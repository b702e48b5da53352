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
/// An elasticity below this is no queue. It is believed with at most this error.
const INELASTIC: f64 = 0.3;
const MAX_ERROR: f64 = 0.2;
/// A fixed set of clients keeps the number in flight far steadier than chance would.
const STEADY_DISPERSION: f64 = 0.25;
/// With this share of clients giving up, latency shows their patience rather than the work.
const ABANDONED_SHARE: f64 = 0.1;
/// If this share of requests is as quick as ever, the mix has changed, and no queue stands.
const QUICK_SHARE: f64 = 0.15;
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
    /// Samples no slower than the typical unloaded one.
    quick: f64,
    first_in_flight: Option<f64>,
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
        let typical_s = baseline.tally().typical_s();
        for timing in tick.timings {
            study.tally.add(timing);
            study.quick += f64::from(u8::from(timing.seconds <= typical_s));
        }
        let in_flight = f64::from(tick.window.in_flight);
        let first_in_flight = *study.first_in_flight.get_or_insert(in_flight);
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
        if !is_blind && error > MAX_ERROR {
            return None;
        }

        let is_crowded = tally.mean_in_flight() > CROWDED * baseline.tally().mean_in_flight();
        // While the number in flight has a trend, it tells how long ago a request began.
        let is_moving =
            (in_flight - first_in_flight).abs() > 3.0 * (in_flight + first_in_flight).sqrt();
        let has_no_queue = if is_blind {
            !is_crowded && study.abandoned == 0.0
        } else {
            elasticity < INELASTIC
        };
        let is_standing = !study.let_up && study.quick < QUICK_SHARE * tally.count();

        let tally = std::mem::take(study).tally;
        if has_no_queue && !is_moving {
            self.queued_studies = 0;
            return Some(Finding::SlowerWork(tally));
        }
        self.queued_studies = if is_standing {
            self.queued_studies + 1
        } else {
            0
        };
        (self.queued_studies >= STUDIES_TO_ENGAGE).then_some(Finding::Queue(tally))
    }
}
