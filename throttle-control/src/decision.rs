//! What a controller answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Reason;

/// What to enforce until the next window, and the figures behind it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Admit a request while fewer than this are in flight. `None` admits all. Only an outbound
    /// controller gives zero.
    pub limit: Option<u32>,
    /// Why. It prints as a sentence.
    pub reason: Reason,
    /// The limit to fall back on if no further decision comes: the highest that still prevents harm.
    pub unattended_limit: Option<u32>,
    /// A request of no known class that is unanswered for this long gives up its slot.
    pub lease: Duration,
    /// The same for a request that is still arriving.
    pub short_lease: Duration,
    /// The same for one whose client has left, from when it did.
    pub abandoned_lease: Duration,
    /// The budget that all [`Treatment::Cheap`] classes share.
    pub spared_per_second: f64,
    /// Whether the limit turned requests away within the last second, and still stands.
    pub shedding: bool,
    /// The server has been overloaded for some seconds, and no limit relieves it.
    pub is_unrelieved: bool,
    /// What is left of a pause that the server asked for with `Retry-After`.
    pub pause: Option<Duration>,
    /// Mean latency with no queue, once it is known.
    pub baseline: Option<Duration>,
    /// Recent mean latency.
    pub latency: Option<Duration>,
    /// What that latency is made of.
    pub times: Times,
    /// Where the queue is seen.
    pub signal: Signal,
    /// How many requests the server can work on at once.
    pub workers: Option<u32>,
    /// Requests a second that can be served.
    pub capacity_per_second: Option<f64>,
    /// Of `workers` and `capacity_per_second`.
    pub confidence: Confidence,
    /// Requests a second on offer, admitted or not.
    pub demand_per_second: f64,
    /// Demand over capacity: above 1 is overload. Zero while the capacity is unknown.
    pub load: f64,
    /// The requests at work, over the most that the server has lately had with no queue.
    pub(crate) share_of_peak: Option<f64>,
}

impl Decision {
    /// The share of the capacity that is in use, from 0 to 1. Until the capacity is known it errs on the high
    /// side, so that whoever scales by it keeps enough servers.
    pub fn utilisation(&self) -> Option<f64> {
        let share = match (self.confidence, self.share_of_peak) {
            (Confidence::Unknown | Confidence::AtMost, Some(share)) => Some(share.max(self.load)),
            _ => self.capacity_per_second.map(|_| self.load),
        };
        share.map(|it| it.min(1.0))
    }
}

/// What to enforce for one class, and the figures behind it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ClassDecision {
    /// How the limit applies.
    pub treatment: Treatment,
    /// Replaces [`Decision::lease`].
    pub lease: Option<Duration>,
    /// The work in one of its requests, where the average request is 1.
    pub work: f64,
    /// Requests a second on offer.
    pub per_second: f64,
    /// Mean latency with no queue.
    pub baseline: Option<Duration>,
    /// Recent mean latency.
    pub latency: Option<Duration>,
    /// What that latency is made of.
    pub times: Times,
}

/// Recent means for one request. Each is `None` where it cannot be measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Times {
    /// Until the server read it.
    pub queue: Option<Duration>,
    /// From then until its end.
    pub work: Option<Duration>,
    /// Processor time.
    pub cpu: Option<Duration>,
}

/// How the limit applies to a class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Treatment {
    /// Its requests take a slot, and are refused when there is none.
    #[default]
    Queues,
    /// They are not in the server's queue, as long polls are not. They take no slot and are never
    /// refused.
    Waits,
    /// They are few and cost little, as health checks do. They are admitted over the limit, up to
    /// [`Decision::spared_per_second`].
    Cheap,
}

/// What tells the controller of the server's queue and its workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Latency, and the order of the answers.
    #[default]
    Inferred,
    /// The time until the server reads each request.
    Socket,
    /// The processor time that it uses.
    Cpu,
}

/// How far [`Decision::capacity_per_second`] can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Confidence {
    /// There is no figure.
    #[default]
    Unknown,
    /// What the processor would allow. The work mostly sleeps, so something else may run out first.
    AtMost,
    /// An estimate that may be off by a worker or more.
    Low,
    /// An estimate that further traffic has borne out.
    High,
    /// It was seen under overload, or follows from a configured limit.
    Measured,
}
