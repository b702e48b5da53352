//! Decides how the limit applies to each class: which wait for events, and which are cheap.

use super::{CHANCE_QUEUE, Traffic};
use crate::control::{
    Treatment,
    baseline::Baseline,
    class::{Class, LEASE_LAG_S, LONG_LEASE_S},
    staircase::{SLOW, Staircase},
    stats::{LatencyStats, Moments},
};

/// A class may be waiting for events if it takes longer than a slow page does, and so many times as
/// long as another class that they cannot have stood in one queue.
const WAITING_S: f64 = 1.5;
const WAITING_RATIO: f64 = 20.0;
/// A cheap class costs at most this part of the average request, so that sparing it is not felt.
const CHEAP_COST: f64 = 0.1;
/// All cheap classes together may have this part of the capacity, and this many requests a second:
/// enough for health checks from a few dozen balancers.
const SPARED_SHARE: f64 = 0.05;
const SPARED_PER_SECOND: f64 = 30.0;
/// A class is cheap only while its average rate leaves this much room in that budget for bursts.
const SPARED_HEADROOM: f64 = 1.5;

/// The class that brings the most work, of those that are plainly work.
#[derive(Clone, Copy, Debug)]
pub(super) struct MainClass {
    id: u32,
    /// Its requests are overdue after this long, if there is no queue.
    overdue_s: f64,
    delay_s: f64,
    /// It is being refused, and has had none in the server for a request's time.
    is_shut_out: bool,
}

/// What the server does for the classes that it answers.
struct Answering {
    /// Of those that do not take long.
    slowdown: f64,
    quickest_s: f64,
    /// How long ago the newest answered request arrived.
    front_age_s: f64,
    overdue_s: f64,
    workers: Option<f64>,
}

impl Answering {
    /// Whether more of the class are in the server than could be at work, while others pass them.
    fn passes(&self, class: &Class, usual: Option<&Moments>) -> bool {
        let is_long = |seconds: f64| seconds > WAITING_S.max(WAITING_RATIO * self.quickest_s);
        let crowd = self.workers.map_or(CHANCE_QUEUE, |it| 2.0 * it);
        // On shared cores, so many would slow the others down.
        let most = match class.treatment {
            Treatment::Waits => 1.0,
            _ => crowd * self.slowdown.max(1.0),
        };
        let latency_s = class.recent.mean_s();
        // While they pile up, those that have ended are the quicker ones.
        let present = class.outstanding.min(2.0 * class.rate * latency_s);
        let is_slow = is_long(latency_s)
            || self.workers.is_some() && latency_s > WAITING_S.max(self.overdue_s);
        let lingers = is_slow && present > most;
        let is_silent =
            is_long(class.unanswered_s) || class.is_silent(WAITING_S.max(self.overdue_s), usual);
        lingers || is_silent && class.unanswered_since(self.front_age_s) > most
    }
}

impl Class {
    fn is_long(&self) -> bool {
        self.recent.mean_s() > WAITING_S
    }
}

impl Traffic {
    pub(in crate::control) fn treat(&mut self, baseline: &mut Baseline, workers: Option<f64>) {
        self.main = self.find_main(baseline);
        let answering = self.answering(baseline, workers);
        let (mean_cost_s, spared) = (
            self.mean_cost_s(),
            self.spared_per_second(baseline, workers),
        );
        let mut has_left_pool = false;
        for (&id, class) in &mut self.classes {
            let usual = baseline.class(id);
            if class.queues_s == 0.0 && answering.passes(class, usual) {
                class.bypasses_s = class.bypasses_s.max(LONG_LEASE_S);
            }
            // A health check must not be refused for one stray measurement.
            let leeway = if class.treatment == Treatment::Cheap {
                2.0
            } else {
                1.0
            };
            let is_cheap = usual.zip(mean_cost_s).is_some_and(|(it, mean_s)| {
                // A class that is mostly quick may still be most of the work.
                it.typical_s() < leeway * CHEAP_COST * mean_s && it.mean_s() < mean_s / 2.0
            });
            let was_waiting = class.treatment == Treatment::Waits;
            class.treatment = if class.bypasses_s > 0.0 {
                Treatment::Waits
            } else if is_cheap && class.rate < spared / SPARED_HEADROOM {
                Treatment::Cheap
            } else {
                Treatment::Queues
            };
            if was_waiting != (class.treatment == Treatment::Waits) {
                class.queue = class.queue.filter(|_| was_waiting);
                self.recent = LatencyStats::default();
                has_left_pool |= !was_waiting;
            }
        }
        if has_left_pool {
            let at_work = self.known(baseline).map(|it| it.1.rate * it.2.mean_s());
            let at_work: f64 = at_work.sum();
            baseline.lower_calm(1.0 + at_work);
        }
    }

    /// A class that may be long polls must not keep the main one out. So while it is silent, or
    /// does keep it out, it has its slots only for as long as that one is held up.
    pub(in crate::control) fn silent_lease_s(&self, id: u32, baseline: &Baseline) -> Option<f64> {
        let main = self.main.filter(|it| it.id != id)?;
        let class = self.class(id)?;
        (class.is_silent(main.overdue_s, baseline.class(id))
            || class.is_long() && (main.is_shut_out || class.treatment == Treatment::Waits))
            .then(|| LEASE_LAG_S + main.overdue_s + main.delay_s.min(LONG_LEASE_S))
    }

    /// Classes whose latency says little of the queue beside the main one's.
    pub(super) fn far_slower_classes(&self) -> Vec<u32> {
        let main = self.main.and_then(|it| self.class(it.id));
        let least_s = main.map_or(f64::MAX, |it| SLOW * it.recent.mean_s());
        let far_slower = (self.classes.iter())
            .filter(|(_, it)| it.is_long() && it.recent.mean_s() > least_s && it.queues_s == 0.0);
        far_slower.map(|it| *it.0).collect()
    }

    /// For a rule that looks for no queue, and so would never empty a staircase.
    pub(in crate::control) fn treat_alike(&mut self) {
        for class in self.classes.values_mut() {
            (class.treatment, class.staircase) = (Treatment::Queues, Staircase::default());
        }
    }

    pub(in crate::control) fn spared_per_second(
        &self,
        baseline: &Baseline,
        workers: Option<f64>,
    ) -> f64 {
        let mean_s = self.mean_cost_s().unwrap_or(f64::MAX);
        let costs = self.classes.keys().filter_map(|&id| baseline.class(id));
        let cheap = costs
            .map(Moments::typical_s)
            .filter(|it| *it < CHEAP_COST * mean_s);
        let workers = workers.unwrap_or_else(|| baseline.calm_in_flight());
        (SPARED_SHARE * workers / cheap.fold(f64::EPSILON, f64::max)).min(SPARED_PER_SECOND)
    }

    /// The classes that take slots and have a baseline.
    fn known<'a>(
        &'a self,
        baseline: &'a Baseline,
    ) -> impl Iterator<Item = (u32, &'a Class, &'a Moments)> {
        (self.classes.iter())
            .filter(|it| it.1.treatment != Treatment::Waits)
            .filter_map(|(&id, class)| Some((id, class, baseline.class(id)?)))
    }

    fn find_main(&self, baseline: &Baseline) -> Option<MainClass> {
        // Behind a backlog all take long, and then the quickest is the plainest.
        let rank = |(_, class, usual): &(u32, &Class, &Moments)| {
            let may_wait = class.is_long() || class.is_silent(WAITING_S, Some(usual));
            if class.queues_s == 0.0 && may_wait {
                -class.recent.mean_s()
            } else {
                class.rate * usual.mean_s()
            }
        };
        let (id, class, usual) = (self.known(baseline))
            .filter(|it| !it.1.has_waiters())
            .max_by(|one, other| rank(one).total_cmp(&rank(other)))?;
        Some(MainClass {
            id,
            overdue_s: SLOW * usual.horizon_s(),
            delay_s: class.delay_s(),
            is_shut_out: class.window.counts.refused > 0.0
                && class.unanswered == 0.0
                && class
                    .front_age_s()
                    .is_some_and(|it| it > class.delay_s() + LEASE_LAG_S + usual.horizon_s()),
        })
    }

    fn answering(&self, baseline: &Baseline, workers: Option<f64>) -> Answering {
        // What a class took before it fell silent does not show that the server still answers.
        let answered = (self.classes.values())
            .filter(|it| !it.recent.is_empty() && it.unanswered_s < WAITING_S);
        let (mut taken_s, mut unloaded_s) = (0.0, 0.0);
        for (_, class, usual) in self.known(baseline).filter(|it| !it.1.is_long()) {
            taken_s += class.rate * class.recent.typical_s().max(class.delay_s());
            unloaded_s += class.rate * usual.typical_s();
        }
        let fronts = self.known(baseline).filter_map(|it| it.1.front_age_s());
        Answering {
            slowdown: if unloaded_s > 0.0 {
                taken_s / unloaded_s
            } else {
                f64::INFINITY
            },
            quickest_s: answered
                .map(|it| it.recent.mean_s())
                .fold(f64::INFINITY, f64::min),
            front_age_s: fronts.fold(f64::INFINITY, f64::min),
            overdue_s: self.main.map_or(f64::INFINITY, |it| it.overdue_s),
            workers,
        }
    }
}
