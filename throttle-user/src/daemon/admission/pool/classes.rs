//! A pool's classes of request: their counts for the controller, and its decisions for the kernel.

use std::collections::BTreeMap;
use std::sync::Arc;

use throttle_common::admission::layout::classes::{Class as Words, USUAL_WORK_MILLI, treatment};
use throttle_common::atomic::Word;

use super::report::times;
use super::{class_report, milliseconds, nanoseconds, rounded};
use crate::api::admission as api;
use crate::control::{ClassCounts, Controller, Treatment};
use crate::daemon::admission::limiter::Tracked;
use crate::kernel::admission::Budgets;

/// No request is free, or a client could have any number of them. Nor does one use up a fair share.
const WORK: std::ops::Range<f64> = 0.05..20.0;
/// Classes that differ by less than this factor count alike: the difference may be chance.
const SAME_WORK: f64 = 1.5;

/// The shape that each id stood for when the controller learned of it.
pub type Keys = BTreeMap<u16, u64>;

#[derive(Default)]
pub struct Classes {
    /// The pool's services: ids and names.
    services: Vec<(u16, Arc<str>)>,
    by_id: BTreeMap<u16, Class>,
    report: Arc<[api::Class]>,
}

struct Class {
    service: Arc<str>,
    /// The kernel's counters at the last tick, and at the last report.
    counted: [u64; 3],
    reported: [u64; 3],
    /// Logins since the last tick, which are no work.
    logins: u64,
}

impl Classes {
    pub fn configure(&mut self, services: Vec<(u16, Arc<str>)>, budgets: &Budgets) {
        let mut earlier = std::mem::take(&mut self.by_id);
        for (service, name) in &services {
            for class in budgets.classes_of(*service) {
                let kept = earlier.remove(&class.id).filter(|it| it.service == *name);
                let kept = kept.unwrap_or_else(|| Class::new(name, counters(class.words)));
                self.by_id.insert(class.id, kept);
            }
        }
        self.services = services;
    }

    pub fn count_login(&mut self, id: u16, logins: u64) {
        if let Some(class) = self.by_id.get_mut(&id) {
            class.logins += logins;
        }
    }

    /// What each class did since the last call. In a dry run the kernel admits what it refuses, and
    /// counts it twice.
    pub fn read(
        &mut self,
        budgets: &Budgets,
        (controller, keys): (&mut Tracked<Controller>, &mut Keys),
        is_dry_run: bool,
    ) -> Vec<ClassCounts> {
        let mut counts = Vec::new();
        for (service, name) in &self.services {
            for learned in budgets.classes_of(*service) {
                let class =
                    (self.by_id.entry(learned.id)).or_insert_with(|| Class::new(name, [0; 3]));
                if keys.insert(learned.id, learned.key).unwrap_or(0) != learned.key {
                    controller.forget_class(learned.id.into());
                }
                let earlier = std::mem::replace(&mut class.counted, counters(learned.words));
                let [admitted, refused, completed] =
                    [0, 1, 2].map(|it| class.counted[it].saturating_sub(earlier[it]));
                let logins = std::mem::take(&mut class.logins);
                if class.counted != earlier {
                    let admitted =
                        admitted.saturating_sub(logins + refused * u64::from(is_dry_run));
                    let new = [admitted, refused, completed.saturating_sub(logins)];
                    counts.push(ClassCounts::new(learned.id.into(), new));
                }
            }
        }
        counts
    }

    /// With no controller, every class is treated alike.
    pub fn enforce(&self, budgets: &Budgets, controller: Option<&Controller>) {
        let usual_work = controller.map_or(1.0, |it| self.usual_work(budgets, it));
        for &id in self.by_id.keys() {
            let words = budgets.learned_class(id).words;
            let decision = controller.map(|it| it.class(id.into()));
            words
                .treatment
                .store(match decision.map(|it| it.treatment) {
                    None | Some(Treatment::Queues) => treatment::QUEUES,
                    Some(Treatment::Waits) => treatment::WAITS,
                    Some(Treatment::Cheap) => treatment::CHEAP,
                });
            (words.lease_ns).store(decision.and_then(|it| it.lease).map_or(0, nanoseconds));
            let work = decision.map(|it| (it.work / usual_work).clamp(WORK.start, WORK.end));
            let work = work.filter(|it| it.ln().abs() > SAME_WORK.ln());
            (words.work_milli).store(work.map_or(0, |it| (it * USUAL_WORK_MILLI as f64) as u64));
        }
    }

    /// Of the requests whose routes have no cost. A cost counts in those, so they must average 1.
    fn usual_work(&self, budgets: &Budgets, controller: &Controller) -> f64 {
        let has_cost = |id: &&u16| budgets.learned_class(**id).words.has_cost.load() != 0;
        if !self.by_id.keys().any(|id| has_cost(&id)) {
            return 1.0;
        }
        let measured = self.by_id.keys().filter(|id| !has_cost(id));
        let (work, requests) = (measured.map(|&id| controller.class(id.into())))
            .fold((0.0, 0.0), |(work, requests), it| {
                (work + it.work * it.per_second, requests + it.per_second)
            });
        if work > 0.0 { work / requests } else { 1.0 }
    }

    pub fn refresh_report(&mut self, budgets: &Budgets, controller: &Controller) {
        let classes = self.by_id.iter_mut().map(|(&id, class)| {
            let decision = controller.class(id.into());
            let reported = std::mem::replace(&mut class.reported, class.counted);
            api::Class {
                service: Arc::clone(&class.service),
                name: budgets.learned_class(id).name().into(),
                treatment: match decision.treatment {
                    Treatment::Queues => api::Treatment::Queues,
                    Treatment::Waits => api::Treatment::Waits,
                    Treatment::Cheap => api::Treatment::Cheap,
                },
                per_second: rounded(decision.per_second),
                latency_ms: decision.latency.map(milliseconds),
                baseline_ms: decision.baseline.map(milliseconds),
                times: times(decision.times),
                admitted: class.counted[0].saturating_sub(reported[0]),
                refused: class.counted[1].saturating_sub(reported[1]),
            }
        });
        self.report = class_report::by_name(classes, &self.report);
    }

    pub fn report(&self) -> Arc<[api::Class]> {
        Arc::clone(&self.report)
    }
}

impl Class {
    fn new(service: &Arc<str>, counted: [u64; 3]) -> Self {
        Self {
            service: Arc::clone(service),
            counted,
            reported: [0; 3],
            logins: 0,
        }
    }
}

fn counters(words: &Words) -> [u64; 3] {
    [&words.admitted, &words.refused, &words.completed].map(Word::load)
}
