//! Workers and their queue.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use fastrand::Rng;

use super::{Discipline, Stage};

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
    /// Requests and their work in nanoseconds, by the progress at which they finish.
    running: Agenda<(usize, u64)>,
    queue: VecDeque<usize>,
}

impl Server {
    pub(super) fn new(discipline: Discipline, stage: Stage, random: Rng) -> Self {
        Self {
            discipline,
            stage,
            random,
            now_s: 0.0,
            progress_s: 0.0,
            running: Agenda::new(),
            queue: VecDeque::new(),
        }
    }

    pub(super) fn change(&mut self, now_s: f64, stage: Stage) {
        self.advance(now_s);
        self.stage = stage;
        self.dispatch();
    }

    pub(super) fn submit(&mut self, now_s: f64, request: usize) {
        self.advance(now_s);
        self.queue.push_back(request);
        self.dispatch();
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
        let (request, work_ns) = self.running.pop()?;
        self.dispatch();
        Some((request, work_ns as f64 / 1e9))
    }

    fn speed(&self) -> f64 {
        let (workers, running) = (f64::from(self.stage.workers), self.running.0.len() as f64);
        match self.discipline {
            Discipline::ProcessorSharing if running > workers => workers / running,
            _ => workers.min(1.0),
        }
    }

    fn advance(&mut self, now_s: f64) {
        self.progress_s += (now_s - self.now_s) * self.speed();
        self.now_s = now_s;
    }

    fn dispatch(&mut self) {
        while (self.discipline == Discipline::ProcessorSharing
            || self.running.0.len() < self.stage.workers as usize)
            && let Some(request) = self.queue.pop_front()
        {
            let work = self.stage.service_time.draw(&mut self.random);
            self.running.push(
                self.progress_s + work.as_secs_f64(),
                (request, work.as_nanos() as u64),
            );
        }
    }
}
