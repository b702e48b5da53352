//! How many requests were in the server, at each moment of a window.

use super::Observation;
use crate::Window;

/// Stretches of time, each with its number of requests.
#[derive(Debug, Default)]
pub(crate) struct Occupancy(Vec<(f64, f64)>);

impl Occupancy {
    /// Goes back in time from those that are pending. With only some samples, that count must do.
    pub(super) fn new(window: &Window, seen: &Observation, is_work: impl Fn(u32) -> bool) -> Self {
        let mut changes = Vec::new();
        if seen.weight <= 1.0 {
            let held = (window.timely()).filter(|it| is_work(it.class) && !it.outlived_lease);
            for sample in held {
                let ago_s = sample.ago.as_secs_f64();
                changes.extend([(ago_s, 1.0), (ago_s + sample.latency.as_secs_f64(), -1.0)]);
            }
            changes.extend(seen.pending.iter().map(|it| (it.age_s, -1.0)));
            changes.retain(|it| it.0 < seen.elapsed_s);
            changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        changes.push((seen.elapsed_s, 0.0));
        let (mut count, mut previous_s) = (seen.pending.len() as f64, 0.0);
        let stretch = |(ago_s, change): (f64, f64)| {
            let stretch = (ago_s - previous_s, count.max(0.0));
            (count, previous_s) = (count + change, ago_s);
            stretch
        };
        Self(changes.into_iter().map(stretch).collect())
    }

    /// The sum of the requests' time in the server.
    pub(crate) fn request_seconds(&self) -> f64 {
        self.0.iter().map(|(seconds, count)| seconds * count).sum()
    }

    /// For how long each of so many workers had no request, on average.
    pub(crate) fn idle_s(&self, workers: f64) -> f64 {
        let idle = |(seconds, count): &(f64, f64)| seconds * (1.0 - count / workers).max(0.0);
        self.0.iter().map(idle).sum()
    }
}
