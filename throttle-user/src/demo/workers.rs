//! The model of a server, with no I/O and no clock: workers behind an unbounded queue.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::ServiceTime;

/// The server's capacity from some time on.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// Counted from the first request.
    pub from: Duration,
    pub workers: usize,
    pub service_time: ServiceTime,
}

struct Waiting<Job> {
    job: Job,
    service_time: Option<ServiceTime>,
}

pub struct Workers<Job> {
    count: usize,
    service_time: ServiceTime,
    later_phases: VecDeque<Phase>,
    first_request: Option<Instant>,
    queue: VecDeque<Waiting<Job>>,
    /// By the time that each is due, then by the order in which they began.
    running: BTreeMap<(Instant, u64), Job>,
    begun: u64,
    random: Rng,
}

impl<Job> Workers<Job> {
    /// No work is done before the first of `phases`, which are in rising order.
    pub fn new(phases: &[Phase], seed: u64) -> Self {
        let mut later_phases: VecDeque<_> = phases.iter().copied().collect();
        // In force at once, so that it does not undo a change made before the first request.
        let first = later_phases.pop_front_if(|phase| phase.from.is_zero());
        Self {
            count: first.map_or(0, |it| it.workers),
            service_time: first.map_or(ServiceTime::millis(0), |it| it.service_time),
            later_phases,
            first_request: None,
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            begun: 0,
            random: Rng::with_seed(seed),
        }
    }

    /// Jobs queued or being worked on.
    pub fn held(&self) -> usize {
        self.queue.len() + self.running.len()
    }

    /// Call [`Self::advance`] first, so that the job cannot begin before it came.
    pub fn submit(&mut self, now: Instant, job: Job, service_time: Option<ServiceTime>) {
        self.first_request.get_or_insert(now);
        self.queue.push_back(Waiting { job, service_time });
        self.dispatch(now);
    }

    pub fn set_capacity(&mut self, now: Instant, workers: usize, service_time: ServiceTime) {
        self.count = workers;
        self.service_time = service_time;
        self.dispatch(now);
    }

    /// When a job next ends or a phase next begins.
    pub fn next_event(&self) -> Option<Instant> {
        let next_end = self.running.first_key_value().map(|(&(due, _), _)| due);
        next_end.into_iter().chain(self.next_phase()).min()
    }

    /// Hands over the jobs that have ended. A worker takes its next job at the time the last one
    /// was due, not `now`, so a late caller costs no capacity.
    pub fn advance(&mut self, now: Instant, mut finish: impl FnMut(Job)) {
        while let Some(at) = self.next_event().filter(|&at| at <= now) {
            if self.next_phase() == Some(at)
                && let Some(phase) = self.later_phases.pop_front()
            {
                self.set_capacity(at, phase.workers, phase.service_time);
            } else if let Some((_, job)) = self.running.pop_first() {
                finish(job);
                self.dispatch(at);
            }
        }
    }

    fn next_phase(&self) -> Option<Instant> {
        Some(self.first_request? + self.later_phases.front()?.from)
    }

    fn dispatch(&mut self, at: Instant) {
        while self.running.len() < self.count
            && let Some(Waiting { job, service_time }) = self.queue.pop_front()
        {
            let service_time = service_time.unwrap_or(self.service_time);
            let due = at + service_time.draw(&mut self.random);
            self.begun += 1;
            self.running.insert((due, self.begun), job);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 jobs of 10 ms have ended after a second, seen in one late look.
    fn finished_in_a_second(workers_from_millis: &[(u64, usize)]) -> usize {
        let phase = |&(millis, workers)| Phase {
            from: Duration::from_millis(millis),
            workers,
            service_time: ServiceTime::millis(10),
        };
        let phases: Vec<_> = workers_from_millis.iter().map(phase).collect();
        let mut workers = Workers::new(&phases, 1);
        let start = Instant::now();
        (0..1000).for_each(|job| workers.submit(start, job, None));
        let mut finished = 0;
        workers.advance(start + Duration::from_secs(1), |_| finished += 1);
        finished
    }

    #[test]
    fn a_late_timer_costs_no_capacity() {
        assert_eq!(finished_in_a_second(&[(0, 4)]), 400);
    }

    #[test]
    fn capacity_follows_the_phases_through_a_pause() {
        let finished = finished_in_a_second(&[(0, 4), (500, 0), (900, 2)]);
        assert_eq!(finished, 200 + 20);
    }
}
