//! Tells a backlog that keeps growing from a burst, a pause, or work that got slower.
//!
//! After a burst or a pause the backlog shrinks. When work gets slower it grows less and less,
//! as throughput catches up. Only under overload does it grow steadily with throughput flat.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Tick, hold::Capacity, watch::chance_queue};
use crate::control::baseline::Baseline;

/// Two rounds of at least this long outlast a pause of 100 ms, and still leave a backlog that
/// drains within a second at three times capacity. The odd value allows for an early tick.
const ROUND_S: f64 = 0.09;
const ROUND_LATENCIES: f64 = 1.5;
const ROUND_REPLIES: f64 = 8.0;
/// Rounds get longer, so that a mild overload comes out of the noise.
const LENGTHENING: f64 = 0.25;
/// A round's growth counts when it is this many standard deviations of its arrivals.
const SIGNIFICANT: f64 = 1.5;
/// The second round's growth must be this much of the first's.
const STEADY: f64 = 0.6;
/// Throughput catches up slowly with uneven work, so it is compared with this many rounds more.
const EARLIER_ROUNDS: usize = 2;
/// The two must add this share to what was in flight, or more than they answered.
const SUBSTANTIAL: f64 = 0.25;
/// A flood brings this many times the known capacity, and at most this share is answered.
const FLOOD_ARRIVALS: f64 = 2.0;
const FLOOD_REPLIES: f64 = 0.2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Surge {
    age_s: f64,
    earlier: VecDeque<Round>,
    previous: Option<Round>,
    round: Round,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Round {
    in_flight_before: f64,
    span_s: f64,
    admitted: f64,
    replies: f64,
}

impl Round {
    fn begin(tick: &Tick<'_>) -> Self {
        Self {
            in_flight_before: f64::from(tick.window.in_flight),
            ..Self::default()
        }
    }

    fn growth(&self) -> f64 {
        self.admitted - self.replies
    }

    /// Whether arrivals have jumped and next to none is answered. A server that shares its
    /// processor among them finishes nothing, so there is no latency to wait for.
    fn is_flood(&self, baseline: &Baseline) -> bool {
        self.admitted > chance_queue(baseline)
            && self.admitted > FLOOD_ARRIVALS * baseline.known_capacity() * self.span_s
            && self.replies < FLOOD_REPLIES * self.admitted
    }

    /// For its length, and by more than chance.
    fn answers_more_than(&self, other: &Self) -> bool {
        let expected = other.replies * self.span_s / other.span_s;
        self.replies > 1.1 * expected + 2.0 * expected.sqrt()
    }

    fn grew(&self) -> bool {
        self.growth() > SIGNIFICANT * self.admitted.sqrt()
    }
}

impl Surge {
    pub(super) fn begin(tick: &Tick<'_>) -> Self {
        Self {
            age_s: 0.0,
            earlier: VecDeque::new(),
            previous: None,
            round: Round::begin(tick),
        }
    }

    /// Gives the server's capacity once it is clear that it falls behind.
    pub(super) fn update(
        &mut self,
        tick: &Tick<'_>,
        baseline: &Baseline,
        is_slow: bool,
    ) -> Option<Capacity> {
        self.age_s += tick.elapsed_s;
        self.round.span_s += tick.elapsed_s;
        self.round.admitted += tick.window.admitted as f64;
        self.round.replies += tick.window.replies();
        let length_s = ROUND_S
            .max(ROUND_LATENCIES * baseline.tally().mean_s())
            .max(LENGTHENING * self.age_s);
        let is_telling = self.round.replies >= ROUND_REPLIES || self.round.is_flood(baseline);
        if self.round.span_s < length_s || !is_telling {
            return None;
        }

        let second = std::mem::replace(&mut self.round, Round::begin(tick));
        if -second.growth() > SIGNIFICANT * second.replies.sqrt() {
            self.age_s = 0.0;
        }
        let first = self.previous.replace(second)?;
        // With demand as it was, the server has either lost workers or got slower work.
        let is_usual_demand = second.admitted < baseline.known_capacity() * second.span_s;
        let may_be_easing = self.earlier.len() < EARLIER_ROUNDS
            || self.earlier.iter().any(|it| second.answers_more_than(it));
        if self.earlier.len() == EARLIER_ROUNDS {
            self.earlier.pop_front();
        }
        self.earlier.push_back(first);
        let scale = second.span_s / first.span_s;
        let falls_behind = first.grew()
            && second.grew()
            && second.growth() >= STEADY * first.growth() * scale
            && first.growth() + second.growth()
                >= (SUBSTANTIAL * first.in_flight_before).min(first.replies + second.replies)
            && !second.answers_more_than(&first)
            && !(is_usual_demand && may_be_easing);
        let throughput = (first.replies + second.replies) / (first.span_s + second.span_s);
        if first.is_flood(baseline) && second.is_flood(baseline) {
            return falls_behind
                .then(|| Capacity::Guessed(throughput.max(baseline.known_capacity())));
        }
        (falls_behind && is_slow).then_some(Capacity::Measured(throughput))
    }
}
