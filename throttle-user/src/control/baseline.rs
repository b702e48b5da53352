//! The latency of requests that met no queue, for each class.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::stats::{LatencyStats, MIN_SECONDS, Moments, Timing};

/// With nothing to compare them with, this many first samples are taken as they come: enough for
/// a mean and a spread.
const FIRST_SAMPLES: f64 = 30.0;
/// A class with fewer samples than this has no baseline yet, since one stray answer would make it.
/// Costs are judged in groups as large.
const SAMPLES_TO_KNOW: f64 = 5.0;
/// Enough for an error of 3% where latencies are widely spread.
const MEMORY_SAMPLES: f64 = 1000.0;
/// With more in flight than this, the first answers are the quick ones of a crowd, and no yardstick.
const NEARLY_EMPTY: f64 = 4.0;
/// In a steady climb each answer is at twice the mean of those before it, so this is well under 2.
const CLIMB: f64 = 1.5;
/// The baseline learns from this share of requests: those that found the fewest in flight. Up to
/// 85% load, so many find a worker free.
const CALM_SHARE: f64 = 0.25;
/// How fast the calm level follows the load: it doubles in about 70 samples.
const CALM_STEP: f64 = 0.04;
/// Latencies within this factor of each other are the same but for noise.
pub(super) const FLAT: f64 = 1.2;
/// Two latencies with this spread differ twofold or more one time in three.
pub(super) const UNEVEN: f64 = 0.5;
/// Waiting in a queue does not make a variability above this. Rare slow requests do.
const LUMPY: f64 = 2.5;
/// Latency that rises more steeply with the number in flight was learned behind a queue, as when
/// the first requests come in a burst.
const TRUSTED_ELASTICITY: f64 = 0.1;
/// A group of costs differs from the baseline if by this many standard errors, since thousands of
/// groups are tried. The next few groups may straddle the change.
const CHANGE_ERRORS: f64 = 5.0;
const SETTLING_GROUPS: u8 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Baseline {
    /// What was learned lately. Its mix of classes is that of the calm, and rare ones fade from it.
    #[serde(rename = "tally")]
    stats: LatencyStats,
    /// Kept for as long as the class is.
    classes: BTreeMap<u32, Class>,
    calm: CalmLevel,
    /// Whether it has been measured with workers known to be idle.
    probed: bool,
    /// Answers that it has met, calm or not.
    seen: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Class {
    known: Moments,
    /// Costs that have not been compared with `known` yet.
    fresh: Moments,
    /// Groups of costs until `known` can be relied on again, after a change.
    settling: u8,
}

/// What some requests would have taken with no queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unloaded {
    pub(super) all: Moments,
    /// As [`LatencyStats::typical_s`] and [`LatencyStats::spread`].
    pub(super) typical_s: f64,
    pub(super) spread: f64,
}

impl Unloaded {
    /// Whether requests of one class often differ by a factor of two.
    pub(super) fn is_uneven(&self) -> bool {
        self.spread > UNEVEN
    }
}

/// Requests that found no more than this many in flight are taken to have met no queue.
///
/// A request is judged by the level at its admission. By a later and higher one the slow requests
/// would pass where their quick neighbours had not, and a rising load would lift the baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct CalmLevel {
    before: f64,
    present: f64,
    age_s: f64,
    next: f64,
}

impl CalmLevel {
    fn at(level: f64) -> Self {
        Self {
            before: level,
            present: level,
            age_s: 0.0,
            next: level,
        }
    }

    fn admits(&self, timing: &Timing) -> bool {
        let is_older = timing.seconds > self.age_s;
        timing.in_flight <= if is_older { self.before } else { self.present }
    }

    fn follow(&mut self, in_flight: f64) {
        let step = CALM_STEP * (CALM_SHARE - f64::from(u8::from(in_flight <= self.next)));
        self.next = (self.next * (1.0 + step)).max(1.0);
    }

    /// It stands for three horizons at a time, so that few requests see it change twice.
    fn age(&mut self, elapsed_s: f64, horizon_s: f64) {
        self.age_s += elapsed_s;
        if self.age_s > 3.0 * horizon_s {
            (self.before, self.present, self.age_s) = (self.present, self.next, 0.0);
        }
    }

    /// By more than three standard deviations.
    fn is_far_below(&self, in_flight: f64) -> bool {
        in_flight > self.present + 3.0 * (self.present.sqrt() + 1.0)
    }
}

impl Baseline {
    pub(super) fn is_empty(&self) -> bool {
        self.stats.all.is_empty()
    }

    pub(super) fn class(&self, id: u32) -> Option<&Moments> {
        let known = self.classes.get(&id).map(|class| &class.known);
        known.filter(|it| !it.is_empty())
    }

    pub(super) fn forget(&mut self, id: u32) {
        self.classes.remove(&id);
    }

    /// For the same mix of classes as `loaded`. Classes with no baseline are left out, and if that
    /// is all of them, the mix is that of the calm.
    pub(super) fn unloaded(&self, loaded: &LatencyStats) -> Unloaded {
        let (mut all, mut typical_s, mut squares) = (Moments::default(), 0.0, 0.0);
        for (&id, theirs) in &loaded.classes {
            if let Some(known) = self.class(id) {
                all.merge(known, theirs.count / known.count);
                typical_s += theirs.count * known.typical_s();
                squares += theirs.count * known.spread().powi(2);
            }
        }
        if all.count <= 0.0 {
            let all = self.stats.all;
            let (typical_s, spread) = (all.typical_s(), all.spread());
            return Unloaded {
                all,
                typical_s,
                spread,
            };
        }
        Unloaded {
            all,
            typical_s: (typical_s / all.count).max(MIN_SECONDS),
            spread: (squares / all.count).sqrt(),
        }
    }

    /// How many times slower these requests were than they would have been with no queue.
    pub(super) fn slowdown(&self, loaded: &LatencyStats) -> f64 {
        if self.is_empty() || loaded.all.is_empty() {
            return 1.0;
        }
        let (mut taken_s, mut unloaded_s) = (0.0, 0.0);
        for (&id, theirs) in &loaded.classes {
            if let Some(known) = self.class(id) {
                taken_s += theirs.count * theirs.typical_s();
                unloaded_s += theirs.count * known.typical_s();
            }
        }
        if unloaded_s > 0.0 {
            taken_s / unloaded_s
        } else {
            loaded.all.typical_s() / self.stats.all.typical_s()
        }
    }

    /// It takes enough samples for an error of 15%, and more than the first ones, unless those were
    /// mostly alone in the server.
    pub(super) fn is_trusted(&self) -> bool {
        let least = if self.calm_in_flight() < 1.5 {
            0.5
        } else {
            1.2
        };
        let needed = FIRST_SAMPLES * (least + self.stats.spread().powi(2));
        self.probed || self.stats.count() >= needed && !self.has_queue()
    }

    /// Whether it is plainly too high, and more spread out than the work.
    pub(super) fn has_queue(&self) -> bool {
        let (elasticity, error) = self.stats.elasticity();
        !self.probed && elasticity - 2.0 * error > TRUSTED_ELASTICITY
    }

    pub(super) fn is_probed(&self) -> bool {
        self.probed
    }

    /// From 1 at first, falling to 0: what the variability of the work may be underrated by.
    pub(super) fn doubt(&self) -> f64 {
        FIRST_SAMPLES / self.stats.count().max(self.seen).max(FIRST_SAMPLES)
    }

    /// How many were in flight while the server was at its ease.
    pub(super) fn calm_in_flight(&self) -> f64 {
        self.stats.mean_in_flight()
    }

    /// A class has stopped taking slots, so no more than `in_flight` of those in the calm were others.
    pub(super) fn lower_calm(&mut self, in_flight: f64) {
        self.stats.lower_in_flight(in_flight);
        self.calm = CalmLevel::at(self.calm.present.min(in_flight));
    }

    pub(super) fn is_new(&self, id: u32) -> bool {
        self.class(id)
            .is_none_or(|known| known.count < SAMPLES_TO_KNOW)
    }

    /// Takes one of a new class's first answers as it comes.
    pub(super) fn meet(&mut self, timing: &Timing) {
        self.classes
            .entry(timing.class)
            .or_default()
            .known
            .add(timing);
    }

    /// Learns from ordinary traffic, of which `recent` is the latest.
    pub(super) fn learn(&mut self, timings: &[Timing], elapsed_s: f64, recent: &LatencyStats) {
        self.calm.age(elapsed_s, self.stats.all.horizon_s());
        if timings.is_empty() {
            return;
        }
        self.seen += timings.len() as f64;
        let doubt = 2.0 * recent.spread() / self.stats.count().max(1.0).sqrt();
        let is_flat = self.slowdown(recent) < FLAT * doubt.exp();
        // Under a crowd, the only calm requests left to finish are the slowest.
        let is_crowded = self.calm.is_far_below(recent.mean_in_flight());
        for timing in timings.iter().filter(|it| !it.is_abandoned) {
            let is_first =
                !self.probed && self.stats.count() < FIRST_SAMPLES && !self.looks_queued(timing);
            if is_first {
                self.calm = CalmLevel::at(self.calm.present.max(timing.in_flight));
            }
            if is_first || !is_crowded && self.calm.admits(timing) {
                self.stats.add(timing);
                let known = &mut self.classes.entry(timing.class).or_default().known;
                known.fade_to(MEMORY_SAMPLES);
                known.add(timing);
            }
            if is_flat {
                self.calm.follow(timing.in_flight);
            }
        }
        self.stats.fade_to(MEMORY_SAMPLES);
    }

    /// Whether, in a server that has been nearly empty, it found a crowd and took long.
    fn looks_queued(&self, timing: &Timing) -> bool {
        let calm = self.calm_in_flight();
        calm < NEARLY_EMPTY
            && timing.in_flight > CLIMB * calm
            && (self.class(timing.class)).is_some_and(|it| timing.seconds > CLIMB * it.typical_s())
    }

    /// Learns from latencies that have had their wait taken off. They are good at any load, so a few
    /// that differ by more than chance mean that the work has changed.
    pub(super) fn learn_costs(&mut self, costs: &[Timing]) {
        self.seen += costs.len() as f64;
        for cost in costs {
            let Class {
                known,
                fresh,
                settling,
            } = self.classes.entry(cost.class).or_default();
            fresh.add(cost);
            if fresh.count < SAMPLES_TO_KNOW {
                continue;
            }
            // The groups that meet a change hold some of each kind, and the next ones replace them.
            let spread = if *settling > 0 {
                fresh.spread()
            } else {
                known.spread()
            };
            let error = spread / fresh.count.sqrt();
            let change = (fresh.typical_s() / known.typical_s()).ln().abs();
            // The slow ones of uneven requests tend to end together.
            let usual_s = known.typical_s()..FLAT * known.horizon_s();
            let is_slow_part = *settling == 0 && usual_s.contains(&fresh.typical_s());
            let has_changed = change > FLAT.ln() + CHANGE_ERRORS * error && !is_slow_part;
            *settling = if has_changed && *settling == 0 {
                SETTLING_GROUPS
            } else {
                settling.saturating_sub(1)
            };
            // The more even the work, the fewer samples give its mean to 5%.
            let enough = (400.0 * known.variability()).clamp(FIRST_SAMPLES, MEMORY_SAMPLES);
            known.fade_to(if has_changed { 0.0 } else { enough });
            known.merge(&std::mem::take(fresh), 1.0);
        }
    }

    /// Starts again from such costs, when the count of the workers has changed.
    pub(super) fn restart_from(&mut self, costs: &LatencyStats) {
        for (&id, &costs) in &costs.classes {
            if costs.count < SAMPLES_TO_KNOW {
                continue;
            }
            let known = &mut self.classes.entry(id).or_default().known;
            if known.variability() > LUMPY && known.count > costs.count {
                // So few may have none of the rare slow ones, which make the mean.
                *known = known.stretched((costs.typical_s() / known.typical_s()).min(1.0));
                known.fade_to(4.0 * costs.count);
                known.merge(&costs, 1.0);
            } else {
                *known = costs;
            }
        }
    }

    /// Adds a measurement that agrees with the baseline.
    pub(super) fn confirm(&mut self, unqueued: &LatencyStats) {
        for (&id, theirs) in &unqueued.classes {
            let known = &mut self.classes.entry(id).or_default().known;
            known.fade_to((2.0 * theirs.count).max(FIRST_SAMPLES));
            known.merge(theirs, 1.0);
        }
        self.probed = true;
    }

    /// Starts again from a measurement that does not. Classes that are rare in it are taken to have
    /// changed as the others did.
    pub(super) fn replace(&mut self, unqueued: &LatencyStats, is_probed: bool) {
        let slowdown = self.slowdown(unqueued);
        for (id, Class { known, .. }) in &mut self.classes {
            let theirs = unqueued.classes.get(id);
            *known = (theirs.filter(|it| it.count >= SAMPLES_TO_KNOW).copied())
                .unwrap_or_else(|| known.stretched(slowdown));
        }
        self.stats = unqueued.clone();
        self.stats.fade_to(MEMORY_SAMPLES);
        self.calm = CalmLevel::at(unqueued.mean_in_flight());
        self.probed = is_probed;
    }

    /// A checkpoint of 0.1.0 has only each class's geometric mean: its spread is taken to be the pool's.
    pub(super) fn upgrade(&mut self) {
        if self.classes.is_empty() && !self.is_empty() {
            let all = self.stats.all;
            for (&id, class) in &mut self.stats.classes {
                let count = class.count;
                *class = all.stretched(class.typical_s() / all.typical_s());
                class.fade_to(count);
                self.classes.entry(id).or_default().known = *class;
            }
        }
    }
}
