//! A pool's counters, and their recent rates.

use std::array;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::budgets::{PRIORITIES, Pool as Budget};

use crate::control::sharing::{RankCounts, VisitCounts};

/// As long as the controllers' own gauges remember.
const MEMORY: Duration = Duration::from_millis(400);

/// A rate of a request in twenty minutes is the fading trace of traffic that has stopped.
const TRACE_PER_SECOND: f64 = 0.001;

#[derive(Clone, Copy)]
pub struct PoolCounters {
    pub admitted: u64,
    pub refused: u64,
    pub completed: u64,
    pub switched_off_cost: u64,
    pub retry_afters: u64,
    pub took_ns: u64,
    pub took_work_milli: u64,
    pub ranks: RankCounts,
    pub visits: [VisitCounts; PRIORITIES],
}

impl PoolCounters {
    pub fn read(budget: &Budget) -> Self {
        Self {
            admitted: budget.admitted.load(),
            refused: budget.refused.load(),
            completed: budget.completed.load(),
            switched_off_cost: budget.switched_off_cost.load(),
            retry_afters: budget.retry_after_count.load(),
            took_ns: budget.took_ns.load(),
            took_work_milli: budget.took_work_milli.load(),
            ranks: RankCounts::read(budget),
            visits: budget.visits.each_ref().map(VisitCounts::read),
        }
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let less = u64::saturating_sub;
        Self {
            admitted: less(self.admitted, earlier.admitted),
            refused: less(self.refused, earlier.refused),
            completed: less(self.completed, earlier.completed),
            switched_off_cost: less(self.switched_off_cost, earlier.switched_off_cost),
            retry_afters: less(self.retry_afters, earlier.retry_afters),
            took_ns: less(self.took_ns, earlier.took_ns),
            took_work_milli: less(self.took_work_milli, earlier.took_work_milli),
            ranks: self.ranks.since(&earlier.ranks),
            visits: array::from_fn(|index| self.visits[index].since(&earlier.visits[index])),
        }
    }
}

/// Each per second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub completed: f64,
    pub switched_off_cost: f64,
    pub admitted: f64,
    pub offered: f64,
    admitted_cost: f64,
}

impl Traffic {
    pub fn update(&mut self, new: &PoolCounters, offered: u64, elapsed: Duration) {
        let weight = 1.0 - (-elapsed.div_duration_f64(MEMORY)).exp();
        let seconds = elapsed.as_secs_f64().max(f64::EPSILON);
        for (rate, count) in [
            (&mut self.completed, new.completed),
            (&mut self.switched_off_cost, new.switched_off_cost),
            (&mut self.admitted, new.admitted),
            (&mut self.offered, offered),
            (&mut self.admitted_cost, new.ranks.admitted.iter().sum()),
        ] {
            *rate += weight * (count as f64 / seconds - *rate);
        }
    }

    /// Of an admitted request.
    pub fn mean_cost(&self) -> f64 {
        (self.admitted_cost / self.admitted.max(TRACE_PER_SECOND)).max(1.0)
    }

    pub fn is_recent(&self) -> bool {
        self.admitted + self.offered + self.switched_off_cost > TRACE_PER_SECOND
    }
}

/// A mean over about the last fifty responses.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecentMean {
    count: f64,
    seconds: f64,
}

impl RecentMean {
    /// Zero is no measurement.
    pub fn add(&mut self, nanoseconds: u64) {
        if nanoseconds != 0 {
            self.count = (self.count + 1.0).min(50.0);
            self.seconds += (nanoseconds as f64 / 1e9 - self.seconds) / self.count;
        }
    }

    pub fn get(self) -> Option<Duration> {
        (self.count > 0.0).then(|| Duration::from_secs_f64(self.seconds))
    }
}
