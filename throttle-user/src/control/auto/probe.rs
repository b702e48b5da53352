//! Measures the baseline under overload, by halving the limit until no queue is left.
//!
//! If latency falls with the limit and throughput holds, it was queueing. If latency holds and
//! throughput falls, it is the time that the work itself takes.

use serde::{Deserialize, Serialize};

use super::{
    Phase, Tick,
    epoch::Epoch,
    hold::Hold,
    suspicion::{EPOCHS_BETWEEN_PROBES, EPOCHS_TO_RECHECK, Suspicion},
};
use crate::control::{baseline::Baseline, tally::Tally};

/// A measurement within this of the baseline, as a logarithm, agrees with it.
const AGREEMENT: f64 = 0.1;
/// A smaller cut of the number in flight, or of the pace, proves nothing.
const TELLING_CUT: f64 = 0.15;
/// Latency that falls by less than this share of the cut was mostly not queueing.
const FLAT_SHARE: f64 = 0.4;
/// After this long a probe makes do with an error of up to so many times the usual one.
const PATIENCE_S: f64 = 0.5;
const MAX_HASTE: f64 = 1.7;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Probe {
    limit: u32,
    epoch: Epoch,
    /// The measurement before the latest cut.
    above: Tally,
    /// The best of all measurements so far.
    pace: f64,
    throughput: f64,
    /// The limit to return to if the first cut brings no news.
    usual_limit: Option<f64>,
}

impl Probe {
    pub(super) fn below(
        above: Tally,
        throughput: f64,
        usual_limit: Option<f64>,
        tick: &Tick<'_>,
        baseline: &Baseline,
    ) -> Self {
        Self {
            limit: tick
                .settings
                .bound((above.mean_in_flight() / 2.0 + 0.25).max(1.0)) as u32,
            epoch: Epoch::after_change(tick, guide(baseline, &above)),
            pace: above.pace(),
            above,
            throughput,
            usual_limit,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn throughput(&self) -> f64 {
        self.throughput
    }

    pub(super) fn update(&mut self, tick: &Tick<'_>, baseline: &mut Baseline) -> Option<Phase> {
        self.epoch.add(tick, self.limit);
        let error = self.epoch.error(guide(baseline, &self.above))?;
        if !self.epoch.is_precise(error / self.haste()) {
            return None;
        }
        let tally = &self.epoch.tally;
        let change = tally.slowdown_over(baseline.tally()).ln();
        let deeper = Self::below(tally.clone(), self.throughput, None, tick, baseline);
        let is_deepest = deeper.limit >= self.limit;

        let mut epochs_to_probe = EPOCHS_BETWEEN_PROBES;
        if baseline.is_trusted() && change.abs() < AGREEMENT + error {
            baseline.confirm(tally);
        } else if self.has_no_queue() || is_deepest && change < 0.0 {
            baseline.replace(tally);
            self.usual_limit = None;
            if change > AGREEMENT + error {
                epochs_to_probe = EPOCHS_TO_RECHECK;
            }
        } else if !is_deepest {
            let pace = f64::midpoint(self.pace, tally.pace()).max(tally.pace());
            return Some(Phase::Probe(Self { pace, ..deeper }));
        }
        let pace = self.pace.max(tally.pace());
        let hold = Hold::new(
            Suspicion::after_probe(pace, epochs_to_probe),
            self.throughput,
            self.usual_limit,
            tick,
            baseline,
        );
        Some(Phase::Hold(hold))
    }

    /// A probe idles workers, so the longer it lasts the less precision it waits for.
    fn haste(&self) -> f64 {
        (self.epoch.span_s / PATIENCE_S).clamp(1.0, MAX_HASTE)
    }

    fn has_no_queue(&self) -> bool {
        let tally = &self.epoch.tally;
        let cut = (self.above.mean_in_flight() / tally.mean_in_flight()).ln();
        let latency_held =
            cut > TELLING_CUT && self.above.slowdown_over(tally).ln() < FLAT_SHARE * cut;
        let pace_error = (tally.variability() / tally.count()).sqrt();
        let pace_fell = (self.pace / tally.pace()).ln() > TELLING_CUT + pace_error;
        self.limit == 1 || latency_held || pace_fell
    }
}

/// What to expect of latencies under the cut: how spread out they are, and how long they last.
fn guide<'a>(baseline: &'a Baseline, above: &'a Tally) -> &'a Tally {
    if baseline.has_queue() {
        above
    } else {
        baseline.tally()
    }
}
