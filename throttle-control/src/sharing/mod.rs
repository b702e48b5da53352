//! Whom to refuse, and what to signal, once a controller has said how much a pool can take.
//!
//! Work has one of sixteen *ranks*: its priority, then its principal's *standing* against the
//! pool's fair rate, where a visit that has begun comes first. The kernel admits a request while
//! fewer than its rank's ceiling are in flight, and counts what each rank offered and was given.
//! Those counts are all that the state machines here need, so their cost does not depend on the
//! number of sources.

mod ceilings;
mod demand;
mod escalation;
mod fair_rate;
mod levels;
#[cfg(test)]
mod model;
mod signals;
#[cfg(test)]
mod tests;
mod visits;
mod work;

use std::time::Duration;

pub use ceilings::{Limit, ceilings};
pub use demand::{Demand, RankCounts};
pub use escalation::{Conduct, Offender};
pub use fair_rate::FairRate;
pub use levels::{Levels, Threshold};
pub use signals::{Signal, Signals};
pub use visits::{VisitCounts, Visits};
pub use work::Work;

/// How long a condition has held without a break.
fn lengthen(so_far: Duration, holds: bool, elapsed: Duration) -> Duration {
    if holds {
        so_far + elapsed
    } else {
        Duration::ZERO
    }
}
