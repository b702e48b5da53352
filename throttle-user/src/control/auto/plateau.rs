//! Explains latency that has risen and stays level, which is no staircase.
//!
//! The number in flight varies by chance, which is an experiment for free: behind a queue the
//! requests that found more in flight took longer, and with workers to spare they did not.

use serde::{Deserialize, Serialize};

use super::Tick;
use crate::control::{
    baseline::{Baseline, FLAT},
    stats::LatencyStats,
    traffic::Traffic,
};

/// A study lasts a second, this many horizons, and this many samples times one plus their variability,
/// which gives the slope of latency against the number in flight to about [`INELASTIC`].
const STUDY_HORIZONS: f64 = 4.0;
const STUDY_SAMPLES: f64 = 100.0;
/// An elasticity below this is no queue, and it is known well enough with an error below this too.
const INELASTIC: f64 = 0.3;
/// Halfway to the 1 that a queue gives.
const ELASTIC: f64 = 0.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Plateau {
    study: Study,
    /// Studies in a row in which the server was slow and crowded throughout.
    crowded_studies: u32,
    /// Whether latency plainly rose with the number in flight, as it does when a crowd arrives.
    #[serde(default)]
    was_elastic: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Study {
    stats: LatencyStats,
    span_s: f64,
    first_in_flight: Option<f64>,
    let_up: bool,
    saw_timeouts: bool,
}

impl Plateau {
    /// It looks like a standing queue, but there is no proof that a limit would help.
    pub(super) fn is_saturated(&self) -> bool {
        self.crowded_studies >= 3
    }

    /// Makes slower work the baseline. Returns whether a queue stands: one before counted workers,
    /// or one of a fixed set of clients that latency climbed to.
    pub(super) fn update(
        &mut self,
        tick: &Tick<'_>,
        traffic: &Traffic,
        baseline: &mut Baseline,
        is_slow: bool,
    ) -> bool {
        if baseline.slowdown(traffic.recent()) < FLAT
            || tick.in_flight == 0.0 && self.crowded_studies > 0
        {
            *self = Self::default();
            return false;
        }
        let study = &mut self.study;
        tick.flow.timings.iter().for_each(|it| study.stats.add(it));
        let first_in_flight = *study.first_in_flight.get_or_insert(tick.in_flight);
        study.span_s += tick.elapsed_s;
        study.saw_timeouts |= tick.flow.abandoned > 0.0;
        let room = tick
            .model
            .map_or(1.5 * baseline.calm_in_flight(), |it| it.workers() as f64);
        let is_any_prompt = tick.flow.timings.iter().any(|it| {
            baseline
                .class(it.class)
                .is_some_and(|usual| it.seconds < FLAT * usual.typical_s())
        });
        study.let_up |= !is_slow
            || is_any_prompt && tick.model.is_none()
            || tick.in_flight < room + traffic.chance_queue(baseline) / 2.0;

        let stats = &study.stats;
        if study.span_s < (STUDY_HORIZONS * stats.all.horizon_s()).max(1.0)
            || stats.count()
                < STUDY_SAMPLES
                    * (1.0
                        + stats
                            .all
                            .variability()
                            .max(baseline.unloaded(stats).all.variability()))
        {
            return false;
        }
        let (elasticity, error) = stats.elasticity();
        // A fixed set of clients keeps the number in flight far steadier than chance would, and
        // with timeouts latency shows their patience.
        let is_blind =
            stats.in_flight_variance() < stats.mean_in_flight() / 4.0 || study.saw_timeouts;
        if !is_blind && error > INELASTIC * 2.0 / 3.0 {
            return false;
        }
        // While the number in flight has a trend, it tells how long ago a request began.
        let is_moving = (tick.in_flight - first_in_flight).abs()
            > 3.0 * (tick.in_flight + first_in_flight).sqrt();
        let has_no_queue = if is_blind {
            stats.mean_in_flight() < room && !study.saw_timeouts
        } else {
            elasticity < INELASTIC
        };
        self.was_elastic =
            !has_no_queue && (self.was_elastic || elasticity - 2.0 * error > ELASTIC);
        let study = std::mem::take(study);
        if has_no_queue && !is_moving && tick.counted().is_none() {
            baseline.replace(&study.stats, false);
        }
        let is_crowded = !has_no_queue && !study.let_up;
        self.crowded_studies = self.crowded_studies.saturating_add(1) * u32::from(is_crowded);
        let has_climbed = self.was_elastic || traffic.has_climbed();
        self.crowded_studies >= 2 && (tick.model.is_some() || is_blind && has_climbed)
    }
}
