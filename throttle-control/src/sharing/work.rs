//! The yardsticks by which the kernel tells what a client's requests take.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A quick request is quicker than all but this part. It has seldom waited for a worker.
const QUICK_PART: f64 = 0.1;
/// One latency moves that figure by at most this part of itself.
const STEP: f64 = 0.05;

/// Behind a queue that stands every request waits, and all would look alike. So the figure in use
/// doubles no faster than this, and does not rise while the pool sheds.
const DOUBLING: Duration = Duration::from_secs(10);

/// The usual time follows the work of this many requests, or a second's if that is more.
const MEMORY_WORK: f64 = 100.0;
const MIN_WORK: f64 = 10.0;
const MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    quick_s: Option<f64>,
    unqueued_s: Option<f64>,
    took_s: f64,
    charged: f64,
}

impl Work {
    pub fn add_latency(&mut self, latency: Duration) {
        let latency_s = latency.as_secs_f64().max(1e-6);
        let quick_s = self.quick_s.get_or_insert(latency_s);
        *quick_s *= 1.0 + STEP * (QUICK_PART - f64::from(latency_s < *quick_s));
    }

    /// Takes what the requests that ended in one tick took, and their classes' work.
    pub fn update(&mut self, took: Duration, work: f64, shedding: bool, elapsed: Duration) {
        let rise = (f64::from(!shedding) * elapsed.div_duration_f64(DOUBLING)).exp2();
        let most_s = self.unqueued_s.map_or(f64::INFINITY, |it| it * rise);
        self.unqueued_s = self.quick_s.map(|it| it.min(most_s));
        let kept = (-elapsed.div_duration_f64(MEMORY).min(work / MEMORY_WORK)).exp();
        self.took_s = self.took_s * kept + took.as_secs_f64();
        self.charged = self.charged * kept + work;
    }

    /// The latency of a quick request; zero before the first.
    pub fn quick(&self) -> Duration {
        Duration::try_from_secs_f64(self.unqueued_s.unwrap_or_default()).unwrap_or_default()
    }

    /// What a usual request takes. It is zero until it is known well, since every principal's figure starts from it.
    pub fn usual(&self) -> Duration {
        let is_known = self.charged > MIN_WORK;
        Duration::try_from_secs_f64(f64::from(is_known) * self.took_s / self.charged)
            .unwrap_or_default()
    }
}
