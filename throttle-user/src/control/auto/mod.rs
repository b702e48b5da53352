//! The default algorithm.
//!
//! It limits nothing until there is evidence of a queue: a [staircase](super::staircase), or a
//! [stall]. Then it [holds](hold) a short queue until it can [let go](release). Where the
//! [replay](super::replay) has counted the workers, that count gives the limit. Elsewhere latency
//! steers it, and a [probe] checks the baseline.

mod aim;
mod epoch;
mod hold;
mod plateau;
mod probe;
mod release;
mod stall;
mod trial;

use serde::{Deserialize, Serialize};

use self::{hold::Hold, plateau::Plateau, probe::Probe, release::Release, stall::Stall};
use super::{
    Settings,
    baseline::Baseline,
    replay::Model,
    staircase::{Queue, SLOW},
    traffic::{Flow, Traffic},
};

/// An overload is called unrelieved after this long, by which a first backlog has mostly drained.
const UNRELIEVED_S: f64 = 4.0;

/// One window, and what has been worked out from it.
pub(super) struct Tick<'a> {
    pub(super) flow: &'a Flow,
    pub(super) elapsed_s: f64,
    pub(super) in_flight: f64,
    pub(super) waiting: u32,
    pub(super) is_detailed: bool,
    /// Requests a second on offer, and answered.
    pub(super) demand: f64,
    pub(super) throughput: f64,
    pub(super) model: Option<Model>,
    /// What the model makes of the capacity.
    pub(super) estimate: Option<f64>,
    pub(super) settings: &'a Settings,
}

impl Tick<'_> {
    fn queue(&self, throughput: f64) -> Queue {
        let length = self.in_flight;
        Queue { throughput, length }
    }

    /// The workers and their capacity, if they are counted.
    fn counted(&self) -> Option<(f64, f64)> {
        Some((self.model?.workers() as f64, self.estimate?))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Auto {
    phase: Phase,
    stall: Stall,
    release: Release,
    plateau: Plateau,
    /// The throughput of the latest overload, or a higher one seen since.
    capacity: Option<f64>,
    /// What the replay made of the server during that overload.
    overloaded_model: Option<Model>,
    /// How long far more have been in flight than the limit allows, and the most that were.
    overrun_s: f64,
    overrun: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Phase {
    Watch {},
    Hold(Hold),
    Probe(Probe),
}

impl Default for Phase {
    fn default() -> Self {
        Self::Watch {}
    }
}

impl Auto {
    pub(super) fn limit(&self, settings: &Settings) -> Option<u32> {
        let found = match &self.phase {
            Phase::Watch {} => None,
            Phase::Hold(hold) => Some(hold.limit()),
            Phase::Probe(probe) => Some(probe.limit()),
        };
        let limit = found.into_iter().chain(self.stall.limit()).min()?;
        Some(settings.bound(f64::from(limit)) as u32)
    }

    pub(super) fn capacity(&self) -> Option<f64> {
        self.capacity
    }

    pub(super) fn overloaded_model(&self) -> Option<Model> {
        self.overloaded_model
    }

    pub(super) fn is_unrelieved(&self) -> bool {
        self.overrun_s > UNRELIEVED_S || self.plateau.is_saturated()
    }

    pub(super) fn update(
        &mut self,
        tick: &Tick<'_>,
        traffic: &mut Traffic,
        baseline: &mut Baseline,
    ) {
        self.follow_overrun(tick);
        let capacity = tick.estimate.or(self.capacity);
        let demand = tick.demand.max(traffic.least_demand());
        let load = capacity.map_or(0.0, |capacity| demand / capacity.max(f64::EPSILON));
        // Requests that wait for events are no demand on the workers.
        let workers = capacity
            .zip(traffic.mean_cost_s())
            .map_or(0.0, |(it, cost_s)| it * cost_s);
        let load = if load > 1.0 && traffic.overtaken(tick.in_flight) > workers + 1.0 {
            0.0
        } else {
            load
        };
        let queue = traffic.find_queue(baseline, load, tick.model);
        let was_stalled = self.stall.limit().is_some();
        self.stall.update(tick, traffic, baseline);
        if self.stall.limit().is_some() {
            return;
        }

        let recent = traffic.recent();
        let next = match &mut self.phase {
            Phase::Watch {} if was_stalled => {
                // Whatever buried the server may still be coming, so return by degrees.
                let guess = capacity.unwrap_or(
                    (1.5 * baseline.calm_in_flight()) / traffic.mean_cost_s().unwrap_or(f64::MAX),
                );
                (tick.demand > guess)
                    .then(|| Hold::engage(tick.queue(guess), tick, recent, baseline))
            }
            Phase::Watch {} => self.watch(queue, tick, traffic, baseline),
            Phase::Hold(hold) => hold.update(tick, recent, baseline),
            Phase::Probe(probe) => probe.update(tick, recent, baseline),
        };
        if let Some(next) = next {
            (self.phase, self.plateau) = (next, Plateau::default());
        }

        let throughput = match &self.phase {
            Phase::Watch {} => {
                self.capacity = self.capacity.map(|known| known.max(tick.throughput));
                return;
            }
            Phase::Hold(hold) => hold.throughput(),
            Phase::Probe(probe) => probe.throughput(),
        };
        (self.capacity, self.overloaded_model) = (Some(throughput), tick.model);
        let is_draining = matches!(&self.phase, Phase::Hold(hold) if hold.is_draining());
        let horizon_s = baseline.unloaded(traffic.recent()).all.horizon_s();
        if (self.release).is_due(tick, throughput, horizon_s, is_draining) {
            (self.phase, self.release) = Default::default();
        }
    }

    fn watch(
        &mut self,
        queue: Option<Queue>,
        tick: &Tick<'_>,
        traffic: &Traffic,
        baseline: &mut Baseline,
    ) -> Option<Phase> {
        let recent = traffic.recent();
        let target = tick.settings.latency_target;
        let is_over_target = target.map(|it| recent.all.mean_s() > it.as_secs_f64());
        let slowdown = baseline.slowdown(recent);
        let is_slow = is_over_target.unwrap_or(slowdown > SLOW);
        // `max_limit` ends the staircase early, and a shorter queue refuses no more than it does.
        let is_capped = tick.flow.counts.refused > 0.0 && is_over_target.unwrap_or(slowdown > 2.0);
        let stands = self.plateau.update(tick, traffic, baseline, is_slow);
        let queue = queue.or((stands || is_capped).then(|| tick.queue(tick.throughput)))?;
        (is_over_target != Some(false)).then(|| Hold::engage(queue, tick, recent, baseline))
    }

    /// A backlog that drains is on its way to relief.
    fn follow_overrun(&mut self, tick: &Tick<'_>) {
        let limit = self.limit(tick.settings).map_or(f64::MAX, f64::from);
        let is_overrun = tick.in_flight / 2.0 > limit || self.stall.limit().is_some();
        self.overrun = if is_overrun {
            self.overrun.max(tick.in_flight)
        } else {
            0.0
        };
        self.overrun_s += tick.elapsed_s;
        if !is_overrun || tick.in_flight < self.overrun / 2.0 && self.stall.limit().is_none() {
            (self.overrun_s, self.overrun) = (0.0, 0.0);
        }
    }
}
