//! Decides when an overload is over.

use serde::{Deserialize, Serialize};

use crate::{
    estimate::Estimate,
    observe::{Observation, Traffic},
    stats::{Average, BRIEF_S, FEW, HALF, MANY, NEARLY, NEGLIGIBLE, RECENT_SAMPLES, SURE},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Release {
    /// The requests that the server had room for in this lull, and those that came and were refused.
    shortfall: f64,
    lull: Stretch,
    /// Of late: admissions a second, and the share of the workers' time that was idle.
    admitted: Average,
    idle: Average,
    /// Per second, what the size of the refused requests adds to their number.
    #[serde(skip)]
    surplus: Average,
    since_refusal: Stretch,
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
    pub(super) fn is_due(
        &mut self,
        seen: &Observation,
        traffic: &Traffic,
        estimate: &Estimate,
    ) -> bool {
        // Workers that mostly idle have more room than was thought, as when the work is quick again.
        self.admitted
            .count(seen.admitted, seen.elapsed_s, HALF * RECENT_SAMPLES);
        self.idle.add(estimate.idle_s, seen.elapsed_s, 1.0);
        self.surplus.add(seen.refused_surplus, seen.elapsed_s, 1.0);
        let by_idleness = self.admitted.mean() / (1.0 - self.idle.mean()).max(NEGLIGIBLE);
        let capacity = estimate.capacity.unwrap_or_default();
        let room =
            capacity.max(f64::from(self.idle.mean() > 1.0 / SURE) * by_idleness) * seen.elapsed_s;
        let offered = seen.admitted + seen.refused;
        // Demand that leaves a tenth of the capacity needs no limit: its queues drain by themselves.
        self.shortfall = (self.shortfall + NEARLY * room - offered).max(0.0);
        self.lull.extend_while(self.shortfall > 0.0, seen);
        self.since_refusal.extend_while(seen.refused == 0.0, seen);
        let (unrefused, cost_s) = (&self.since_refusal, estimate.cost_s.unwrap_or_default());
        let demand_fell = self.shortfall > FEW * traffic.dispersion().sqrt()
            && self.lull.seconds > BRIEF_S
            // Or else the capacity has fallen further than the demand.
            && self.lull.refused <= self.lull.admitted
            // While heavy requests are kept out, counting the light ones shows no room.
            && self.surplus.mean() <= NEGLIGIBLE * self.admitted.mean();
        // Even a mild overload has a tenth refused.
        demand_fell || unrefused.seconds > cost_s.max(1.0) && unrefused.admitted > HALF * MANY
    }
}
