//! The second step: what is known of the server. Nothing else writes it.
//!
//! | question | measured | inferred |
//! |---|---|---|
//! | is it a queue, and not slower work? | requests lie unread, or the [`cpu`] is full | latency's [`trend`], or demand has leapt; then the [`relief`] that a limit gives |
//! | how many workers, before an overload? | [`socket`], [`cpu`] | the [`bend`] in latency |
//! | and in one? | the same | the [`knee`] in throughput |
//!
//! The wait is the same sum either way: the [`backlog`] over the throughput.

mod backlog;
mod baselines;
mod bend;
mod cpu;
mod drain;
mod epoch;
mod harm;
mod knee;
mod relief;
mod socket;
mod trend;

use serde::{Deserialize, Serialize};

pub(crate) use self::baselines::Baselines;
use self::{
    backlog::Backlog,
    bend::Bend,
    cpu::Processor,
    drain::Drain,
    epoch::QUICK_PER_SECOND,
    harm::{Measured, Watch},
    knee::Knee,
    relief::Relief,
    socket::Socket,
    trend::Verdict,
};
use crate::{
    Confidence, Harm, Settings, Signal,
    observe::{FINDING_S, Observation, Traffic},
    stats::{ALIKE, Average, Moments, RECENT_SAMPLES, SLOW},
};

/// One request at work and one ready to follow it.
pub(crate) const MIN_LIMIT: f64 = 2.0;

/// Under a limit, no queue is made longer than this part of the patience.
pub(crate) const LONGEST_WAIT: f64 = 0.3;

/// A queue with a wait of this part of it is not yet harm.
pub(crate) const HARMLESS_WAIT: f64 = 0.75;

/// Work that may have become slower is allowed this part of it, since it may be no wait at all.
const UNKNOWN_WORK: f64 = 0.45;

/// A server with no queue is taken to have been able to do this many times what it did.
const HEADROOM: f64 = 2.5;

/// What the limit did in the window that is being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// The backlog from before the limit is still there.
    Draining,
    /// It is what the estimate gave.
    Holding,
    /// A trial of its own sets the number in flight.
    Widening,
}

/// All that the limit goes by.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Estimate {
    /// What the next request would wait with no limit, and what clients accept.
    pub(crate) wait_s: f64,
    pub(crate) patience_s: f64,
    pub(crate) harm: Option<Harm>,
    /// For how long requests have been waiting with no answer to any.
    pub(crate) silence_s: f64,
    /// Demand is as it was, and the server has only stopped answering.
    pub(crate) may_be_pause: bool,
    /// The limit has made nobody quicker, so the backlog was only slower work.
    #[serde(skip)]
    pub(crate) was_no_queue: bool,
    /// The mean baseline of the requests on offer.
    pub(crate) cost_s: Option<f64>,
    /// How many requests it works on at once, and how many in flight it takes to keep it at that.
    pub(crate) workers: Option<f64>,
    pub(crate) knee: f64,
    pub(crate) is_probing: bool,
    /// For how long each worker had nothing to do, in this window.
    pub(crate) idle_s: f64,
    /// Requests a second.
    pub(crate) capacity: Option<f64>,
    pub(crate) confidence: Confidence,
    pub(crate) signal: Signal,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Estimator {
    pub(crate) baselines: Baselines,
    pub(crate) estimate: Estimate,
    knee: Knee,
    /// The workers that the last overload showed, or more if more have been busy since.
    overloaded: Option<f64>,
    #[serde(skip)]
    watch: Watch,
    #[serde(skip)]
    socket: Socket,
    #[serde(skip)]
    cpu: Processor,
    #[serde(skip)]
    bend: Bend,
    /// Busy workers of late.
    #[serde(skip)]
    busy: Average,
    /// The most in flight of late, while no queue showed.
    #[serde(skip)]
    peak: f64,
    #[serde(skip)]
    drain: Drain,
    /// While the cause of the backlog is in doubt.
    #[serde(skip)]
    relief: Option<Relief>,
}

impl Estimator {
    pub(crate) fn update(
        &mut self,
        seen: &Observation,
        traffic: &mut Traffic,
        phase: Phase,
        settings: &Settings,
    ) {
        let was_no_queue = phase != Phase::Open && self.follow_relief(seen, traffic);
        let phase = if was_no_queue { Phase::Open } else { phase };
        let cost_s = self.estimate.cost_s;
        self.socket.update(seen, cost_s.unwrap_or_default());
        self.cpu.update(seen, traffic);
        let patience_s = self.watch.patience_s(settings, cost_s, seen.now_s);
        let sees_reads = self.socket.sees_reads() != Some(false);
        let backlog = Backlog::find(seen, (traffic, &self.baselines), patience_s, sees_reads);
        let is_silent = seen.work().next().is_none() && !seen.pending.is_empty();
        self.estimate = Estimate {
            wait_s: 0.0,
            patience_s,
            harm: None,
            was_no_queue,
            silence_s: f64::from(is_silent) * (self.estimate.silence_s + seen.elapsed_s),
            ..self.estimate
        };
        match &backlog {
            Some(backlog) => self.judge(seen, traffic, backlog, phase),
            None => self.watch.start_over(),
        }
        if phase == Phase::Open && self.estimate.wait_s == 0.0 {
            self.baselines.settle_in(seen, traffic);
        }
        let is_slow = backlog.as_ref().is_some_and(|it| !it.slow.is_empty());
        let is_crowded = self.baselines.is_crowd(seen.pending.len() as f64, is_slow);
        if phase == Phase::Open && !is_crowded {
            self.baselines.learn(seen, traffic);
        } else {
            let is_pure = self.estimate.signal == Signal::Socket && phase != Phase::Open;
            self.baselines.follow(seen, traffic, is_pure);
        }
        self.refresh_cost(traffic);
        let work_s = seen
            .work()
            .map(|it| self.baselines.cost(it.class).0)
            .sum::<f64>();
        let memory = SLOW * RECENT_SAMPLES * self.estimate.cost_s.unwrap_or_default();
        self.busy
            .count(work_s * seen.weight, seen.elapsed_s, memory);

        if phase == Phase::Open && self.estimate.harm.is_none() {
            self.in_calm(seen);
        } else {
            self.in_overload(seen, traffic, phase, backlog.as_ref());
        }
    }

    /// Under a limit that is not `auto`'s, which never drains a backlog for it.
    pub(crate) fn watch_only(&mut self, seen: &Observation, traffic: &Traffic) {
        self.socket
            .update(seen, self.estimate.cost_s.unwrap_or_default());
        self.cpu.update(seen, traffic);
        self.baselines.learn(seen, traffic);
        self.refresh_cost(traffic);
        self.overloaded = None;
        self.in_calm(seen);
    }

    pub(crate) fn share_of_peak(&self) -> f64 {
        self.busy.mean() / self.peak.max(1.0)
    }

    /// The processor time of a request: of the average one, or of a class's that takes `inside_s`.
    pub(crate) fn cpu_s(&self, class: Option<(u32, f64)>) -> Option<f64> {
        match class {
            Some((class, inside_s)) => Some(self.cpu.share(class)? * inside_s),
            None => self.cpu.cost_s(),
        }
    }

    fn judge(
        &mut self,
        seen: &Observation,
        traffic: &mut Traffic,
        backlog: &Backlog,
        phase: Phase,
    ) {
        let measured = Measured {
            full_cpu: (self.cpu.is_full()).then(|| self.cpu.capacity().map_or(0.0, |it| it.0)),
            has_seen_reads: self.socket.sees_reads() == Some(true),
        };
        let known = (&*traffic, &self.baselines);
        let finding = (self.watch).judge(seen, known, backlog, measured, &mut self.estimate);

        // While a backlog drains from shared cores, its last requests are its quickest.
        if finding.is_slower_work && (phase == Phase::Open || backlog.is_unread()) {
            self.baselines.relearn();
            self.watch.start_over();
        }
        if self.estimate.harm.is_some() {
            let queued = if backlog.slow.is_empty() && phase == Phase::Open {
                &backlog.delayed
            } else {
                &backlog.slow
            };
            traffic.note_queue(queued, &backlog.passing);
            if phase == Phase::Open {
                self.drain = Drain::new(backlog, (traffic, &self.baselines), finding.has_leapt);
                self.relief = (!finding.has_leapt).then(|| Relief::new(seen));
            }
        }
    }

    /// Returns whether the limit has shown that nothing queued. What it saw then becomes the baselines.
    fn follow_relief(&mut self, seen: &Observation, traffic: &mut Traffic) -> bool {
        let verdict = self.relief.as_mut().map(|it| it.update(seen, traffic));
        let judged = self.relief.take_if(|_| verdict != Some(Verdict::Unknown));
        let is_inferred = self.estimate.signal == Signal::Inferred;
        let Some(relief) = judged.filter(|_| verdict == Some(Verdict::SlowerWork) && is_inferred)
        else {
            return false;
        };
        (self.baselines, self.overloaded) = (relief.into_baselines(), None);
        // The climb would pass for a bend, and the times before it for work that is quick again.
        self.bend = Bend::default();
        (traffic.classes.values_mut()).for_each(|it| it.inside = Moments::default());
        self.watch.start_over();
        true
    }

    fn in_overload(
        &mut self,
        seen: &Observation,
        traffic: &Traffic,
        phase: Phase,
        backlog: Option<&Backlog>,
    ) {
        let longest_wait_s = LONGEST_WAIT * self.estimate.patience_s;
        if matches!(phase, Phase::Open | Phase::Draining) {
            if phase == Phase::Draining {
                self.drain.add(seen, &self.baselines, backlog);
            }
            self.knee = self
                .drain
                .knee(&self.baselines, self.estimate.patience_s)
                .unwrap_or_else(|| self.knee.clone());
            self.knee.restart(seen.now_s);
            self.cpu.find_ceiling();
        }
        // A longer time inside the server may be a second queue, behind more threads than it can keep busy.
        let (slowdown, cost_s) = (
            self.baselines.slowdown(),
            self.estimate.cost_s.unwrap_or_default(),
        );
        let is_harmless = slowdown < ALIKE * ALIKE
            || (slowdown - 1.0) * cost_s < UNKNOWN_WORK * self.estimate.patience_s
                && self.busy.mean() < QUICK_PER_SECOND * cost_s;
        let counted = self.socket.workers().filter(|_| is_harmless);
        let measured = (self.cpu.workers().map(|it| (it, Signal::Cpu)))
            .or(counted.map(|it| (it, Signal::Socket)));
        // No limit is under two, so no trial shows that there are fewer workers. Quick work gets the benefit of that doubt.
        let fewest = if cost_s < self.estimate.patience_s {
            MIN_LIMIT
        } else {
            0.0
        };
        let workers = measured.map_or(
            self.knee.most.workers.min(self.knee.in_flight.max(fewest)),
            |it| it.0,
        );
        self.estimate.signal = measured.map_or(Signal::Inferred, |it| it.1);
        self.estimate.idle_s = match self.estimate.signal {
            Signal::Cpu => self.cpu.idle_s(),
            Signal::Socket | Signal::Inferred => seen.occupancy.idle_s(workers.round().max(1.0)),
        };
        if measured.is_some() {
            self.knee.adopt(workers, seen.now_s);
        } else if phase == Phase::Holding {
            (self.knee).update(
                seen,
                &mut self.baselines,
                self.estimate.idle_s,
                longest_wait_s,
            );
        } else if phase == Phase::Widening {
            self.knee.restart(seen.now_s);
        }
        self.refresh_cost(traffic);
        let workers = self.knee.most.workers;
        self.overloaded = Some(workers);
        self.estimate.knee = self.knee.in_flight;
        self.estimate.is_probing = measured.is_none() && self.knee.is_probing();
        self.set_workers(Some((workers, Confidence::Measured)));
        if self.estimate.signal == Signal::Cpu
            && let Some((capacity, _)) = self.cpu.capacity()
        {
            self.estimate.capacity = Some(capacity);
        }
    }

    fn in_calm(&mut self, seen: &Observation) {
        self.cpu.forget_ceiling();
        let found = seen
            .work()
            .filter(|it| !it.was_paused && self.estimate.wait_s == 0.0)
            .map(|it| it.found);
        self.peak = found.fold(self.peak * (-seen.elapsed_s / FINDING_S).exp(), f64::max);
        if let Some(cost_s) = self.estimate.cost_s {
            self.bend.update(seen, &self.baselines, cost_s);
        }
        self.overloaded = self.overloaded.map(|it| it.max(self.busy.mean() / ALIKE));
        let sureness = [Confidence::Low, Confidence::High][usize::from(self.socket.is_sure())];
        let counted = self.socket.workers().map(|it| (it, sureness));
        let workers = match (counted.or(self.bend.workers), self.overloaded) {
            (Some((count, _)), Some(known)) if (count / known).ln().abs() < ALIKE.ln() => {
                Some((count, Confidence::Measured))
            }
            (Some((_, Confidence::Low)) | None, Some(known)) => Some((known, Confidence::Measured)),
            (workers, _) => workers,
        };
        self.set_workers(workers);
        self.estimate.signal = counted.map_or(Signal::Inferred, |_| Signal::Socket);
        let Some((capacity, computes)) = self.cpu.capacity() else {
            return;
        };
        // An event loop has one worker, however many cores there are.
        if self.estimate.capacity.is_none_or(|it| {
            capacity < it || computes && counted.is_none() && capacity < ALIKE * ALIKE * it
        }) {
            self.estimate.capacity = Some(capacity);
            if computes || workers.is_some() {
                self.estimate.signal = Signal::Cpu;
                self.estimate.confidence = self.estimate.confidence.max(Confidence::Low);
            } else {
                self.estimate.confidence = Confidence::AtMost;
            }
        }
    }

    fn refresh_cost(&mut self, traffic: &Traffic) {
        self.estimate.cost_s = self.baselines.mix(traffic).as_ref().map(Moments::mean_s);
    }

    fn set_workers(&mut self, workers: Option<(f64, Confidence)>) {
        let known = workers.zip(self.estimate.cost_s);
        self.estimate.workers = known.map(|((workers, _), _)| workers);
        self.estimate.capacity = known.map(|((workers, _), cost_s)| workers / cost_s);
        self.estimate.confidence = known.map_or(Confidence::Unknown, |((_, it), _)| it);
    }
}
