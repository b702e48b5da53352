//! The third step: from an estimate to a limit.
//!
//! ```text
//!            harm                 the backlog is gone              demand has dropped,
//!   Open ───────────► Draining ───────────────────────► Holding ◄──────────────────────► Widening
//!    ▲                   │                                 │        or seems endless         │
//!    └───────────────────┴─────────────────────────────────┴────────────────────────────────┘
//!       it was a pause       demand fits, or nobody got quicker            nothing is refused
//! ```
//!
//! In `Draining` and `Holding` the limit is the knee and a queue. The queue grows while workers idle,
//! and shrinks while they do not.

mod release;
mod widening;

use serde::{Deserialize, Serialize};

use self::{
    release::Release,
    widening::{Step, Suspicion, Widening},
};
use crate::{
    Harm, Reason, Settings,
    estimate::{Estimate, HARMLESS_WAIT, LONGEST_WAIT, MIN_LIMIT, Phase},
    observe::{Observation, Traffic},
    stats::{ALIKE, BRIEF_S, HALF, SLOW, TINY, USUAL_S},
};

/// The share of the workers' time that may go idle for want of a longer queue.
const IDLE_SHARE: f64 = 0.02;
/// The queue grows by this much for each request that idle workers could have served.
const QUEUE_GAIN: f64 = 0.25;
/// An overload is called unrelieved after this long, by which a first backlog has mostly drained.
const UNRELIEVED_S: f64 = 4.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum State {
    #[default]
    Open,
    Draining {
        harm: Harm,
        backlog: u32,
        since_s: f64,
        may_be_pause: bool,
    },
    Holding,
    Widening(Widening),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Limit {
    state: State,
    /// Places in the queue that idle workers have called for. Below zero, a hiccup is forgiven.
    extra: f64,
    release: Release,
    suspicion: Suspicion,

    /// The most in flight since they were last within the limit or halved, and for how long.
    overrun: (f64, f64),
    in_flight: f64,
}

impl Limit {
    pub(crate) fn update(
        &mut self,
        seen: &Observation,
        traffic: &Traffic,
        estimate: &Estimate,
        settings: &Settings,
    ) {
        self.in_flight = seen.in_flight;
        let clump = traffic.clump();
        let limit = self.short_limit(estimate, settings);
        let fits =
            !matches!(self.state, State::Open) && self.release.is_due(seen, traffic, estimate);
        let next = match &mut self.state {
            State::Open => estimate.harm.map(|harm| State::Draining {
                harm,
                since_s: seen.now_s,
                may_be_pause: estimate.may_be_pause,
                backlog: seen.in_flight as u32,
            }),
            _ if estimate.was_no_queue => Some(State::Open),
            State::Draining {
                since_s,
                may_be_pause,
                ..
            } => {
                // What was answered slower than it came was no pause.
                *may_be_pause &= estimate.harm.is_none()
                    || estimate.may_be_pause
                    || seen.answered() >= seen.admitted + seen.refused;
                let has_room = !is_far_over(seen, limit);
                let is_answering = seen
                    .work()
                    .any(|it| it.arrived_s > *since_s || *may_be_pause);
                (has_room && is_answering).then_some(if *may_be_pause {
                    State::Open
                } else {
                    State::Holding
                })
            }
            State::Holding if fits => Some(State::Open),
            State::Holding => (self.suspicion.update(seen, traffic, estimate))
                .map(|demand| State::Widening(Widening::new(demand, SLOW * limit, seen.now_s))),
            State::Widening(widening) => {
                match widening.update(seen, estimate, limit..harmless_limit(estimate)) {
                    Step::GoOn => None,
                    Step::AllFit => Some(State::Open),
                    Step::GiveUp => Some(State::Holding),
                }
            }
        };
        if self.phase() == Phase::Holding {
            self.follow_idleness(seen, estimate, limit, clump);
        }
        self.follow_overrun(seen, estimate, limit);
        if let Some(state) = next {
            if matches!(state, State::Draining { .. }) {
                // A clump must find room, or most of it is refused while the server idles.
                self.extra = (clump - MIN_LIMIT).max(0.0);
                (self.release, self.suspicion) = Default::default();
            }
            self.state = state;
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.state {
            State::Open => Phase::Open,
            State::Draining { .. } => Phase::Draining,
            State::Holding => Phase::Holding,
            State::Widening(_) => Phase::Widening,
        }
    }

    pub(crate) fn get(&self, estimate: &Estimate, settings: &Settings) -> Option<u32> {
        let limit = match &self.state {
            State::Open => return None,
            _ if is_stalled(estimate) => MIN_LIMIT,
            State::Draining { .. } | State::Holding => self.short_limit(estimate, settings),
            State::Widening(widening) => widening.limit,
        };
        Some(settings.bound(limit.round()) as u32)
    }

    /// A limit for a server that is silent says nothing of what it can do when it answers again.
    pub(crate) fn unattended(&self, estimate: &Estimate, settings: &Settings) -> Option<u32> {
        let is_known =
            matches!(self.state, State::Holding | State::Widening(_)) && !is_stalled(estimate);
        let limit = self.get(estimate, settings).filter(|_| is_known)?;
        Some(limit.max(settings.bound(harmless_limit(estimate)) as u32))
    }

    pub(crate) fn reason(&self, estimate: &Estimate, demand: f64, limit: u32) -> Reason {
        let (backlog, capacity) = (self.in_flight as u32, estimate.capacity.unwrap_or_default());
        let Estimate {
            wait_s,
            patience_s,
            silence_s,
            ..
        } = *estimate;
        match self.state {
            State::Open if estimate.cost_s.is_none() => Reason::Learning,
            State::Open => Reason::Open { wait_s, patience_s },
            _ if is_stalled(estimate) => Reason::Stalled { silence_s, backlog },
            State::Draining { harm, backlog, .. } => Reason::Draining { harm, backlog },
            State::Holding if estimate.is_probing => Reason::Probing { limit, capacity },
            State::Holding => {
                let workers = (estimate.workers.unwrap_or(1.0).round().max(1.0) as u32).min(limit);
                Reason::Holding {
                    demand,
                    capacity,
                    workers,
                    queue: limit - workers,
                }
            }
            State::Widening(_) => Reason::Widening { limit },
        }
    }

    pub(crate) fn is_unrelieved(&self) -> bool {
        self.overrun.1 > UNRELIEVED_S
    }

    fn short_limit(&self, estimate: &Estimate, settings: &Settings) -> f64 {
        let (workers, knee) = (estimate.workers.unwrap_or_default(), estimate.knee);
        let by_target = (settings.latency_target.zip(estimate.capacity))
            .map(|(target, capacity)| target.as_secs_f64() * capacity - workers);
        let asked = by_target
            .into_iter()
            .chain(settings.queue_allowance.map(f64::from));
        // Some queue must be seen, to know that the server has no more to give.
        let to_be_seen = ((ALIKE - 1.0) * workers).max(1.0);
        // Nobody gains by being deferred for longer than the queue would take.
        let wait_s =
            (HALF * settings.deferral.as_secs_f64()).min(LONGEST_WAIT * estimate.patience_s);
        let least = to_be_seen.max(wait_s * estimate.capacity.unwrap_or_default());
        let limit = match asked.reduce(f64::min) {
            Some(queue) => knee.max(workers + queue.max(1.0)),
            None => knee + least + self.extra.max(0.0),
        };
        limit.max(MIN_LIMIT)
    }

    fn follow_idleness(&mut self, seen: &Observation, estimate: &Estimate, limit: f64, clump: f64) {
        let (capacity, workers) = (
            estimate.capacity.unwrap_or_default(),
            estimate.workers.unwrap_or_default(),
        );
        let gain = (QUEUE_GAIN * capacity).min(limit / seen.elapsed_s.max(TINY));
        let longest = (LONGEST_WAIT * estimate.patience_s * capacity).max(workers + MIN_LIMIT);
        let room = (longest - (estimate.knee - workers)).max(clump - 1.0);
        self.extra += gain * (estimate.idle_s - IDLE_SHARE * seen.elapsed_s);
        self.extra = self.extra.clamp(-1.0, room);
    }

    /// A backlog that halves is on its way to relief.
    fn follow_overrun(&mut self, seen: &Observation, estimate: &Estimate, limit: f64) {
        let (most, seconds) = self.overrun;
        let is_overrun = is_far_over(seen, limit) && seen.in_flight > HALF * most;
        self.overrun = match self.state {
            State::Draining { .. } | State::Holding if is_overrun || is_stalled(estimate) => {
                (most.max(seen.in_flight), seconds + seen.elapsed_s)
            }
            _ => (0.0, 0.0),
        };
    }
}

fn is_far_over(seen: &Observation, limit: f64) -> bool {
    seen.in_flight > SLOW * limit + MIN_LIMIT
}

fn harmless_limit(estimate: &Estimate) -> f64 {
    let queue = HARMLESS_WAIT * estimate.patience_s * estimate.capacity.unwrap_or_default();
    estimate.workers.unwrap_or_default() + queue
}

fn is_stalled(estimate: &Estimate) -> bool {
    estimate.silence_s > (USUAL_S * estimate.cost_s.unwrap_or_default()).max(SLOW * BRIEF_S)
}
