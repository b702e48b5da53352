//! Spares a third party that answers 429 or 5xx, however quickly it does so.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Outcome, Window};

/// A round lasts at least this long, and until this many calls have ended or the longer time.
const ROUND: Duration = Duration::from_millis(250);
const ROUND_CALLS: f64 = 10.0;
const QUIET_ROUND: Duration = Duration::from_secs(2);
/// Fewer failures than this, in share or in number, are a service's everyday errors.
const FAILING_SHARE: f64 = 0.1;
const FAILING_CALLS: f64 = 3.0;
/// A cut keeps this much of what succeeded, and no less than half of the limit.
const CUT: f64 = 0.9;
/// Doubles the limit in about a second.
const GROWTH: f64 = 1.2;
/// Good rounds with nothing refused before letting go.
const IDLE_ROUNDS_TO_RELEASE: u32 = 4;
/// A wrong date in `Retry-After` must not cut a host off for days.
const MAX_PAUSE: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Backoff {
    limit: Option<f64>,
    pause: Duration,
    idle_rounds: u32,
    round: Round,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Round {
    span: Duration,
    replies: f64,
    failures: f64,
    refused: bool,
    most_in_flight: u32,
}

impl Backoff {
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.map(|limit| limit as u32)
    }

    pub(super) fn pause(&self) -> Option<Duration> {
        (!self.pause.is_zero()).then_some(self.pause)
    }

    pub(super) fn update(&mut self, window: &Window, elapsed: Duration) {
        let was_paused = self.pause().is_some();
        self.pause = self.pause.saturating_sub(elapsed);
        if let Some(asked) = window.retry_after {
            self.pause = self.pause.max(asked.min(MAX_PAUSE));
        }
        if was_paused {
            return;
        }

        let round = &mut self.round;
        round.span = round.span.saturating_add(elapsed);
        round.replies += window.replies();
        round.failures += window.ended(Outcome::Failed);
        round.refused |= window.refused > 0;
        let tags = window.timely().map(|sample| sample.in_flight);
        round.most_in_flight = tags.fold(round.most_in_flight, u32::max);

        let is_over = round.span >= ROUND && round.replies >= ROUND_CALLS
            || round.span >= QUIET_ROUND && round.replies >= FAILING_CALLS;
        if !self.pause.is_zero() {
            self.cut(0.5);
        } else if is_over {
            let failed_share = round.failures / round.replies;
            if round.failures >= FAILING_CALLS && failed_share >= FAILING_SHARE {
                self.cut((CUT * (1.0 - failed_share)).max(0.5));
            } else {
                self.grow();
            }
        }
    }

    fn cut(&mut self, kept: f64) {
        let used = f64::from(std::mem::take(&mut self.round).most_in_flight);
        self.limit = Some((self.limit.map_or(used, |limit| limit.min(used)) * kept).max(1.0));
        self.idle_rounds = 0;
    }

    fn grow(&mut self) {
        let round = std::mem::take(&mut self.round);
        self.idle_rounds = if round.refused {
            0
        } else {
            self.idle_rounds.saturating_add(1)
        };
        self.limit = self
            .limit
            .filter(|_| self.idle_rounds < IDLE_ROUNDS_TO_RELEASE)
            .map(|limit| (limit * GROWTH).max(limit + 0.5).min(f64::from(u32::MAX)));
    }
}
