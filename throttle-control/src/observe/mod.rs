//! The first step: from a window to an observation, class by class.

mod class;
mod occupancy;
mod treatment;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use self::{
    class::{Class, Findings, Front, TOGETHER},
    occupancy::Occupancy,
    treatment::{FINDING_S, LEASE_LAG_S, LONG_S, LONGEST_LEASE_S},
};
use crate::{
    Cpu, Window,
    estimate::Baselines,
    stats::{Average, BRIEF_S, FEW, HALF, RECENT_SAMPLES, SLOW, TINY, USUAL_S},
};

/// Bounds the memory. Further classes count as the last one.
const MAX_CLASSES: usize = 1024;
/// Likewise: ten seconds of twenty busy classes.
const MAX_TALLIES: usize = 4096;

/// One window, in seconds on the controller's own clock.
#[derive(Debug, Default)]
pub(crate) struct Observation {
    pub(crate) now_s: f64,
    pub(crate) elapsed_s: f64,
    pub(crate) in_flight: f64,
    /// Of the classes that need a worker, as are `occupancy` and `pending`.
    pub(crate) admitted: f64,
    pub(crate) refused: f64,
    pub(crate) refused_surplus: f64,
    /// Requests that did their work, and those whose clients gave up.
    pub(crate) answers: Vec<Ended>,
    pub(crate) abandoned: Vec<Ended>,
    /// How many requests each of those stands for.
    pub(crate) weight: f64,
    pub(crate) pending: Vec<Waiting>,
    pub(crate) occupancy: Occupancy,
    pub(crate) cpu: Option<Cpu>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    pub(crate) class: u32,
    pub(crate) arrived_s: f64,
    pub(crate) latency_s: f64,
    /// The part of its latency before the server read it.
    pub(crate) unread_s: Option<f64>,
    /// How many it found in flight, itself included.
    pub(crate) found: f64,
    /// A request of its class that came later was answered before it.
    pub(crate) is_overtaken: bool,
    /// Its class needs a worker.
    pub(crate) is_work: bool,
    /// It was in the server while that answered nothing.
    pub(crate) was_paused: bool,
}

impl Ended {
    /// Its time inside the server.
    pub(crate) fn work_s(&self) -> f64 {
        self.latency_s - self.unread_s.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub(crate) class: u32,
    pub(crate) age_s: f64,
    pub(crate) is_unread: bool,
}

/// What one class did in one window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tally {
    pub(crate) class: u32,
    pub(crate) end_s: f64,
    elapsed_s: f64,
    pub(crate) admitted: f64,
    pub(crate) answered: f64,
    /// The answers that were not slow.
    pub(crate) prompt: f64,
}

impl Observation {
    /// The answers that took a worker.
    pub(crate) fn work(&self) -> impl Iterator<Item = &Ended> {
        self.answers.iter().filter(|it| it.is_work)
    }

    /// How many requests those stand for.
    pub(crate) fn answered(&self) -> f64 {
        self.work().count() as f64 * self.weight
    }
}

/// What the clients have been asking for, and getting.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) now_s: f64,
    pub(crate) classes: BTreeMap<u32, Class>,
    history: VecDeque<Tally>,
    /// Requests a second that need a worker, admitted or not.
    pub(crate) demand: Average,
    /// The same, with the memory of what is usual.
    usual_demand: Average,
    previous_offered: Option<f64>,
    dispersion: Average,
    /// The latency of the newest answers.
    front_s: Option<f64>,
    /// When the server last answered, and when it did so after a pause.
    answered_s: Option<f64>,
    resumed_s: f64,
    /// Until then, the server is known to finish requests whose clients have left.
    answers_late_until_s: f64,
}

impl Traffic {
    pub(crate) fn resume(now_s: f64, classes: Vec<(u32, Findings)>) -> Self {
        Self {
            now_s,
            classes: classes
                .into_iter()
                .map(|(id, it)| (id, it.into()))
                .collect(),
            ..Self::default()
        }
    }

    pub(crate) fn observe(
        &mut self,
        window: &Window,
        elapsed_s: f64,
        baselines: &Baselines,
    ) -> Observation {
        self.now_s += elapsed_s;
        let mut seen = Observation {
            now_s: self.now_s,
            elapsed_s,
            in_flight: window.in_flight.into(),
            refused: window.refused as f64,
            refused_surplus: window.refused_surplus as f64,
            weight: window.sample_weight(),
            cpu: window.cpu,
            ..Observation::default()
        };
        for counts in &window.classes {
            self.entry(counts.class).count(counts);
        }
        for sample in &window.samples {
            self.entry(sample.class).samples.push(*sample);
            if sample.is_late {
                self.answers_late_until_s = self.now_s + LONGEST_LEASE_S;
            }
        }
        let usual_s = self.usual_s();
        for (&id, class) in &mut self.classes {
            let [admitted, answered, prompt] =
                class.observe(id, baselines.own(id), usual_s, &mut seen);
            if admitted + answered > 0.0 {
                self.history.push_back(Tally {
                    class: id,
                    end_s: self.now_s,
                    elapsed_s,
                    admitted,
                    answered,
                    prompt,
                });
            }
        }
        let end_s = |it: &Ended| it.arrived_s + it.latency_s;
        seen.answers.sort_by(|a, b| end_s(a).total_cmp(&end_s(b)));
        self.mark_pauses(&mut seen, baselines);
        let pending = window.pending.iter().filter(|it| self.is_work(it.class));
        seen.pending.extend(pending.map(|it| Waiting {
            class: it.class,
            age_s: it.age.as_secs_f64(),
            is_unread: it.is_unread,
        }));
        seen.occupancy = Occupancy::new(window, &seen, |class| self.is_work(class));
        self.follow_demand(seen.admitted + seen.refused, elapsed_s);
        self.front_s = self.mean(|it| Some(it.front?.latency_s));
        self.trim_history(&seen);
        seen
    }

    /// The tallies since `start_s`, the first of them in part.
    pub(crate) fn since(&self, start_s: f64) -> impl Iterator<Item = Tally> {
        let tallies = self.history.iter().rev();
        tallies
            .take_while(move |it| it.end_s > start_s)
            .map(move |it| {
                let part = ((it.end_s - start_s) / it.elapsed_s).min(1.0);
                Tally {
                    admitted: part * it.admitted,
                    answered: part * it.answered,
                    prompt: part * it.prompt,
                    ..*it
                }
            })
    }

    /// The variance of the arrivals over their mean: 1 if they come singly, and else about the size
    /// of a clump.
    pub(crate) fn dispersion(&self) -> f64 {
        self.dispersion.mean().max(1.0)
    }

    /// How many requests come together. A burst, or clients that retry in a loop, would pass for huge clumps.
    pub(crate) fn clump(&self) -> f64 {
        self.dispersion().min(FEW)
    }

    /// Whether requests whose clients have left still stand in the server's queue.
    pub(crate) fn answers_late(&self) -> bool {
        self.now_s < self.answers_late_until_s
    }

    /// A class's rate over the last few seconds, of which it may have existed for only some.
    pub(crate) fn usual(&self, rate: Average) -> f64 {
        rate.mean() * (rate.weight / self.usual_demand.weight.max(TINY)).min(1.0)
    }

    /// On a slow server, a surge takes longer to show.
    fn usual_s(&self) -> f64 {
        (RECENT_SAMPLES / self.usual_demand.mean().max(TINY)).max(USUAL_S)
    }

    /// The classes that need a worker.
    pub(crate) fn work(&self) -> impl Iterator<Item = (u32, &Class)> {
        let classes = self.classes.iter().map(|(&id, class)| (id, class));
        classes.filter(|it| it.1.is_work())
    }

    /// The mean over those classes, each by its rate.
    pub(crate) fn mean(&self, figure: impl Fn(&Class) -> Option<f64>) -> Option<f64> {
        let (mut sum, mut weight) = (0.0, 0.0);
        for (_, class) in self.work() {
            if let Some(value) = figure(class) {
                let rate = class.served.mean().max(TINY);
                (sum, weight) = (sum + rate * value, weight + rate);
            }
        }
        (weight > 0.0).then(|| sum / weight)
    }

    pub(crate) fn has_polls(&self, class: u32) -> bool {
        self.classes.get(&class).is_some_and(Class::has_polls)
    }

    pub(crate) fn is_work(&self, class: u32) -> bool {
        self.classes.get(&class).is_none_or(Class::is_work)
    }

    fn entry(&mut self, id: u32) -> &mut Class {
        let is_full = self.classes.len() >= MAX_CLASSES && !self.classes.contains_key(&id);
        let last = self.classes.keys().next_back().filter(|_| is_full);
        let id = last.copied().unwrap_or(id);
        self.classes.entry(id).or_default()
    }

    fn mark_pauses(&mut self, seen: &mut Observation, baselines: &Baselines) {
        let per_second = self.usual_demand.mean() / seen.weight;
        for answer in seen.answers.iter_mut().filter(|it| it.is_work) {
            let end_s = answer.arrived_s + answer.latency_s;
            let gap_s =
                (self.answered_s.replace(end_s)).map_or(0.0, |it| end_s - it.max(answer.arrived_s));
            let is_overdue = baselines
                .own(answer.class)
                .is_some_and(|it| gap_s > SLOW * it.typical_s());
            if is_overdue && gap_s * per_second > FEW * self.dispersion() {
                self.resumed_s = end_s;
            }
            answer.was_paused = answer.arrived_s < self.resumed_s;
        }
    }

    /// The difference between two windows shows the clumps, whatever the trend.
    fn follow_demand(&mut self, offered: f64, elapsed_s: f64) {
        self.demand.count(offered, elapsed_s, RECENT_SAMPLES);
        self.usual_demand.add(offered, elapsed_s, self.usual_s());
        if let Some(previous) = self.previous_offered.replace(offered) {
            let memory = SLOW * (self.demand.mean() * USUAL_S).max(RECENT_SAMPLES);
            // One step of demand is no clump.
            let most = RECENT_SAMPLES * self.dispersion() * HALF * (offered + previous);
            (self.dispersion).add(
                (offered - previous).powi(2).min(most),
                offered + previous,
                memory,
            );
        }
    }

    /// Keeps what has happened in the life of any request that is still in the server.
    fn trim_history(&mut self, seen: &Observation) {
        let slotless = self.classes.values().filter(|it| !it.is_work());
        let fronts = slotless.filter_map(|it| Some(self.now_s - it.front?.arrived_s));
        let ages = seen.pending.iter().map(|it| it.age_s);
        let start_s = self.now_s - ages.chain(fronts).fold(BRIEF_S, f64::max);
        while self.history.pop_front_if(|it| it.end_s < start_s).is_some() {}
        let excess = self.history.len().saturating_sub(MAX_TALLIES);
        self.history.drain(..excess);
    }
}
