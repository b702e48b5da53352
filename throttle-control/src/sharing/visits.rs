//! How much a visit brings after its first request.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::{PRIORITIES, Visits as Words};

/// Long enough to hold several visits to a small server.
const MEMORY: Duration = Duration::from_secs(2);

/// Newcomers are paced a little above the capacity, so that the pace only clips bursts of them.
const PACE: f64 = 1.25;

/// The visits of one priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VisitCounts {
    pub admitted: u64,
    pub cut_short: u64,
    pub turned_away: u64,
    rest: u64,
    rest_work_milli: u64,
}

impl VisitCounts {
    pub fn read(words: &Words) -> Self {
        Self {
            admitted: words.admitted.load(),
            cut_short: words.cut_short.load(),
            turned_away: words.turned_away.load(),
            rest: words.rest.load(),
            rest_work_milli: words.rest_work_milli.load(),
        }
    }

    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let less = u64::saturating_sub;
        Self {
            admitted: less(self.admitted, earlier.admitted),
            cut_short: less(self.cut_short, earlier.cut_short),
            turned_away: less(self.turned_away, earlier.turned_away),
            rest: less(self.rest, earlier.rest),
            rest_work_milli: less(self.rest_work_milli, earlier.rest_work_milli),
        }
    }
}

/// The recent visits of each priority.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Visits([Sums; PRIORITIES]);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Sums {
    visits: f64,
    requests: f64,
    work: f64,
}

impl Visits {
    pub fn update(&mut self, counts: &[VisitCounts; PRIORITIES], elapsed: Duration) {
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        for (sums, new) in self.0.iter_mut().zip(counts) {
            sums.visits = sums.visits * kept + new.admitted as f64;
            sums.requests = sums.requests * kept + new.rest as f64;
            sums.work = sums.work * kept + new.rest_work_milli as f64 / 1000.0;
        }
    }

    /// The time for which a newcomer keeps the next one out, at `capacity` in work a second.
    pub fn rest_time(&self, priority: usize, capacity: f64) -> Duration {
        let sums = &self.0[priority];
        Duration::try_from_secs_f64(sums.mean(sums.work) / (PACE * capacity)).unwrap_or_default()
    }

    /// The requests that follow a visit's first, in the priority that has the most.
    pub(super) fn rest_requests(&self) -> f64 {
        let means = self.0.iter().map(|sums| sums.mean(sums.requests));
        means.fold(0.0, f64::max)
    }
}

impl Sums {
    /// It fades once visits stop.
    fn mean(&self, sum: f64) -> f64 {
        sum / (self.visits + 1.0)
    }
}
