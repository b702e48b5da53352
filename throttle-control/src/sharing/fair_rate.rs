//! Finds the max-min fair rate by feedback.
//!
//! A principal's debt grows by cost ÷ weight for each admission within its share, and drains at
//! the fair rate. So each backlogged principal gets the fair rate "at share", and whatever is left
//! of capacity is admitted "over share". The rate is right when little is left.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::STANDINGS;

use super::demand::{AT_SHARE, Demand, OVER_SHARE, QUIET, RankCounts};

/// The part of backlogged principals' admissions to leave over share. It bounds the unfairness
/// between them; with much less they would drift into being quiet, by chance alone.
const SLACK: f64 = 0.1;

/// The same of their offers, while none is admitted. The queue is then too long already, and the
/// rate must fall before the quiet are refused.
const SLACK_WHILE_SHUT_OUT: f64 = 0.5;

/// How long the feedback takes to make up an error. Debts need about as long to show a change.
const RESPONSE: Duration = Duration::from_millis(400);

/// With fewer admissions than this in one response time, respond more slowly instead of to noise.
const MIN_EVIDENCE: f64 = 30.0;

/// How fast the rate halves, at most, while even quiet principals are refused.
const HALF_LIFE: Duration = Duration::from_millis(250);

/// A crowd that asks less often than this, each, is one that fairness cannot tell apart.
const MIN_PER_SECOND: f64 = 0.05;

/// The debt up to which a principal is quiet: a burst of a few requests, or what a fast client
/// sends during one scheduling delay.
const QUIET_COST: f64 = 8.0;
const QUIET_TIME: Duration = Duration::from_millis(100);

/// The debt beyond which it is over its share, as a multiple of the above: far enough from quiet
/// that a backlogged principal seldom gets there.
const SHARE_DEPTH: u32 = 2;

/// The cost per second to which a principal of weight 1 is entitled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FairRate {
    per_second: f64,
}

impl Default for FairRate {
    fn default() -> Self {
        Self {
            per_second: QUIET_COST,
        }
    }
}

impl FairRate {
    pub fn update(
        &mut self,
        counts: &RankCounts,
        demand: &Demand,
        shedding: bool,
        elapsed: Duration,
    ) {
        let admitted = demand.admitted_per_second();
        let marginal = demand.marginal_rank();
        if !shedding {
            // Ready for a surge: whoever takes most of the pool is in debt before it begins.
            self.per_second = (admitted / 2.0).max(QUIET_COST);
            return;
        }
        self.per_second *= if marginal % STANDINGS == QUIET && demand.is_refused(marginal) {
            // Falling faster than principals can run up a debt would only overshoot.
            0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE.max(self.quiet_debt())))
        } else {
            correction(counts, marginal - marginal % STANDINGS, elapsed)
        };
        // Weights below 1 put the rate of weight 1 above what the whole pool admits.
        let most = (admitted * 1000.0).max(QUIET_COST);
        self.per_second = self.per_second.clamp(MIN_PER_SECOND, most);
    }

    /// In place of an update, while a backlog keeps everyone out. Refusals then say nothing of
    /// shares, and would drive the rate below what quiet principals ask for.
    pub fn wait_for_drain(&mut self, capacity: f64) {
        self.per_second = self.per_second.min((capacity / 2.0).max(QUIET_COST));
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    /// The debt that one unit of cost adds at weight 1.
    pub fn unit_debt(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.per_second)
    }

    /// The most debt that a quiet principal has.
    pub fn quiet_debt(&self) -> Duration {
        self.unit_debt().mul_f64(QUIET_COST).max(QUIET_TIME)
    }

    /// The most debt that a principal within its share has.
    pub fn share_debt(&self) -> Duration {
        self.quiet_debt() * SHARE_DEPTH
    }
}

/// The factor that moves the over-share part of one priority's admissions towards `SLACK`.
///
/// While quiet requests fill the pool it has none to go by, so its offers count. Else a rate that is
/// too high would stay, and a principal with heavy requests would get all of it as a quiet one.
fn correction(counts: &RankCounts, first_rank: usize, elapsed: Duration) -> f64 {
    let backlog = |work: &[u64]| [AT_SHARE, OVER_SHARE].map(|it| work[first_rank + it] as f64);
    let ([at_share, over], slack) = match backlog(&counts.admitted) {
        [0.0, 0.0] => (backlog(&counts.offered), SLACK_WHILE_SHUT_OUT),
        admitted => (admitted, SLACK),
    };
    let backlogged = at_share + over;
    let ticks = RESPONSE.div_duration_f64(elapsed).max(1.0);
    ((over - slack * backlogged) / (backlogged * ticks).max(MIN_EVIDENCE)).exp()
}
