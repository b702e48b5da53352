//! Measures the baseline under overload, by halving the limit until no queue is left.
//!
//! If latency falls with the limit and throughput holds, it was queueing. If latency holds and
//! throughput falls, it is the time that the work itself takes, and the limit grows out of the way.

use serde::{Deserialize, Serialize};

use super::{
    Phase, Tick,
    epoch::Epoch,
    hold::{EPOCHS_PROVEN, Hold},
};
use crate::control::{
    baseline::{Baseline, Unloaded},
    stats::LatencyStats,
};

/// A measurement within this of the baseline, as a logarithm, agrees with it: an epoch is no
/// more precise.
const AGREEMENT: f64 = 0.1;
/// A smaller cut of the number in flight proves nothing, being within two epochs' error.
const TELLING_CUT: f64 = 0.15;
/// While work slows down by degrees, arrivals do not exceed answers by this factor.
const HEAVY_LOAD: f64 = 2.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Probe {
    limit: u32,
    epoch: Epoch,
    /// The measurement before the latest cut, and those before the earlier ones.
    above: LatencyStats,
    #[serde(default)]
    earlier: Vec<LatencyStats>,
    throughput: f64,
    /// The limit to return to if the first cut brings no news.
    usual_limit: Option<f64>,
    /// The throughput with no limit, for the hold that follows.
    #[serde(default)]
    open_throughput: f64,
    /// The requests in flight, and those whose leases have run out since it began.
    #[serde(default)]
    unended: f64,
}

impl Probe {
    pub(super) fn below(
        above: LatencyStats,
        throughput: f64,
        usual_limit: Option<f64>,
        tick: &Tick<'_>,
        baseline: &Baseline,
    ) -> Self {
        let half = (above.mean_in_flight() / 2.0 + 0.25).max(1.0);
        Self {
            limit: tick.settings.bound(half) as u32,
            epoch: Epoch::after_change(tick, guide(baseline, &above).all.horizon_s()),
            above,
            earlier: Vec::new(),
            throughput,
            usual_limit,
            open_throughput: 0.0,
            unended: tick.in_flight,
        }
    }

    pub(super) fn recalling(self, open_throughput: f64) -> Self {
        Self {
            open_throughput,
            ..self
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn throughput(&self) -> f64 {
        self.throughput
    }

    pub(super) fn update(
        &mut self,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &mut Baseline,
    ) -> Option<Phase> {
        if let Some((_, capacity)) = tick.counted() {
            return Some(Hold::engage(tick.queue(capacity), tick, recent, baseline));
        }
        self.epoch.add(tick, self.limit);
        self.unended += tick.flow.counts.admitted - tick.flow.counts.completed;
        let error = self.epoch.error(&guide(baseline, &self.above))?;
        // A probe idles workers, so after half a second it makes do with less precision.
        let haste = (self.epoch.span_s / 0.5).clamp(1.0, 1.7);
        if !self.epoch.is_precise(error / haste) {
            return None;
        }
        let stats = &self.epoch.stats;
        let change = baseline.slowdown(stats).ln();
        let deeper = Self::below(stats.clone(), self.throughput, None, tick, baseline);
        let is_deepest = deeper.limit >= self.limit;

        // Behind a queue, latency falls by as much as the number in flight does.
        let cut = (self.above.mean_in_flight() / stats.mean_in_flight()).ln();
        let relief = baseline.slowdown(&self.above).ln() - change;
        let doubt = 2.0 * error.hypot(self.above.spread() / self.above.count().sqrt());
        // A latency below the baseline is the better baseline anyway, so less proof will do.
        let margin = TELLING_CUT + if change < 0.0 { doubt / 2.0 } else { doubt };
        // Latency that rose with the cut was changed by something else, and proves nothing.
        let unexplained = -AGREEMENT - doubt..cut - margin;
        let is_unqueued = cut > TELLING_CUT && unexplained.contains(&relief);

        let mut epochs_proven = EPOCHS_PROVEN;
        if baseline.is_trusted() && change.abs() < AGREEMENT + error {
            baseline.confirm(stats);
        } else if self.limit == 1 || is_unqueued || is_deepest && change < 0.0 {
            // Requests whose leases ran out may be what slows the others.
            let has_lost_track = self.unended - tick.in_flight > f64::from(self.limit) / 2.0;
            baseline.replace(stats, !has_lost_track);
            let is_slower_work = change > AGREEMENT + error && relief + doubt < AGREEMENT;
            // Under an overload that is proven or heavy, slower work only makes it worse.
            let may_be_needless = tick.demand < HEAVY_LOAD * self.open_throughput;
            if may_be_needless && is_slower_work && is_unqueued && !has_lost_track {
                // The limit did not help at all: it was slower work. If there is a queue too, it will show.
                return Some(Phase::default());
            }
            self.usual_limit = None;
            // A pause in the server looks like slower work, so a raised baseline is soon checked again.
            if change > AGREEMENT + error {
                epochs_proven /= 10;
                self.open_throughput = 0.0;
            }
        } else if !is_deepest {
            let mut earlier = std::mem::take(&mut self.earlier);
            earlier.push(std::mem::take(&mut self.above));
            return Some(Phase::Probe(Self {
                earlier,
                ..deeper.recalling(self.open_throughput)
            }));
        }
        // Only a measurement that kept all of the workers busy shows them all.
        let workers = (self.earlier.iter().chain([&self.above, stats]))
            .map(|it| it.mean_in_flight() / baseline.slowdown(it).max(1.0))
            .fold(0.0, f64::max);
        let hold = Hold::new(
            workers,
            self.throughput,
            epochs_proven,
            tick,
            stats,
            baseline,
        );
        Some(Phase::Hold(
            hold.resuming(self.usual_limit, self.open_throughput),
        ))
    }
}

/// What to expect of latencies under the cut: how spread out they are, and how long they last.
fn guide(baseline: &Baseline, above: &LatencyStats) -> Unloaded {
    if baseline.has_queue() {
        Unloaded {
            all: above.all,
            typical_s: above.typical_s(),
            spread: above.spread(),
        }
    } else {
        baseline.unloaded(above)
    }
}
