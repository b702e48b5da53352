//! Keeps the estimated queue between three and six steps long.

use serde::{Deserialize, Serialize};

use super::Dice;

const INITIAL_LIMIT: f64 = 20.0;
const MAX_LIMIT: f64 = 1000.0;
const PROBE_SAMPLES_PER_SLOT: f64 = 30.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Vegas {
    pub(super) limit: f64,
    lowest_ns: Option<f64>,
    samples_since_probe: u32,
    jitter: f64,
    dice: Dice,
}

impl Vegas {
    pub(super) fn new() -> Self {
        let mut dice = Dice::default();
        Self {
            limit: INITIAL_LIMIT,
            lowest_ns: None,
            samples_since_probe: 0,
            jitter: jitter(&mut dice),
            dice,
        }
    }

    pub(super) fn observe(&mut self, latency_ns: f64, in_flight: f64, dropped: bool) {
        self.samples_since_probe += 1;
        if self.jitter * PROBE_SAMPLES_PER_SLOT * self.limit <= f64::from(self.samples_since_probe)
        {
            self.jitter = jitter(&mut self.dice);
            self.samples_since_probe = 0;
            self.lowest_ns = Some(latency_ns);
            return;
        }
        let Some(lowest_ns) = self.lowest_ns.filter(|&lowest_ns| lowest_ns <= latency_ns) else {
            self.lowest_ns = Some(latency_ns);
            return;
        };

        let step = f64::from((self.limit as u32).max(10).ilog10());
        let queue = (self.limit * (1.0 - lowest_ns / latency_ns)).ceil();
        let change = if dropped {
            -step
        } else if 2.0 * in_flight < self.limit {
            0.0
        } else if queue <= step {
            6.0 * step
        } else if queue < 3.0 * step {
            step
        } else if queue > 6.0 * step {
            -step
        } else {
            0.0
        };
        self.limit = (self.limit + change).clamp(1.0, MAX_LIMIT);
    }
}

fn jitter(dice: &mut Dice) -> f64 {
    0.5 + dice.roll() / 2.0
}
