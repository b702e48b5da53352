//! Workers and their queue.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use fastrand::Rng;

use super::{Discipline, ServiceTime, Stage};

/// Things that are due at a time, the earliest first.
pub(super) struct Agenda<T>(BinaryHeap<Reverse<(u64, T)>>);

impl<T: Ord> Agenda<T> {
    pub(super) fn new() -> Self {
        Self(BinaryHeap::new())
    }

    /// Floats that are not negative sort as their bits do.
    pub(super) fn push(&mut self, at_s: f64, thing: T) {
        self.0.push(Reverse((at_s.to_bits(), thing)));
    }

    pub(super) fn next_s(&self) -> f64 {
        self.0
            .peek()
            .map_or(f64::INFINITY, |Reverse((at, _))| f64::from_bits(*at))
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.0.pop().map(|Reverse((_, thing))| thing)
    }
}

pub(super) struct Server {
    discipline: Discipline,
    stage: Stage,
    random: Rng,
    now_s: f64,
    /// The work that a request would have had, had it run from the start.
    progress_s: f64,
    /// Requests, their work in nanoseconds and their lanes, by the progress at which they finish.
    running: Agenda<(usize, u64, usize)>,
    /// One for each worker, or one for all.
    lanes: Vec<Lane>,
    /// Seconds of all the workers' time, since they were last asked for.
    pub(super) busy_s: f64,
}

#[derive(Default)]
struct Lane {
    running: usize,
    /// Requests, each with a service time if it has its own.
    queue: VecDeque<(usize, Option<ServiceTime>)>,
}

impl Server {
    pub(super) fn new(discipline: Discipline, stage: Stage, random: Rng) -> Self {
        let has_lanes = discipline == Discipline::PerWorkerQueues;
        let lanes = if has_lanes { stage.workers.max(1) } else { 1 };
        Self {
            discipline,
            stage,
            random,
            now_s: 0.0,
            progress_s: 0.0,
            running: Agenda::new(),
            lanes: (0..lanes).map(|_| Lane::default()).collect(),
            busy_s: 0.0,
        }
    }

    pub(super) fn change(&mut self, now_s: f64, stage: Stage) {
        self.advance(now_s);
        self.stage = stage;
        (0..self.lanes.len()).for_each(|lane| self.dispatch(lane));
    }

    pub(super) fn submit(&mut self, now_s: f64, request: usize, own: Option<ServiceTime>) {
        self.advance(now_s);
        let lane = match self.lanes.len() {
            1 => 0,
            lanes => self.random.usize(..lanes),
        };
        let queue = &mut self.lanes[lane].queue;
        let place = match self.discipline {
            Discipline::AnyOrder => self.random.usize(..=queue.len()),
            _ => queue.len(),
        };
        queue.insert(place, (request, own));
        self.dispatch(lane);
    }

    pub(super) fn next_finish_s(&self) -> f64 {
        if self.stage.workers == 0 {
            return f64::INFINITY;
        }
        self.now_s + (self.running.next_s() - self.progress_s).max(0.0) / self.speed()
    }

    /// At [`Self::next_finish_s`], gives the request that is done and the seconds of work it took.
    pub(super) fn finish(&mut self, now_s: f64) -> Option<(usize, f64)> {
        self.advance(now_s);
        let (request, work_ns, lane) = self.running.pop()?;
        self.lanes[lane].running -= 1;
        self.dispatch(lane);
        Some((request, work_ns as f64 / 1e9))
    }

    fn speed(&self) -> f64 {
        let (workers, running) = (f64::from(self.stage.workers), self.running.0.len() as f64);
        match self.discipline {
            Discipline::ProcessorSharing if running > workers => workers / running,
            Discipline::Thrashing if running > workers => {
                workers / running * f64::midpoint(1.0, (workers / running).powf(0.25))
            }
            Discipline::Batching => workers / (workers + running - 1.0).max(workers).max(1.0),
            _ => workers.min(1.0),
        }
    }

    pub(super) fn workers(&self) -> u32 {
        self.stage.workers
    }

    pub(super) fn advance(&mut self, now_s: f64) {
        let busy = self.running.0.len().min(self.stage.workers as usize);
        self.busy_s += (now_s - self.now_s) * busy as f64;
        self.progress_s += (now_s - self.now_s) * self.speed();
        self.now_s = now_s;
    }

    fn dispatch(&mut self, index: usize) {
        let room = match self.discipline {
            Discipline::Fifo | Discipline::AnyOrder => self.stage.workers as usize,
            Discipline::PerWorkerQueues => 1,
            Discipline::ProcessorSharing | Discipline::Thrashing | Discipline::Batching => {
                usize::MAX
            }
        };
        let lane = &mut self.lanes[index];
        while lane.running < room
            && let Some((request, own)) = lane.queue.pop_front()
        {
            lane.running += 1;
            let work = own
                .unwrap_or(self.stage.service_time)
                .draw(&mut self.random);
            self.running.push(
                self.progress_s + work.as_secs_f64(),
                (request, work.as_nanos() as u64, index),
            );
        }
    }
}
