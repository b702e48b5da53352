//! A server that answers nothing gives no staircase. This looks for one that has stopped.

use serde::{Deserialize, Serialize};

use super::{Tick, hold::MIN_LIMIT};
use crate::control::{baseline::Baseline, class::FINDING_S, traffic::Traffic};

/// Silence is a stall after this long, and this many horizons. Pauses for garbage collection are
/// mostly shorter, and the server then catches up by itself.
const PATIENCE_S: f64 = 1.0;
const PATIENCE_HORIZONS: f64 = 8.0;
/// Requests must have come in this many windows, so that one burst of long polls is no stall. As
/// many clients must have given up.
const WITNESSES: u32 = 5;
/// A flood is believed once this many answers are overdue, which chance does not make, and after
/// three ticks at least.
const MISSING_ANSWERS: f64 = 24.0;
const FLOOD_S: f64 = 0.14;

/// Counts from when the server last answered at more than a trickle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stall {
    limit: Option<f64>,
    /// Answers a second until then.
    usual_rate: f64,
    /// The longest silence that has lately ended with no harm done, as between two broadcasts.
    usual_silence_s: f64,
    waited_s: f64,
    admitted: f64,
    answered: f64,
    abandoned: f64,
    windows_with_arrivals: u32,
}

impl Stall {
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.map(|limit| limit as u32)
    }

    pub(super) fn update(&mut self, tick: &Tick<'_>, traffic: &Traffic, baseline: &Baseline) {
        let flow = tick.flow;
        // With no detail, requests that wait for an event cannot be left out.
        let (admitted, abandoned) = if tick.is_detailed {
            (flow.expecting, flow.abandoned)
        } else {
            (flow.counts.admitted, flow.counts.completed - flow.answered)
        };
        if tick.waiting > 0 || abandoned > 0.0 {
            self.waited_s += tick.elapsed_s;
        }
        self.admitted += admitted;
        self.answered += flow.answered;
        self.abandoned += abandoned;
        self.windows_with_arrivals =
            (self.windows_with_arrivals).saturating_add(u32::from(admitted > 0.0));
        let due = self.usual_rate * self.waited_s;
        let is_trickle = self.limit.is_none()
            && 4.0 * self.answered < due.min(self.admitted).max(self.abandoned.min(2.0 * due));
        if flow.answered >= 0.5 && !is_trickle {
            let silence_s = if self.limit.is_some() {
                0.0
            } else {
                self.waited_s
            };
            *self = Self {
                usual_silence_s: silence_s
                    .max(self.usual_silence_s * (-self.waited_s / FINDING_S).exp()),
                usual_rate: tick.throughput.min(tick.demand),
                ..Self::default()
            };
            return;
        }

        let horizon_s = baseline.unloaded(traffic.recent()).all.horizon_s();
        // A server that shares its processor among a flood finishes nothing.
        let is_buried = due > MISSING_ANSWERS
            && self.admitted > 2.0 * due
            && self.waited_s > FLOOD_S.max(PATIENCE_HORIZONS / 4.0 * horizon_s);
        // While clients are content to wait, this may be work that has become slow.
        let answers_were_due = due > 2.0 * f64::from(WITNESSES) || !tick.is_detailed;
        let does_harm = self.abandoned >= f64::from(WITNESSES) && answers_were_due
            || !tick.is_detailed
                && !baseline.is_empty()
                && self.waited_s > PATIENCE_HORIZONS * horizon_s;
        let is_stopped =
            does_harm && self.waited_s > PATIENCE_S && self.windows_with_arrivals >= WITNESSES;
        let is_unusual = self.waited_s > 2.0 * self.usual_silence_s;
        if (is_buried || is_stopped) && is_unusual && self.admitted > traffic.chance_queue(baseline)
        {
            self.limit = Some(MIN_LIMIT);
        }
    }
}
