//! Decides when an overload is over.

use serde::{Deserialize, Serialize};

use crate::{
    estimate::Estimate,
    observe::{Observation, Traffic},
    stats::{Average, BRIEF_S, RECENT_SAMPLES, SURE, TINY},
};

/// Demand below this share of the capacity needs no limit: its queues drain by themselves.
const SPARE: f64 = 0.9;
/// Demand must fall short by between this many requests and five times as many. At the least, chance
/// does that to a heavy overload once in 20,000 lulls; at the most, to a mild one.
const SHORTFALL: f64 = 5.0;
/// A limit that refused nothing for a second and this many requests is not needed either: even a mild
/// overload has a tenth refused.
const UNREFUSED: f64 = 100.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Release {
    /// The requests that the server had room for in this lull, and those that came and were refused.
    shortfall: f64,
    lull: Stretch,
    /// Demand over capacity before the lull.
    load: Average,
    /// Of late: admissions a second, and the share of the workers' time that was idle.
    admitted: Average,
    idle: Average,
    since_refusal: Stretch,
    /// In requests, whether the limit has gone unused.
    is_slack: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Stretch {
    seconds: f64,
    admitted: f64,
    refused: f64,
}

impl Stretch {
    fn extend_while(&mut self, lasts: bool, seen: &Observation) {
        self.seconds += seen.elapsed_s;
        self.admitted += seen.admitted;
        self.refused += seen.refused;
        if !lasts {
            *self = Self::default();
        }
    }
}

impl Release {
    pub(super) fn has_refused_lately(&self) -> bool {
        !self.is_slack
    }

    pub(super) fn is_due(
        &mut self,
        seen: &Observation,
        traffic: &Traffic,
        estimate: &Estimate,
    ) -> bool {
        // Workers that mostly idle have more room than was thought, as when the work is quick again.
        self.admitted
            .count(seen.admitted, seen.elapsed_s, RECENT_SAMPLES / 2.0);
        self.idle.add(estimate.idle_s, seen.elapsed_s, 1.0);
        let by_idleness = self.admitted.mean() / (1.0 - self.idle.mean()).max(1.0 - SPARE);
        let capacity = estimate.capacity.unwrap_or_default();
        let room =
            capacity.max(f64::from(self.idle.mean() > 1.0 / SURE) * by_idleness) * seen.elapsed_s;
        let offered = seen.admitted + seen.refused;
        self.shortfall = (self.shortfall + SPARE * room - offered).max(0.0);
        if self.shortfall == 0.0 {
            self.load.add(
                offered,
                room,
                RECENT_SAMPLES.max(room / seen.elapsed_s.max(TINY)),
            );
        }
        self.lull.extend_while(self.shortfall > 0.0, seen);
        self.since_refusal.extend_while(seen.refused == 0.0, seen);
        let (unrefused, cost_s) = (&self.since_refusal, estimate.cost_s.unwrap_or_default());
        self.is_slack = unrefused.seconds > BRIEF_S.max(cost_s)
            && unrefused.admitted > RECENT_SAMPLES.min(SHORTFALL * traffic.dispersion() * 2.0);

        let load = self.load.mean();
        let telling = SHORTFALL * (load / (load - SPARE).max(TINY)).clamp(1.0, SHORTFALL);
        let demand_fell = self.shortfall > telling * traffic.dispersion()
            && self.lull.seconds > BRIEF_S
            // Or else the capacity has fallen further than the demand.
            && self.lull.refused <= self.lull.admitted;
        demand_fell || unrefused.seconds > cost_s.max(1.0) && unrefused.admitted > UNREFUSED
    }
}
