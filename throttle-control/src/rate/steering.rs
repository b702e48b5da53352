//! Under overload: admits what the server serves, less what it takes to drain the backlog.

use serde::{Deserialize, Serialize};

use super::Reading;

/// The weight of one round's throughput in the capacity.
const CAPACITY_WEIGHT: f64 = 0.3;
/// A backlog is drained over this many rounds; faster overshoots, since a round is a mean.
const DRAIN_ROUNDS: f64 = 2.5;
/// Some traffic must pass, or an application that reports its latency has none to report.
const MIN_SHARE: f64 = 0.2;
const MIN_PER_SECOND: f64 = 1.0;
/// The first step up when there is no queue. It doubles with each round that finds none.
const FIRST_GROWTH: f64 = 0.01;
const MAX_GROWTH: f64 = 0.5;
/// The rate binds when it refuses this share.
const BINDING_SHARE: f64 = 0.01;
/// Rounds in which it does not, before letting go.
const IDLE_ROUNDS_TO_RELEASE: u32 = 3;
/// Latency is stuck if it is this many times the target, and has not fallen to this share of
/// itself in twice its own time and that of a drain.
const STUCK: f64 = 1.5;
const FALLEN: f64 = 0.8;
/// A full buffer drops work, which looks like serving it. So stuck latency cuts the capacity:
/// a little at first, since a slow drain looks the same.
const STUCK_CUTS: [f64; 2] = [0.9, 0.55];
/// Latency is no queue if it stays stuck for this many times itself, below this share of the calm
/// rate.
const FUTILE_SHARE: f64 = 0.25;
const FUTILE_LATENCIES: f64 = 8.0;

pub(super) enum Verdict {
    Needed,
    Idle,
    /// The work itself has become slower.
    Futile,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Steering {
    per_second: f64,
    capacity: f64,
    growth: f64,
    idle_rounds: u32,
    /// The latency that must fall, and for how long it has not.
    mark_s: f64,
    stuck_s: f64,
    #[serde(default)]
    was_cut: bool,
    calm_per_second: f64,
    /// The backlog at worst. Probes that time out do not show how long it is.
    excess: f64,
    futile_s: f64,
}

impl Steering {
    pub(super) fn new(reading: &Reading, calm_per_second: f64) -> Self {
        let usual = if calm_per_second > 0.0 {
            calm_per_second
        } else {
            reading.admitted_per_second
        };
        Self {
            per_second: reading.admitted_per_second,
            capacity: reading
                .served_per_second
                .max(0.05 * reading.admitted_per_second),
            growth: FIRST_GROWTH,
            idle_rounds: 0,
            mark_s: reading.latency_s,
            stuck_s: 0.0,
            was_cut: false,
            calm_per_second: usual,
            excess: reading.in_flight,
            futile_s: 0.0,
        }
    }

    pub(super) fn per_second(&self) -> f64 {
        self.per_second
    }

    pub(super) fn capacity(&self) -> f64 {
        self.capacity
    }

    pub(super) fn update(&mut self, reading: &Reading, baseline_s: f64, target_s: f64) -> Verdict {
        let is_binding =
            reading.admitted_per_second < (1.0 - BINDING_SHARE) * reading.offered_per_second;
        if reading.latency_s > f64::midpoint(baseline_s, target_s).min(target_s) {
            let error = reading.served_per_second.max(0.0) - self.capacity;
            // While little is admitted, probes are much of the work, and are not counted as served.
            if error > 0.0 || !reading.is_draining {
                self.capacity += CAPACITY_WEIGHT * error;
            }
            self.growth = FIRST_GROWTH;
        } else if is_binding {
            self.capacity *= 1.0 + self.growth;
            self.growth = (2.0 * self.growth).min(MAX_GROWTH);
        }
        self.cut_if_stuck(reading, target_s);
        self.capacity = self.capacity.clamp(MIN_PER_SECOND, f64::from(u32::MAX));

        let backlog = reading.in_flight - self.capacity * (target_s + reading.lag_s);
        let drain = backlog / (DRAIN_ROUNDS * reading.span_s.max(target_s));
        self.per_second = (self.capacity - drain)
            .max(MIN_SHARE * self.capacity)
            .max(MIN_PER_SECOND);

        let is_needed = is_binding || reading.latency_s > target_s;
        self.idle_rounds = if is_needed { 0 } else { self.idle_rounds + 1 };
        if self.futile_s > (FUTILE_LATENCIES * reading.latency_s).max(2.0 * reading.span_s) {
            Verdict::Futile
        } else if self.idle_rounds >= IDLE_ROUNDS_TO_RELEASE {
            Verdict::Idle
        } else {
            Verdict::Needed
        }
    }

    fn cut_if_stuck(&mut self, reading: &Reading, target_s: f64) {
        if reading.latency_s < (STUCK * target_s).max(FALLEN * self.mark_s) {
            (self.mark_s, self.stuck_s, self.futile_s) = (reading.latency_s, 0.0, 0.0);
            (self.excess, self.was_cut) = (reading.in_flight, false);
            return;
        }
        if FALLEN * reading.latency_s > self.mark_s {
            (self.mark_s, self.stuck_s) = (reading.latency_s, 0.0);
        }
        self.stuck_s += reading.span_s;
        self.excess = (self.excess
            + (reading.admitted_per_second - self.calm_per_second) * reading.span_s)
            .max(0.0);
        if self.excess == 0.0
            && self.capacity <= (FUTILE_SHARE * self.calm_per_second).max(MIN_PER_SECOND)
        {
            self.futile_s += reading.span_s;
        }
        if self.stuck_s > 2.0 * reading.latency_s + DRAIN_ROUNDS * reading.span_s {
            self.capacity *= STUCK_CUTS[usize::from(std::mem::replace(&mut self.was_cut, true))];
            self.stuck_s = reading.span_s;
        }
    }
}
