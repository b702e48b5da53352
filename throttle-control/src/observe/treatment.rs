//! How the limit applies to each class, and for how long its requests keep their slots.

use super::{Class, Traffic};
use crate::{
    Treatment,
    estimate::Baselines,
    stats::{HALF, Moments, NEGLIGIBLE, SLOW, TINY},
};

/// A request may be waiting for an event if it takes longer than a slow page does, and so many times
/// as long as others that they cannot have stood in one queue.
pub(crate) const LONG_S: f64 = 1.5;
pub(super) const LONG_RATIO: f64 = 10.0;
/// Once a class is known to hold polls, this many times its typical latency is enough.
pub(super) const POLL_RATIO: f64 = 5.0;
/// More long requests than this, or than twice the workers, are not all at work.
const CROWD: f64 = 16.0;
/// How long it is remembered that a class stood in a queue, or passed one.
pub(crate) const FINDING_S: f64 = 600.0;
/// All cheap classes together may have this part of the capacity, and this many requests a second:
/// enough for health checks from a few dozen balancers.
const SPARED_SHARE: f64 = 0.05;
const SPARED_PER_SECOND: f64 = 30.0;
/// A server sends a file that is in memory sooner than this.
const FILE_S: f64 = 0.002;
/// A lease goes by the last window, and two more may pass before the next is set.
pub(crate) const LEASE_LAG_S: f64 = 0.1;
/// By then most clients have given up.
pub(crate) const LONGEST_LEASE_S: f64 = 10.0;

impl Traffic {
    /// Takes note of who stands in a queue, and who passes it.
    pub(crate) fn note_queue(&mut self, queued: &[u32], passing: &[u32]) {
        let until_s = self.now_s + FINDING_S;
        for (id, class) in &mut self.classes {
            if queued.contains(id) {
                (class.queues_until_s, class.passes_until_s) = (until_s, 0.0);
            } else if passing.contains(id) && class.queues_until_s <= self.now_s {
                class.passes_until_s = until_s;
            }
        }
    }

    /// While `has_queue`, a class that was not long before is only delayed.
    pub(crate) fn treat(&mut self, baselines: &Baselines, workers: Option<f64>, has_queue: bool) {
        let (now_s, quickest_s) = (self.now_s, self.quickest_s());
        let work = |class: &Class| class.offered.mean() * class.duration.mean();
        let all_work: f64 = self.classes.values().map(work).sum();
        let mix = baselines.mix(self);
        let cost_s = mix.map(|it| it.mean_s());
        let busy =
            self.work().map(|(_, it)| it.offered.mean()).sum::<f64>() * cost_s.unwrap_or_default();
        let spared = self.spared_per_second(baselines, workers);
        for (&id, class) in &mut self.classes {
            let baseline = baselines.own(id);
            let silent_s = class.silent_since_s.map_or(0.0, |it| now_s - it);
            let takes_s = match baseline {
                Some(_) => class.duration.mean(),
                None => class.duration.mean().max(silent_s),
            };
            let is_crowd = class.outstanding > workers.map_or(CROWD, |it| SLOW * it)
                || class.treatment == Treatment::Waits && class.is_long;
            // Beside nothing but health checks, a few long requests are what the server is for.
            let is_main = work(class) > LONG_RATIO * (all_work - work(class)) && baseline.is_some();
            let stands_out =
                takes_s > LONG_RATIO * quickest_s && !(has_queue && baseline.is_some());
            class.is_long = takes_s > LONG_S
                && class.queues_until_s <= now_s
                && (class.is_long || stands_out && (is_crowd || !is_main));
            // A health check must not be refused for one stray measurement.
            let leeway = 1.0 + f64::from(class.treatment == Treatment::Cheap);
            let is_cheap = baseline.zip(cost_s).is_some_and(|(own, cost_s)| {
                own.typical_s() < leeway * NEGLIGIBLE * cost_s && own.mean_s() < HALF * cost_s
            });
            let is_spared = is_cheap && class.offered.mean() < leeway * HALF * spared;
            // It is as quick as a file, is little of the work, and has never been seen to wait.
            let is_aside = class.queues_until_s <= now_s
                && (class.latency.get().zip(mix))
                    .is_some_and(|(it, mix)| it < NEGLIGIBLE * mix.horizon_s())
                && baseline.unwrap_or(&class.inside).typical_s() < FILE_S
                && work(class) < if has_queue { HALF } else { NEGLIGIBLE } * busy;
            let passes = now_s < class.passes_until_s || is_aside && (has_queue || !is_spared);
            class.treatment = if class.is_long && is_crowd || passes {
                Treatment::Waits
            } else if is_spared {
                Treatment::Cheap
            } else {
                Treatment::Queues
            };
        }
    }

    /// For a rule that makes no exceptions.
    pub(crate) fn treat_alike(&mut self) {
        for class in self.classes.values_mut() {
            (class.treatment, class.is_long) = (Treatment::Queues, false);
        }
    }

    pub(crate) fn spared_per_second(&self, baselines: &Baselines, workers: Option<f64>) -> f64 {
        let cost_s = baselines.mix(self).map_or(0.0, |it| it.mean_s());
        let known = self.classes.keys().filter_map(|&id| baselines.own(id));
        let cheap = (known.map(Moments::typical_s)).filter(|it| *it < NEGLIGIBLE * cost_s);
        (SPARED_SHARE * workers.unwrap_or(1.0) / cheap.fold(TINY, f64::max)).min(SPARED_PER_SECOND)
    }

    /// A request gives up its slot when it has been overtaken and is far overdue.
    pub(crate) fn lease_s(&self, class: &Class, baseline: Option<&Moments>) -> Option<f64> {
        if !class.is_work() && class.is_long {
            return Some(LEASE_LAG_S + self.front_s?);
        }
        let Some((front, baseline)) = class.front.zip(baseline) else {
            return self.first_lease_s();
        };
        let slowdown = (class.inside.typical_s() / baseline.typical_s()).max(1.0);
        let front_age_s = (self.now_s - front.arrived_s).min(LONGEST_LEASE_S);
        Some(if class.has_polls() {
            LEASE_LAG_S + front.latency_s + POLL_RATIO * baseline.typical_s() * slowdown
        } else {
            LEASE_LAG_S + front_age_s + LONG_RATIO * baseline.horizon_s() * slowdown
        })
    }

    /// For a class that nothing is known of.
    pub(crate) fn first_lease_s(&self) -> Option<f64> {
        Some(LONG_S + SLOW * self.front_s?)
    }

    /// For a rule that treats all classes alike.
    pub(crate) fn common_lease_s(&self) -> Option<f64> {
        let horizon_s = self.mean(|it| Some(it.inside.get()?.horizon_s() + it.unread.mean()))?;
        Some((LONG_RATIO * horizon_s).max(POLL_RATIO * LEASE_LAG_S))
    }

    /// The latency of the quickest class that the server is still answering.
    fn quickest_s(&self) -> f64 {
        let is_answered = |it: &&Class| {
            it.front
                .is_some_and(|it| self.now_s - it.arrived_s < LONG_S)
        };
        let answered = self.classes.values().filter(is_answered);
        (answered.filter_map(|it| it.latency.get())).fold(f64::INFINITY, f64::min)
    }
}
