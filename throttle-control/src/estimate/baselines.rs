//! Each class's latency with no queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::MIN_LIMIT;
use crate::{
    observe::{Ended, Observation, Traffic},
    stats::{
        ALIKE, Average, BRIEF_S, FEW, HALF, LIKELY, MANY, Moments, RECENT_SAMPLES, SLOW, SURE,
        TINY, USUAL_S,
    },
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Baselines {
    classes: BTreeMap<u32, Moments>,
    /// Of all work. It stands in for a class that has not been seen without a queue.
    all: Moments,
    /// The most in flight that a request may have found to be learned from, and the recent mean.
    calm: f64,
    found: Average,
    /// The usual number in flight.
    level: Average,
    /// When the newest answer arrived that could be compared with its baseline.
    compared_s: f64,
    /// The logarithm of recent times inside the server, over their baselines.
    slowdown: Average,
}

impl Baselines {
    pub(crate) fn own(&self, class: u32) -> Option<&Moments> {
        self.classes.get(&class)
    }

    pub(crate) fn of(&self, class: u32) -> Option<&Moments> {
        self.own(class).or(self.all.get())
    }

    /// With fewer samples, the slow ones of a class may not have ended yet.
    pub(crate) fn is_established(&self, class: u32) -> bool {
        self.own(class).is_some_and(|it| it.count >= FEW)
    }

    pub(super) fn is_any_established(&self) -> bool {
        self.all.count >= FEW
    }

    /// Of the requests on offer that need a worker.
    pub(crate) fn mix(&self, traffic: &Traffic) -> Option<Moments> {
        let mut mix = Moments::default();
        for (id, class) in traffic.work() {
            mix.merge(self.of(id)?, class.offered.mean().max(TINY));
        }
        mix.get().copied()
    }

    /// The mean and the variance of a request's cost.
    pub(super) fn cost(&self, class: u32) -> (f64, f64) {
        let Some(own) = self.of(class) else {
            return (0.0, 0.0);
        };
        let like = if self.is_established(class) {
            own
        } else {
            &self.all
        };
        (own.mean_s(), own.mean_s().powi(2) * like.variability())
    }

    /// The relative standard error of their mean.
    pub(super) fn error(&self) -> f64 {
        (self.all.variability() / self.all.count.max(1.0)).sqrt()
    }

    /// How many times its baseline a request has lately spent inside the server.
    pub(super) fn slowdown(&self) -> f64 {
        self.slowdown.mean().exp()
    }

    /// Whether they were learned while a server with so many workers cannot have had a queue.
    pub(super) fn had_room(&self, workers: f64) -> bool {
        self.calm * ALIKE < workers.max(MIN_LIMIT)
    }

    /// Whether far more are in flight than of late or, while answers are slow, than when they were learned.
    /// The first answers of a crowd are its quickest, so their latency does not tell.
    pub(super) fn is_crowd(&self, in_flight: f64, is_slow: bool) -> bool {
        let usual = if is_slow {
            self.calm
        } else {
            self.calm.max(self.level.mean())
        };
        self.is_any_established() && in_flight > SLOW * usual + HALF * FEW
    }

    /// The first answers of uneven work are its quickest, and found the fewest in flight. Where no queue shows, and
    /// that number has levelled off, it is calm.
    pub(super) fn settle_in(&mut self, seen: &Observation, traffic: &Traffic) {
        let latency_s = self.level.mean() / traffic.demand.mean().max(TINY);
        self.level.add(
            seen.in_flight * seen.elapsed_s,
            seen.elapsed_s,
            USUAL_S.max(SLOW * FEW * latency_s),
        );
        let is_level = (seen.in_flight / self.level.mean()).ln().abs() < ALIKE.ln()
            && self.level.weight > (SLOW * SURE * latency_s).max(BRIEF_S);
        if is_level && self.all.count < HALF * MANY {
            self.calm = self.calm.max(self.level.mean());
        }
    }

    /// Learns from the requests that found few in flight. "Few" rises only while latency does not.
    pub(super) fn learn(&mut self, seen: &Observation, traffic: &Traffic) {
        for answer in seen.answers.iter().filter(|it| !it.was_paused) {
            self.compare(answer);
            let is_first = self.all.count < FEW;
            let error = f64::from(is_first) * self.all.spread() / self.all.count.max(1.0).sqrt();
            let is_clear = self.slowdown.mean() < HALF * ALIKE.ln() + LIKELY * error;
            if self.all.count < 1.0 || is_first && is_clear {
                self.calm = self.calm.max(answer.found);
            } else if is_clear && self.compared_s >= answer.arrived_s
                || self.found.mean() < self.calm
            {
                self.calm += (self.found.mean() - self.calm) / RECENT_SAMPLES;
            }
            let is_calm = answer.found <= self.calm.round();
            // Polls are as long as their clients like, and are no guide to the work.
            if is_calm || !answer.is_work && !self.is_established(answer.class) {
                self.add(answer, traffic);
            }
        }
        for (id, baseline) in &mut self.classes {
            // Quicker work needs no calm to show.
            if let Some(recent) = traffic.classes.get(id).map(|it| it.inside)
                && recent.count >= RECENT_SAMPLES
                && recent.typical_s() * ALIKE.powf(1.0 + LIKELY * recent.spread())
                    < baseline.typical_s()
            {
                *baseline = recent;
            }
        }
    }

    /// Under a limit. With `is_pure`, time inside the server is known to hold no waiting.
    pub(super) fn follow(&mut self, seen: &Observation, traffic: &Traffic, is_pure: bool) {
        for answer in &seen.answers {
            if self.is_established(answer.class) {
                self.compare(answer);
            }
            if is_pure {
                self.add(answer, traffic);
            }
        }
    }

    /// As if no request had waited, however many it found.
    pub(super) fn learn_all(&mut self, seen: &Observation, traffic: &Traffic) {
        for answer in &seen.answers {
            self.calm = self.calm.max(answer.found);
            self.add(answer, traffic);
        }
    }

    /// The work has changed. Each value stands only until a new sample replaces it.
    pub(super) fn relearn(&mut self) {
        (self.classes.values_mut().chain([&mut self.all])).for_each(|it| it.fade_to(TINY));
        (self.calm, self.found, self.level, self.slowdown) = Default::default();
    }

    /// All work has been found to take `factor` times as long as was thought.
    pub(super) fn stretch(&mut self, factor: f64) {
        (self.classes.values_mut().chain([&mut self.all])).for_each(|it| it.stretch(factor));
        self.slowdown = Average::default();
    }

    pub(crate) fn forget(&mut self, class: u32) {
        self.classes.remove(&class);
    }

    /// Slow classes weigh more: a wait of 20 ms makes a health check twenty times slower, and is no
    /// long queue.
    fn compare(&mut self, answer: &Ended) {
        let own = self.own(answer.class).filter(|it| it.count >= 1.0);
        let Some(typical_s) = own.map(Moments::typical_s) else {
            return;
        };
        if answer.is_work {
            let log = (answer.work_s().max(TINY) / typical_s).ln();
            let memory = RECENT_SAMPLES * self.all.mean_s().max(typical_s);
            self.slowdown.add(typical_s * log, typical_s, memory);
            self.found.add(answer.found, 1.0, RECENT_SAMPLES);
            if self.is_established(answer.class) {
                self.compared_s = self.compared_s.max(answer.arrived_s);
            }
        }
    }

    fn add(&mut self, answer: &Ended, traffic: &Traffic) {
        let rate = (traffic.classes.get(&answer.class)).map_or(0.0, |it| it.served.mean());
        // Even a mild overload outruns so long a memory.
        let memory = (SLOW * USUAL_S * rate).max(MANY);
        let own = self.classes.entry(answer.class).or_default();
        own.add(answer.work_s(), memory);
        if answer.is_work {
            self.all.add(answer.work_s(), memory);
        }
    }
}
