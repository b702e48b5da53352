//! Wide open, and on the lookout for overload.

use serde::{Deserialize, Serialize};

use super::{
    Phase, Tick,
    hold::Hold,
    plateau::{Finding, Plateau},
    probe::Probe,
    surge::Surge,
};
use crate::control::baseline::Baseline;

/// Latency is high at this many times the baseline.
const SLOW: f64 = 2.0;
/// A few slow requests move the mean far, so it must rise this much further to count.
const MEAN_LEEWAY: f64 = 2.5;
/// Less delay than this is scheduling noise, however fast the service.
const NOISE_S: f64 = 0.01;
/// Chance makes a queue of this length, times one plus the variability, less than once in ten
/// thousand requests at 70% load.
const CHANCE_QUEUE: f64 = 20.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Watch {
    surge: Option<Surge>,
    plateau: Plateau,
}

/// The longest queue that chance explains.
pub(super) fn chance_queue(baseline: &Baseline) -> f64 {
    CHANCE_QUEUE * (1.0 + baseline.variability())
}

impl Watch {
    pub(super) fn update(&mut self, tick: &Tick<'_>, baseline: &mut Baseline) -> Option<Phase> {
        let unloaded = baseline.tally();
        if unloaded.is_empty() {
            return None;
        }
        // Quick errors or logins can outnumber the requests that queue, and only the mean shows those.
        let by_mean = tick.recent.mean_s() / unloaded.mean_s() / MEAN_LEEWAY;
        let slowdown = tick.recent.slowdown_over(unloaded).max(by_mean);
        let delay_s = (tick.recent.typical_s() - unloaded.typical_s())
            .max((by_mean - 1.0) * unloaded.mean_s());
        let is_slow = match tick.settings.latency_target {
            Some(target) => tick.recent.mean_s() > target.as_secs_f64(),
            None => slowdown > SLOW && delay_s > NOISE_S,
        };

        let queue = f64::from(tick.window.in_flight) - tick.throughput * unloaded.mean_s();
        if queue <= chance_queue(baseline) {
            self.surge = None;
        } else if let Some(surge) = &mut self.surge {
            if let Some(capacity) = surge.update(tick, baseline, is_slow) {
                return Some(Phase::Hold(Hold::engage(capacity, tick, baseline)));
            }
        } else {
            self.surge = Some(Surge::begin(tick));
        }

        match self.plateau.update(tick, baseline, slowdown, is_slow)? {
            Finding::SlowerWork(tally) => {
                baseline.relearn(&tally);
                None
            }
            Finding::Queue(tally) => {
                let probe = Probe::below(tally, tick.throughput, None, tick, baseline);
                Some(Phase::Probe(probe))
            }
        }
    }
}
