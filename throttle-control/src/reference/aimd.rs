//! Additive increase, multiplicative decrease.

use serde::{Deserialize, Serialize};

const MIN_LIMIT: f64 = 20.0;
const MAX_LIMIT: f64 = 200.0;
const BACKOFF: f64 = 0.9;
const TIMEOUT_NS: f64 = 5e9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Aimd {
    pub(super) limit: f64,
}

impl Aimd {
    pub(super) fn new() -> Self {
        Self { limit: MIN_LIMIT }
    }

    pub(super) fn observe(&mut self, latency_ns: f64, in_flight: f64, dropped: bool) {
        if dropped || latency_ns > TIMEOUT_NS {
            self.limit = (self.limit * BACKOFF).floor().max(MIN_LIMIT);
        } else if 2.0 * in_flight >= self.limit {
            self.limit = (self.limit + 1.0).min(MAX_LIMIT);
        }
    }
}
