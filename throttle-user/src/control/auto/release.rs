//! Decides when an overload is over.

use serde::{Deserialize, Serialize};

use super::Tick;

/// Demand below this share of the capacity needs no limit: its queues drain by themselves.
const SPARE: f64 = 0.9;
/// Demand must fall short by this many requests, which chance does not do in a mild overload, and
/// for this long, which a pause in the clients does not. After a heavy one, fewer are as telling.
const SHORTFALL_REQUESTS: f64 = 25.0;
const SHORTFALL_S: f64 = 0.45;
/// A limit that refused nothing for a second, a horizon and this many requests is not needed either:
/// even a mild overload has a tenth refused.
const IDLE_REQUESTS: f64 = 100.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Release {
    lull: Stretch,
    shortfall: f64,
    /// Demand over capacity before the lull.
    load: f64,
    since_refusal: Stretch,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Stretch {
    span_s: f64,
    admitted: f64,
    refused: f64,
}

impl Stretch {
    fn extend_while(&mut self, lasts: bool, tick: &Tick<'_>) {
        self.span_s += tick.elapsed_s;
        self.admitted += tick.flow.counts.admitted;
        self.refused += tick.flow.counts.refused;
        if !lasts {
            *self = Self::default();
        }
    }
}

impl Release {
    pub(super) fn is_due(
        &mut self,
        tick: &Tick<'_>,
        capacity: f64,
        horizon_s: f64,
        is_draining: bool,
    ) -> bool {
        let counts = tick.flow.counts;
        let shortfall = SPARE * capacity * tick.elapsed_s - counts.admitted - counts.refused;
        self.shortfall = (self.shortfall + shortfall).max(0.0);
        if self.shortfall == 0.0 {
            let load = tick.demand / capacity.max(f64::EPSILON);
            self.load += (load - self.load) * (tick.elapsed_s / 2.0).min(1.0);
        }
        self.lull.extend_while(self.shortfall > 0.0, tick);
        // A backlog that holds no slots leaves the limit unused at first.
        (self.since_refusal).extend_while(counts.refused == 0.0 && !is_draining, tick);

        // Poisson arrivals at that load fall so far short about once in 20,000 lulls.
        let telling = 5.0 * self.load / (self.load - SPARE).max(f64::EPSILON);
        let demand_fell = self.shortfall > telling.clamp(5.0, SHORTFALL_REQUESTS)
            && self.lull.span_s > SHORTFALL_S
            // Or else the capacity has fallen further than the demand.
            && self.lull.refused <= self.lull.admitted;
        let is_idle = self.since_refusal.span_s > horizon_s.max(1.0)
            && self.since_refusal.admitted > IDLE_REQUESTS;
        demand_fell || is_idle
    }
}
