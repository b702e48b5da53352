//! Sorts a window's requests into classes, and keeps those that stand in the server's queue.

mod treatment;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use self::treatment::MainClass;
use super::{
    Detail, Sample, Treatment, Window,
    baseline::{Baseline, FLAT},
    class::{Class, Counts, FINDING_S, LEASE_HORIZONS, LONG_LEASE_S, RECENT_SAMPLES},
    replay::{Departure, Model},
    staircase::{Context, Queue, SLOW},
    stats::{LatencyStats, Moments, Timing},
};

/// Bounds the memory. Further classes count as the last one.
const MAX_CLASSES: usize = 1024;
/// The recent latencies are those of about two ticks, if that is more than [`RECENT_SAMPLES`].
const RECENT_S: f64 = 0.1;
/// Chance makes a queue of this length, times one plus the variability, about once in ten thousand
/// requests at 70% load.
const CHANCE_QUEUE: f64 = 16.0;
/// The shortest leases: one outlasts a pause for garbage collection, and one a segment's way across
/// a network. Before anything is known, the second is the programs' own default.
const MIN_LEASE_S: f64 = 0.5;
const MIN_SHORT_LEASE_S: f64 = 0.02;
const FIRST_SHORT_LEASE_S: f64 = 0.1;

/// One window, without the classes that wait for something other than a worker.
#[derive(Debug, Default)]
pub(super) struct Flow {
    pub(super) counts: Counts,
    /// Requests that the server answered, and those whose clients gave up.
    pub(super) answered: f64,
    pub(super) abandoned: f64,
    /// Those admitted of classes in which every request is answered.
    pub(super) expecting: f64,
    pub(super) timings: Vec<Timing>,
    /// Classes among those that may turn out to wait for events.
    pub(super) doubtful: Vec<u32>,
    pub(super) departures: Vec<Departure>,
    /// Whether a slot was given up by anything but one of `departures`.
    pub(super) has_gaps: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Traffic {
    #[serde(rename = "tally")]
    recent: LatencyStats,
    classes: BTreeMap<u32, Class>,
    /// Time left in which the server is known to finish requests whose clients have gone.
    answers_late_s: f64,
    /// The baselines, each weighted by its class's rate.
    costs: Moments,
    /// The end of each window since the newest answered request arrived, and its admissions.
    #[serde(skip)]
    behind_front: VecDeque<(f64, f64)>,
    #[serde(skip)]
    main: Option<MainClass>,
}

impl Traffic {
    pub(super) fn recent(&self) -> &LatencyStats {
        &self.recent
    }

    pub(super) fn class(&self, id: u32) -> Option<&Class> {
        self.classes.get(&id)
    }

    pub(super) fn forget(&mut self, id: u32) {
        self.classes.remove(&id);
    }

    pub(super) fn take(
        &mut self,
        window: &Window<'_>,
        detail: Option<&Detail<'_>>,
        elapsed_s: f64,
        baseline: &mut Baseline,
    ) -> Flow {
        let mut flow = Flow::default();
        self.answers_late_s = (self.answers_late_s - elapsed_s).max(0.0);
        (self.classes.values_mut()).for_each(|class| class.begin_window(elapsed_s));
        if let Some(detail) = detail {
            for counts in detail.classes {
                self.entry(counts.class).1.window.counts = Counts {
                    admitted: counts.admitted as f64,
                    refused: counts.refused as f64,
                    completed: counts.completed as f64,
                };
            }
            for ending in detail.endings {
                let ago_s = ending.ago.as_secs_f64();
                let at_s = window.now.as_secs_f64() - ago_s;
                self.take_sample(
                    &ending.sample,
                    (at_s, ago_s),
                    ending.is_late,
                    baseline,
                    &mut flow,
                );
            }
        } else {
            for sample in window.samples {
                self.take_sample(sample, (0.0, 0.0), false, baseline, &mut flow);
            }
            self.share_out(window);
        }
        self.sum_up(elapsed_s, baseline, &mut flow);
        self.follow_front(window.now.as_secs_f64(), flow.counts.admitted);
        // A connection that is refused as it opens has no class.
        flow.counts.refused = window.refused as f64;
        flow.has_gaps |= detail.is_none();
        flow.doubtful = self.far_slower_classes();

        let by_age = self.recent.count() * (-elapsed_s / RECENT_S).exp();
        (self.recent).fade_to(by_age.max(RECENT_SAMPLES - flow.timings.len() as f64));
        flow.timings.iter().for_each(|it| self.recent.add(it));
        flow
    }

    fn follow_front(&mut self, now_s: f64, admitted: f64) {
        let queueing = self
            .classes
            .values()
            .filter(|it| it.treatment != Treatment::Waits);
        let age_s = queueing
            .filter_map(Class::front_age_s)
            .fold(FINDING_S, f64::min);
        if admitted > 0.0 {
            self.behind_front.push_back((now_s, admitted));
        }
        let is_past = |it: &mut (f64, f64)| !(now_s - age_s..=now_s).contains(&it.0);
        while self.behind_front.pop_front_if(is_past).is_some() {}
    }

    /// How many of those in flight a later request has overtaken. In a queue, only those at work.
    pub(super) fn overtaken(&self, in_flight: f64) -> f64 {
        in_flight - self.behind_front.iter().map(|it| it.1).sum::<f64>()
    }

    fn entry(&mut self, id: u32) -> (u32, &mut Class) {
        let is_full = self.classes.len() >= MAX_CLASSES && !self.classes.contains_key(&id);
        let last = self.classes.keys().next_back().filter(|_| is_full);
        let id = last.copied().unwrap_or(id);
        (id, self.classes.entry(id).or_default())
    }

    fn take_sample(
        &mut self,
        sample: &Sample,
        (at_s, ago_s): (f64, f64),
        is_late: bool,
        baseline: &mut Baseline,
        flow: &mut Flow,
    ) {
        if is_late {
            self.answers_late_s = LONG_LEASE_S.max(sample.latency.as_secs_f64());
        }
        let (id, class) = self.entry(sample.class);
        let timing = Timing {
            class: id,
            ..sample.into()
        };
        let is_abandoned = timing.is_abandoned;
        class.window.samples += f64::from(!is_late);
        class.window.late += f64::from(is_late);
        class.window.abandoned += f64::from(is_abandoned);
        let tells_of_load = class.take(sample, &timing, ago_s, baseline.class(id));
        if tells_of_load && baseline.is_new(id) {
            let is_waiting = class.treatment == Treatment::Waits;
            let slowdown = if is_waiting {
                1.0
            } else {
                baseline.slowdown(&self.recent)
            };
            baseline.meet(&timing.lasting(timing.seconds / slowdown.max(1.0)));
        }
        let class = self.entry(id).1;
        if class.treatment == Treatment::Waits {
            return;
        }
        // One that took no slot found more in flight than it says.
        let was_counted = class.counted_s.is_none_or(|it| timing.seconds < it);
        if tells_of_load {
            let in_flight = if was_counted {
                timing.in_flight
            } else {
                f64::from(u16::MAX)
            };
            flow.timings.push(Timing {
                in_flight,
                ..timing
            });
        }
        if is_abandoned || is_late || sample.outlived_lease || !was_counted {
            flow.has_gaps = true;
        } else {
            flow.departures.push(Departure { at_s, timing });
        }
    }

    /// With no counts by class, each class is given the part that it has of the recent samples.
    fn share_out(&mut self, window: &Window<'_>) {
        if self.classes.is_empty() {
            self.entry(0);
        }
        let weight = |class: &Class| class.recent.count + f64::EPSILON;
        let whole: f64 = self.classes.values().map(weight).sum();
        for class in self.classes.values_mut() {
            let share = weight(class) / whole;
            class.window.counts = Counts {
                admitted: share * window.admitted as f64,
                refused: share * window.refused as f64,
                completed: share * window.completed as f64,
            };
        }
    }

    fn sum_up(&mut self, elapsed_s: f64, baseline: &Baseline, flow: &mut Flow) {
        self.costs = Moments::default();
        for (&id, class) in &mut self.classes {
            let answered = class.end_window(elapsed_s);
            if class.treatment == Treatment::Waits {
                continue;
            }
            if class.window.has_broadcast {
                flow.timings.retain(|it| it.class != id);
                flow.has_gaps = true;
            }
            let counts = class.window.counts;
            flow.counts.admitted += counts.admitted;
            flow.counts.completed += counts.completed;
            flow.answered += answered;
            // Counts and samples are not read at one instant, so only a large lack is sampling.
            flow.has_gaps |= counts.completed > 1.5 * class.window.samples + 8.0;
            let Some(known) = baseline.class(id) else {
                // These may be long polls, which leave with no departure.
                flow.has_gaps |= class.unanswered > 1.0;
                continue;
            };
            self.costs.merge(known, (class.rate + 1e-9) / known.count);
            if !class.has_waiters() {
                flow.expecting += counts.admitted;
                flow.abandoned += class.window.abandoned;
            }
        }
    }

    /// Looks for a queue in each class. `load` is demand over capacity, if that is known.
    pub(super) fn find_queue(
        &mut self,
        baseline: &Baseline,
        load: f64,
        model: Option<Model>,
    ) -> Option<Queue> {
        // The more uneven the work, the less sure its mean, and so the load.
        let load = load / (0.3 * baseline.unloaded(&self.recent).spread.powi(2)).exp();
        // Uneven work makes long queues by chance, but it does not raise the demand.
        let chance_queue =
            (self.chance_queue(baseline) / load.max(1.0).powi(2)).max(CHANCE_QUEUE / 2.0);
        // On shared cores, any work crowds by chance as if its variability were 1.
        let chance_queue = match model {
            Some(Model::Shared(_)) => chance_queue * 2.0 / (1.0 + self.costs.variability()),
            _ => chance_queue,
        };
        let whole = self.rate().max(f64::EPSILON);
        let share = |class: &Class| (class.rate / whole).clamp(0.01, 1.0);
        for (&id, class) in &mut self.classes {
            let usual = baseline.class(id).unwrap_or(&class.recent);
            let context = Context {
                usual_s: usual.typical_s(),
                spread: usual.spread(),
                has_waiters: class.has_waiters(),
                chance_queue: chance_queue * share(class).sqrt(),
                is_overload_expected: load > FLAT,
            };
            match class.staircase.climb(&context) {
                Some((queue, true)) => {
                    (class.queue, class.queues_s, class.bypasses_s) = (Some(queue), FINDING_S, 0.0);
                }
                Some((queue, false)) if class.treatment != Treatment::Waits => {
                    class.queue = Some(queue);
                }
                _ => {}
            }
        }
        let queued = self
            .classes
            .values()
            .filter_map(|it| Some((it.queue?, share(it))));
        let (queue, share) = queued.max_by(|one, other| one.1.total_cmp(&other.1))?;
        self.find_bypasses(baseline);
        // If the queue has other members than was thought, their mix must be seen first.
        let is_moving = |it: &Class| (it.treatment == Treatment::Waits) != (it.bypasses_s > 0.0);
        if self.classes.values().any(is_moving) || self.recent.all.is_empty() {
            return None;
        }
        self.classes
            .values_mut()
            .for_each(|class| class.queue = None);
        Some(Queue {
            throughput: queue.throughput / share,
            length: queue.length / share,
        })
    }

    /// A class that is still prompt while others have long been delayed is served by other means.
    fn find_bypasses(&mut self, baseline: &Baseline) {
        let delay_s = |(&id, class): (&u32, &Class)| {
            let usual = baseline.class(id).filter(|_| class.queue.is_some())?;
            Some(class.staircase.level_s() - usual.typical_s())
        };
        let delay_s = self.classes.iter().filter_map(delay_s).fold(0.0, f64::max);
        for (&id, class) in &mut self.classes {
            let is_prompt = baseline.class(id).is_some_and(|usual| {
                class.staircase.level_s() < SLOW * usual.typical_s()
                    && class.front_age_s().is_some_and(|it| SLOW * it < delay_s)
            });
            if is_prompt && class.queues_s == 0.0 && class.queue.is_none() {
                class.bypasses_s = FINDING_S;
            }
        }
    }

    /// As [`least_demand`](super::staircase::Staircase::least_demand), of the busiest class.
    pub(super) fn least_demand(&self) -> f64 {
        let classes = self.classes.values();
        let queueing = classes.filter(|it| it.treatment != Treatment::Waits);
        (queueing.map(|it| it.staircase.least_demand())).fold(0.0, f64::max)
    }

    /// Whether a class's latency climbed to where it is, and did not jump there.
    pub(super) fn has_climbed(&self) -> bool {
        self.classes.values().any(|it| it.staircase.has_climbed())
    }

    /// The longest queue that chance explains. While samples are few it errs on the high side.
    pub(super) fn chance_queue(&self, baseline: &Baseline) -> f64 {
        CHANCE_QUEUE * (1.0 + self.costs.variability() + baseline.doubt())
    }

    fn rate(&self) -> f64 {
        let queueing = self
            .classes
            .values()
            .filter(|it| it.treatment != Treatment::Waits);
        queueing.map(|class| class.rate).sum()
    }

    /// Of the requests on offer, with no queue.
    pub(super) fn mean_cost_s(&self) -> Option<f64> {
        (self.costs.count > 0.0).then(|| self.costs.mean_s())
    }

    /// For a request of no known class.
    pub(super) fn lease_s(&self, baseline: &Baseline) -> f64 {
        if baseline.is_empty() && self.recent.all.is_empty() {
            return LONG_LEASE_S;
        }
        let unloaded = baseline.unloaded(&self.recent).all;
        let expected_s = unloaded.horizon_s() * baseline.slowdown(&self.recent).max(1.0);
        (LEASE_HORIZONS * self.recent.all.horizon_s().max(expected_s)).max(MIN_LEASE_S)
    }

    /// About as long as the server would take over a request.
    pub(super) fn short_lease_s(&self, baseline: &Baseline) -> f64 {
        if baseline.is_empty() {
            return FIRST_SHORT_LEASE_S;
        }
        (2.0 * baseline.unloaded(&self.recent).all.mean_s()).max(MIN_SHORT_LEASE_S)
    }

    /// Whether requests whose clients have gone still stand in the server's queue.
    pub(super) fn answers_late(&self) -> bool {
        self.answers_late_s > 0.0
    }
}
