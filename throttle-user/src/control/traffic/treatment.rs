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
}

/// What the server does for the classes that it answers.
struct Answering {
    slowdown: f64,
    quickest_s: f64,
    /// How long ago the newest answered request arrived.
    front_age_s: f64,
    overdue_s: f64,
    /// More requests than could be at work.
    crowd: f64,
}

impl Answering {
    /// Whether more of the class are in the server than could be at work, while others pass them.
    fn passes(&self, class: &Class, usual: Option<&Moments>) -> bool {
        let is_long = |seconds: f64| seconds > WAITING_S.max(WAITING_RATIO * self.quickest_s);
        // On shared cores, so many would slow the others down.
        let (slowdown, most_overtaken) = match class.treatment {
            Treatment::Waits => (1.0, 1.0),
            _ => (self.slowdown, self.crowd * self.slowdown.max(1.0)),
        };
        let latency_s = class.recent.mean_s();
        let lingers = slowdown < SLOW
            && is_long(latency_s)
            && class.outstanding.min(class.rate * latency_s) > self.crowd;
        let is_silent =
            is_long(class.unanswered_s) || class.is_silent(WAITING_S.max(self.overdue_s), usual);
        lingers || is_silent && class.unanswered_since(self.front_age_s) > most_overtaken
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

    /// A class that may be long polls must not keep the main one out. So while it is silent, it keeps
    /// its slots only for as long as that one is held up.
    pub(in crate::control) fn silent_lease_s(&self, id: u32, baseline: &Baseline) -> Option<f64> {
        let main = self.main.filter(|it| it.id != id)?;
        (self
            .class(id)?
            .is_silent(main.overdue_s, baseline.class(id)))
        .then(|| LEASE_LAG_S + main.overdue_s + main.delay_s.min(LONG_LEASE_S))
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
        let (id, class, usual) = (self.known(baseline))
            .filter(|(_, class, usual)| {
                !class.has_waiters()
                    && (class.queues_s > 0.0 || !class.is_silent(WAITING_S, Some(usual)))
            })
            .max_by(|one, other| {
                (one.1.rate * one.2.mean_s()).total_cmp(&(other.1.rate * other.2.mean_s()))
            })?;
        Some(MainClass {
            id,
            overdue_s: SLOW * usual.horizon_s(),
            delay_s: class.delay_s(),
        })
    }

    fn answering(&self, baseline: &Baseline, workers: Option<f64>) -> Answering {
        // What a class took before it fell silent does not show that the server still answers.
        let answered = (self.classes.values())
            .filter(|it| !it.recent.is_empty() && it.unanswered_s < WAITING_S);
        let fronts = self.known(baseline).filter_map(|it| it.1.front_age_s());
        Answering {
            slowdown: baseline.slowdown(&self.recent),
            quickest_s: answered
                .map(|it| it.recent.mean_s())
                .fold(f64::INFINITY, f64::min),
            front_age_s: fronts.fold(f64::INFINITY, f64::min),
            overdue_s: self.main.map_or(f64::INFINITY, |it| it.overdue_s),
            crowd: workers.map_or(CHANCE_QUEUE, |it| 2.0 * it),
        }
    }
}
