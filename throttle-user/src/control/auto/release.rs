//! Decides when an overload is over.

use serde::{Deserialize, Serialize};

use super::Tick;

/// Demand below this share of the overload's throughput needs no limit.
const SPARE: f64 = 0.9;
/// Demand must fall short by this many requests, which chance does not do during an overload, and
/// for this long, which a pause in the clients does not.
const SHORTFALL_REQUESTS: f64 = 25.0;
const SHORTFALL_S: f64 = 0.45;
/// A limit that refused nothing for this long and this many requests is not needed either.
const IDLE_S: f64 = 1.0;
const IDLE_REQUESTS: f64 = 100.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Release {
    lull: Stretch,
    shortfall: f64,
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
        self.admitted += tick.window.admitted as f64;
        self.refused += tick.window.refused as f64;
        if !lasts {
            *self = Self::default();
        }
    }
}

impl Release {
    pub(super) fn is_due(&mut self, tick: &Tick<'_>, throughput: f64) -> bool {
        let shortfall = SPARE * throughput * tick.elapsed_s - tick.window.offered();
        self.shortfall = (self.shortfall + shortfall).max(0.0);
        self.lull.extend_while(self.shortfall > 0.0, tick);
        self.since_refusal
            .extend_while(tick.window.refused == 0, tick);

        let demand_fell = self.shortfall > SHORTFALL_REQUESTS
            && self.lull.span_s > SHORTFALL_S
            // Or else the capacity has fallen further than the demand.
            && self.lull.refused <= self.lull.admitted;
        let is_idle =
            self.since_refusal.span_s > IDLE_S && self.since_refusal.admitted > IDLE_REQUESTS;
        demand_fell || is_idle
    }
}
