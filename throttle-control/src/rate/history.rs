//! When work was admitted, and how much of it must have been served by now.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Half a minute of windows. Anything older is taken as served.
const MAX_WINDOWS: usize = 600;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Each window's seconds and admissions, the latest first.
    windows: VecDeque<(f64, f64)>,
    in_flight: f64,
}

impl History {
    pub(super) fn push(&mut self, elapsed_s: f64, admitted: f64) {
        self.windows
            .push_front((elapsed_s.max(f64::EPSILON), admitted));
        self.windows.truncate(MAX_WINDOWS);
        self.in_flight += admitted;
    }

    /// Takes all that is older than `age_s` as served, and gives how much more that is than at the
    /// previous call. Noise can make it negative, and the next call makes up for that.
    pub(super) fn serve_until(&mut self, mut age_s: f64) -> f64 {
        let mut younger = 0.0;
        for &(span_s, admitted) in &self.windows {
            younger += admitted * (age_s / span_s).clamp(0.0, 1.0);
            age_s -= span_s;
        }
        std::mem::replace(&mut self.in_flight, younger) - younger
    }

    pub(super) fn in_flight(&self) -> f64 {
        self.in_flight
    }
}
