//! What a request costs in processor time, and whether the processor is what requests wait for.

use std::collections::BTreeMap;

use crate::{
    observe::{Observation, Traffic},
    stats::{
        ALIKE, Average, BRIEF_S, HALF, MANY, NEARLY, NEGLIGIBLE, RECENT_SAMPLES, SLOW, TINY,
        USUAL_S,
    },
};

/// Interrupts take this share of a full one, and are charged to nobody.
const UNCOUNTED: f64 = 0.015;

#[derive(Clone, Debug, Default)]
pub(super) struct Processor {
    /// Zero while nothing is known.
    cores: f64,
    quota: Option<f64>,
    /// Cores in use, and the share of the time in which the server had none.
    used: Average,
    starved: Average,
    /// Cores in use while no request was in flight. The cgroup may hold more than the server.
    background: Average,
    /// For each answer: processor time, and the rest of its time inside the server.
    cost: Average,
    asleep: Average,
    /// For each class: the part of its time inside the server that it computes.
    shares: BTreeMap<u32, Average>,
    /// Makes those add up to the cost.
    scale: f64,
    /// In an overload that the processor explains, the cores that the server can use.
    ceiling: Option<f64>,
    /// The idle share while plenty of requests were in flight.
    unexplained: Average,
    /// Of the latest window.
    idle_s: f64,
}

impl Processor {
    pub(super) fn update(&mut self, seen: &Observation, traffic: &Traffic) {
        let Some(cpu) = seen.cpu.filter(|it| it.cores > 0.0 && it.cores.is_finite()) else {
            *self = Self::default();
            return;
        };
        let (elapsed_s, used_s) = (seen.elapsed_s, cpu.used.as_secs_f64());
        (self.cores, self.quota) = (cpu.cores, cpu.quota);
        self.used.add(used_s, elapsed_s, HALF * BRIEF_S);
        (self.starved).add(cpu.starved.as_secs_f64(), elapsed_s, HALF * BRIEF_S);
        if seen.in_flight + seen.admitted == 0.0 && seen.answers.is_empty() {
            self.background.add(used_s, elapsed_s, USUAL_S);
        }
        let own_s = used_s - self.background.mean() * elapsed_s;
        let answered = seen.answered();
        self.cost.add(own_s, answered, MANY);
        if self.busy(self.cores) < HALF {
            let inside_s = seen.work().map(|it| it.work_s() * seen.weight).sum::<f64>();
            self.asleep.add(inside_s - own_s, answered, MANY);
        }
        self.share_out(own_s.max(0.0), seen);
        let all = traffic.work().filter_map(|(id, it)| {
            Some((
                self.shares.get(&id)?.get()? * it.inside.mean_s(),
                it.served.mean(),
            ))
        });
        let (shared_s, rate) = all.fold((0.0, 0.0), |sum, it| (sum.0 + it.0 * it.1, sum.1 + it.1));
        self.scale = self.cost.mean() * rate / shared_s.max(TINY);

        if let Some(ceiling) = self.ceiling {
            self.idle_s = elapsed_s * (1.0 - UNCOUNTED) - used_s / self.available(ceiling);
            if seen.pending.len() as f64 > SLOW * (self.workers().unwrap_or(0.0) + 1.0) {
                self.unexplained.add(self.idle_s, elapsed_s, USUAL_S);
            }
            // Something else has become the bottleneck, or the server has more cores.
            let is_idle =
                self.unexplained.weight > 1.0 && self.unexplained.mean() > SLOW * NEGLIGIBLE;
            self.ceiling =
                Some(ceiling).filter(|it| !is_idle && self.used.mean() < ALIKE * it + HALF);
        }
    }

    /// Whether the requests take all that there is.
    pub(super) fn is_full(&self) -> bool {
        self.fills(self.cores)
    }

    /// Called while a backlog stands. One thread, or an interpreter's lock, fills just one core.
    pub(super) fn find_ceiling(&mut self) {
        if self.is_full() {
            self.ceiling = Some(self.cores);
        } else if self.fills(1.0) && self.used.mean() < ALIKE {
            self.ceiling.get_or_insert(1.0);
        }
        self.unexplained = Average::default();
    }

    pub(super) fn forget_ceiling(&mut self) {
        self.ceiling = None;
    }

    /// In an overload that it explains: the requests that keep it busy, with those that sleep meanwhile.
    pub(super) fn workers(&self) -> Option<f64> {
        let ceiling = self.ceiling?.min(self.quota.unwrap_or(f64::MAX));
        let asleep = self.asleep.mean().max(0.0) * ceiling / self.cost_s().unwrap_or(f64::MAX);
        Some((ceiling - self.background.mean()).max(1.0) + asleep)
    }

    pub(super) fn idle_s(&self) -> f64 {
        self.idle_s
    }

    pub(super) fn cost_s(&self) -> Option<f64> {
        (self.cost.weight >= 1.0).then(|| self.cost.mean().max(TINY))
    }

    /// Requests a second that it would allow, and whether they mostly compute.
    pub(super) fn capacity(&self) -> Option<(f64, bool)> {
        let cost_s = self
            .cost_s()
            .filter(|_| self.cost.weight > HALF * RECENT_SAMPLES)?;
        let cores = self.available(self.ceiling.unwrap_or(self.cores)) - self.background.mean();
        (cores > 0.0).then(|| (cores / cost_s, self.asleep.mean() < cost_s))
    }

    /// The part of its time inside the server that a request of this class computes.
    pub(super) fn share(&self, class: u32) -> Option<f64> {
        Some(self.shares.get(&class)?.get()? * self.scale)
    }

    /// What it gets of so many cores. A quota shows as starvation too, and must not count twice.
    fn available(&self, cores: f64) -> f64 {
        let unstarved = (cores * (1.0 - self.starved.mean())).max(self.used.mean().min(cores));
        unstarved.min(self.quota.unwrap_or(f64::MAX)).max(TINY)
    }

    fn busy(&self, cores: f64) -> f64 {
        self.used.mean() / self.available(cores)
    }

    fn fills(&self, cores: f64) -> bool {
        self.busy(cores) > NEARLY && self.background.mean() < HALF * self.used.mean()
    }

    /// Each window's time goes to the classes that were inside the server, by what they are known to
    /// compute. As the mix changes from window to window, that finds each one's own share.
    fn share_out(&mut self, used_s: f64, seen: &Observation) {
        let mut present = BTreeMap::<u32, f64>::new();
        for answer in &seen.answers {
            let in_window_s = answer.arrived_s + answer.latency_s - (seen.now_s - seen.elapsed_s);
            *present.entry(answer.class).or_default() +=
                seen.weight * in_window_s.min(answer.work_s()).max(0.0);
        }
        for request in seen.pending.iter().filter(|it| !it.is_unread) {
            *present.entry(request.class).or_default() += request.age_s.min(seen.elapsed_s);
        }
        let claim = |(&class, seconds): (&u32, &f64)| {
            seconds
                * self
                    .shares
                    .get(&class)
                    .map_or(1.0, |it| it.mean())
                    .max(UNCOUNTED)
        };
        let claims: Vec<_> = present.iter().map(claim).collect();
        let whole = claims.iter().sum::<f64>().max(TINY);
        for ((class, seconds), claim) in present.into_iter().zip(claims) {
            let memory_s = RECENT_SAMPLES * seconds.max(HALF * seen.elapsed_s);
            (self.shares.entry(class).or_default()).add(used_s * claim / whole, seconds, memory_s);
        }
    }
}
