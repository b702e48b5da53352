//! Scales the limit by the lowest latency over the present one.

use serde::{Deserialize, Serialize};

use super::Dice;

const INITIAL_LIMIT: f64 = 50.0;
const MAX_LIMIT: f64 = 1000.0;
const MIN_HEADROOM: f64 = 4.0;
const TOLERANCE: f64 = 2.0;
const BACKOFF: f64 = 0.9;
const PROBE_INTERVAL_SAMPLES: f64 = 1000.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Gradient {
    pub(super) limit: f64,
    lowest_ns: Option<f64>,
    samples_to_probe: u32,
    dice: Dice,
}

impl Gradient {
    pub(super) fn new() -> Self {
        let mut dice = Dice::default();
        Self {
            limit: INITIAL_LIMIT,
            lowest_ns: None,
            samples_to_probe: probe_interval(&mut dice),
            dice,
        }
    }

    pub(super) fn observe(&mut self, latency_ns: f64, in_flight: f64, dropped: bool) {
        let headroom = self.limit.floor().sqrt().floor().max(MIN_HEADROOM);
        if self.samples_to_probe == 0 {
            self.samples_to_probe = probe_interval(&mut self.dice);
            self.limit = headroom;
            self.lowest_ns = None;
            return;
        }
        self.samples_to_probe -= 1;

        let lowest_ns = self.lowest_ns.map_or(latency_ns, |ns| ns.min(latency_ns));
        self.lowest_ns = Some(lowest_ns);
        let mut target = if dropped {
            self.limit * BACKOFF
        } else if in_flight < self.limit / 2.0 {
            return;
        } else {
            self.limit * (TOLERANCE * lowest_ns / latency_ns).clamp(0.5, 1.0) + headroom
        };
        if target < self.limit {
            target = (self.limit * 0.8 + 0.2 * target).max(1.0);
        }
        self.limit = target.min(MAX_LIMIT).max(headroom);
    }
}

fn probe_interval(dice: &mut Dice) -> u32 {
    PROBE_INTERVAL_SAMPLES as u32 + (PROBE_INTERVAL_SAMPLES * dice.roll()) as u32
}
