//! Who stands in the server's queue, and how long the next request would wait there.

use super::Baselines;
use crate::{
    observe::{Front, LONG_S, Observation, Traffic},
    stats::{ALIKE, BRIEF_S, HALF, HANDFUL, LIKELY, Moments, NEGLIGIBLE, SLOW, SURE, TINY},
};

/// No delay under this part of the patience is worth a look.
const NOTICED: f64 = 0.025;

/// The requests of the classes that are delayed, and what the server did while they gathered.
#[derive(Clone, Debug, Default)]
pub(super) struct Backlog {
    /// The classes with slow answers. With none, the server is silent.
    pub(super) slow: Vec<u32>,
    /// Those, and the classes with overdue requests.
    pub(super) delayed: Vec<u32>,
    /// The classes that stay prompt meanwhile.
    pub(super) passing: Vec<u32>,
    /// Its requests. Of those, some have been overtaken by later ones, and some lie unread.
    pub(super) length: f64,
    pub(super) overtaken: f64,
    pub(super) unread: f64,
    /// The longest wait that has been seen, and the baseline that it is beyond.
    pub(super) seen_s: f64,
    pub(super) cost: Moments,
    /// For how long they have been gathering, and the counts of that span.
    pub(super) span_s: f64,
    pub(super) admitted: f64,
    pub(super) answered: f64,
    /// Requests a second that are usually answered, and usually offered.
    pub(super) usual: f64,
    pub(super) offered: f64,
    /// The workers that those answers keep busy.
    pub(super) usual_workers: f64,
    /// Whether demand has risen so much that it, and not slower work, must be the cause.
    pub(super) has_leapt: bool,
    pub(super) lately: Lately,
    /// Whether the delay is of known work, or no known work is prompt. Otherwise it may be a new kind.
    pub(super) is_familiar: bool,
    pub(super) clump: f64,
    dispersion: f64,
}

/// In the later half of the span.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lately {
    /// Demand still is that high. After a burst it is not.
    pub(super) is_flood: bool,
    /// Many requests of the delayed classes are prompt all the same, as no queue would let them be.
    pub(super) lets_some_through: bool,
    /// About as many requests are answered as come.
    pub(super) keeps_up: bool,
}

/// The requests of one class and age.
struct Entry {
    class: u32,
    age_s: f64,
    count: f64,
    is_unread: bool,
    is_overtaken: bool,
}

/// The latency from which a request counts as delayed.
pub(super) fn slow_s(baseline: &Moments, patience_s: f64) -> f64 {
    let typical_s = baseline.typical_s();
    (SLOW * typical_s).max(typical_s + NOTICED * patience_s)
}

impl Backlog {
    /// `None` while every class is prompt. Requests count as unread only if `sees_reads`.
    pub(super) fn find(
        seen: &Observation,
        (traffic, baselines): (&Traffic, &Baselines),
        patience_s: f64,
        sees_reads: bool,
    ) -> Option<Self> {
        let mut backlog = Self {
            clump: traffic.clump(),
            dispersion: traffic.dispersion(),
            ..Self::default()
        };
        let front = backlog.find_slow(traffic, baselines, patience_s);
        let since_s = seen.now_s - front.map_or(0.0, |it| it.latency_s).max(BRIEF_S);
        let has_witness = (traffic.work()).any(|(id, it)| {
            baselines.is_established(id)
                && it
                    .front
                    .is_some_and(|it| it.arrived_s + it.latency_s > since_s)
        });
        let mut entries = entries(
            seen,
            traffic,
            &backlog.slow,
            front,
            (sees_reads, has_witness),
        );
        let newest_s = traffic.work().filter_map(|it| Some(it.1.front?.arrived_s));
        let silent_s = seen.now_s - newest_s.fold(f64::MIN, f64::max);
        for entry in entries.iter().filter(|it| !it.is_overtaken) {
            let baseline = (baselines.own(entry.class)).filter(|_| !traffic.has_polls(entry.class));
            if entry.is_unread && entry.age_s > NOTICED * patience_s {
                backlog.delay(entry.class, entry.age_s);
            } else if let Some(own) = baseline.filter(|it| entry.age_s > slow_s(it, patience_s)) {
                // While others are answered, it may be at work.
                let has_waited = entry.age_s < silent_s || backlog.slow.contains(&entry.class);
                let wait_s = f64::from(has_waited) * (entry.age_s - own.typical_s());
                backlog.delay(entry.class, wait_s);
            }
        }
        if backlog.delayed.is_empty() {
            return None;
        }
        backlog.is_familiar = backlog
            .delayed
            .iter()
            .any(|&it| baselines.is_established(it))
            || !has_witness && baselines.is_any_established();
        backlog.find_passing(traffic);
        entries.retain(|it| !backlog.passing.contains(&it.class));
        backlog.count(&entries);
        backlog.look_back(traffic, baselines);
        Some(backlog)
    }

    pub(super) fn is_unread(&self) -> bool {
        self.unread > HALF * self.length
    }

    /// Whether a class's requests need the workers that it waits for.
    pub(super) fn holds(&self, class: u32, traffic: &Traffic) -> bool {
        (traffic.is_work(class) || self.slow.contains(&class)) && !self.passing.contains(&class)
    }

    /// Answers a second, on the high side. `doubt` is how many standard errors the count may be too low.
    pub(super) fn throughput(&self, doubt: f64) -> f64 {
        let by_work = (self.answered * self.cost.variability() + 1.0).sqrt();
        (self.answered + by_work + doubt * (self.answered * self.dispersion).sqrt()) / self.span_s
    }

    /// The highest capacity at which a run of slow requests may have left so few answers.
    pub(super) fn luckiest_throughput(&self) -> f64 {
        let luck = HALF * LIKELY * self.cost.variability().sqrt();
        ((self.answered + luck * luck).sqrt() + luck).powi(2) / self.span_s
    }

    /// What the next request would wait. On shared cores the quick overtake the slow, and yet all of them wait.
    pub(super) fn wait_s(&self, throughput: f64, doubt: f64) -> f64 {
        // Only the last of a clump stands behind all of it.
        let length =
            self.length - (self.clump - 1.0) - doubt * (self.length * self.dispersion).sqrt();
        (length / throughput.max(TINY) - self.cost.mean_s()).max(self.seen_s)
    }

    pub(super) fn is_leap(&self, count: f64, usual: f64) -> bool {
        count > SLOW * usual && count - usual > SURE * (count * self.dispersion).sqrt()
    }

    fn delay(&mut self, class: u32, wait_s: f64) {
        self.seen_s = self.seen_s.max(wait_s);
        if !self.delayed.contains(&class) {
            self.delayed.push(class);
        }
    }

    /// Returns the newest answer of the slow classes. On shared cores that may be a lucky one, so a class
    /// is also slow by its recent latency.
    fn find_slow(
        &mut self,
        traffic: &Traffic,
        baselines: &Baselines,
        patience_s: f64,
    ) -> Option<Front> {
        let known = traffic.work().filter(|it| baselines.is_established(it.0));
        let known_s = (known.filter_map(|it| it.1.front))
            .map(|it| it.latency_s.max(HALF * (traffic.now_s - it.arrived_s)))
            .reduce(f64::max)
            .unwrap_or(f64::MAX);
        let mut newest: Option<(Front, f64)> = None;
        for (&id, class) in &traffic.classes {
            let Some((front, baseline)) = class.front.zip(baselines.of(id)) else {
                continue;
            };
            let is_known = baselines.is_established(id) && class.is_work();
            let latency_s = front
                .latency_s
                .max(f64::from(is_known) * class.inside.typical_s());
            // A queue delays the known work too. Long polls do not.
            let stands_alone =
                !baselines.is_established(id) && latency_s > LONG_S.max(SURE * known_s);
            // An answer speaks for as long as it took.
            if !stands_alone
                && latency_s > slow_s(baseline, patience_s)
                && traffic.now_s - front.arrived_s < SLOW * latency_s
            {
                self.slow.push(id);
                if newest.is_none_or(|it| it.0.arrived_s < front.arrived_s) {
                    newest = Some((front, baseline.typical_s()));
                }
            }
        }
        self.delayed.clone_from(&self.slow);
        let (front, typical_s) = newest?;
        self.seen_s = (front.latency_s - typical_s).max(0.0);
        Some(front)
    }

    fn find_passing(&mut self, traffic: &Traffic) {
        let tallies: Vec<_> = traffic.since(traffic.now_s - self.seen_s).collect();
        for (&id, class) in &traffic.classes {
            let is_prompt =
                (class.front).is_some_and(|it| SLOW * (traffic.now_s - it.arrived_s) < self.seen_s);
            if is_prompt && !self.delayed.contains(&id) {
                let own = tallies.iter().filter(|it| it.class == id);
                let (admitted, answered) = own.fold((0.0, 0.0), |sum, it| {
                    (sum.0 + it.admitted, sum.1 + it.answered)
                });
                if answered >= (admitted / ALIKE).max(HANDFUL) {
                    self.passing.push(id);
                }
            }
        }
    }

    fn count(&mut self, entries: &[Entry]) {
        for entry in entries {
            self.length += entry.count;
            self.unread += f64::from(entry.is_unread);
            self.overtaken += f64::from(entry.is_overtaken);
        }
        let oldest_s = entries.iter().map(|it| it.age_s).reduce(f64::max);
        self.span_s = oldest_s.unwrap_or(self.seen_s).max(TINY);
        // An answer that took longer than the backlog has stood did not wait in it.
        self.seen_s = self.seen_s.min(self.span_s);
    }

    /// A class with no baseline may be long polls, so it is no demand until something is slow.
    fn look_back(&mut self, traffic: &Traffic, baselines: &Baselines) {
        for (&id, class) in &traffic.classes {
            if self.holds(id, traffic) {
                self.usual += traffic.usual(class.served);
                self.offered += traffic.usual(class.offered);
                if let Some(baseline) = baselines.of(id) {
                    self.usual_workers += traffic.usual(class.served) * baseline.mean_s();
                    self.cost.merge(baseline, class.offered.mean().max(TINY));
                }
            }
        }
        let is_demand =
            |id| !traffic.has_polls(id) && (baselines.own(id).is_some() || !self.slow.is_empty());
        let sums = |span_s: f64| {
            let [mut admitted, mut demand, mut answered, mut prompt] = [0.0; 4];
            for tally in traffic
                .since(traffic.now_s - span_s)
                .filter(|it| self.holds(it.class, traffic))
            {
                admitted += tally.admitted;
                demand += f64::from(is_demand(tally.class)) * tally.admitted;
                answered += tally.answered;
                prompt += f64::from(self.delayed.contains(&tally.class)) * tally.prompt;
            }
            let are_prompt = prompt > (NEGLIGIBLE * admitted).max(1.0);
            (
                admitted,
                answered,
                self.is_leap(demand, self.offered * span_s),
                are_prompt,
            )
        };
        let (whole, later_half) = (sums(self.span_s), sums(HALF * self.span_s));
        (self.admitted, self.answered, self.has_leapt, _) = whole;
        let (admitted, answered, is_flood, lets_some_through) = later_half;
        self.lately = Lately {
            is_flood,
            lets_some_through,
            keeps_up: ALIKE * answered >= admitted,
        };
    }
}

/// Those that may be long polls are left out once they are overtaken. Requests of a slow class that
/// takes no slots are known only by their count.
fn entries(
    seen: &Observation,
    traffic: &Traffic,
    slow: &[u32],
    front: Option<Front>,
    (sees_reads, has_witness): (bool, bool),
) -> Vec<Entry> {
    let mut entries = Vec::new();
    for request in &seen.pending {
        let own = traffic.classes.get(&request.class).and_then(|it| it.front);
        let is_unread = request.is_unread && sees_reads;
        let is_overtaken = !is_unread
            && own
                .iter()
                .chain(&front)
                .any(|it| seen.now_s - request.age_s < it.arrived_s);
        if !(is_overtaken && (own.is_none() && has_witness || traffic.has_polls(request.class))) {
            entries.push(Entry {
                class: request.class,
                age_s: request.age_s,
                count: 1.0,
                is_unread,
                is_overtaken,
            });
        }
    }
    for (&class, known) in traffic
        .classes
        .iter()
        .filter(|it| !it.1.is_work() && slow.contains(it.0))
    {
        let tallies = traffic.since(known.front.map_or(seen.now_s, |it| it.arrived_s));
        entries.extend(tallies.filter(|it| it.class == class).map(|it| Entry {
            class,
            age_s: seen.now_s - it.end_s,
            count: it.admitted,
            is_unread: false,
            is_overtaken: false,
        }));
    }
    entries
}
