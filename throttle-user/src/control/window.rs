//! What a controller is told, and what it answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// The server replied.
    #[default]
    Answered,
    /// The server replied with 429 or a 5xx status.
    Failed,
    /// The connection closed with no reply, so the latency is a lower bound.
    Abandoned,
}

/// One request that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// From the request's last byte to its end.
    pub latency: Duration,
    /// Requests in flight when it was admitted, itself included.
    pub in_flight: u32,
    /// Its kind of work, such as a service or route. Each class has a baseline of its own.
    pub class: u32,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether it had already given up its slot, after [`Decision::lease`].
    pub outlived_lease: bool,
}

/// What happened since the previous window, which should be about 50 ms ago.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window<'a> {
    /// The end of the window, on any monotonic clock.
    pub now: Duration,
    /// Requests let in.
    pub admitted: u64,
    /// Requests that this limit turned away. Refusals for other reasons, such as a quota, are no
    /// demand on the server and do not count.
    pub refused: u64,
    /// Requests that ended, whatever their outcome.
    pub completed: u64,
    /// Requests that hold a slot now. It may exceed the limit.
    pub in_flight: u32,
    /// The requests that ended, or a uniform subset of them.
    pub samples: &'a [Sample],
    /// How many of the requests in flight are complete, and wait for nothing but the server.
    pub waiting: u32,
    /// The longest `Retry-After` that the server sent. Only an outbound controller heeds it.
    pub retry_after: Option<Duration>,
}

/// What to enforce until the next window, and the figures behind it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// Admit a request while fewer than this are in flight. `None` admits all. Only an outbound
    /// controller gives zero.
    pub limit: Option<u32>,
    /// A request that is unanswered for this long, such as a long poll, gives up its slot.
    pub lease: Duration,
    /// The same for a request that is still arriving, or whose client has gone.
    pub short_lease: Duration,
    /// Whether the limit turned requests away within the last second, and still stands.
    pub shedding: bool,
    /// What is left of a pause that the server asked for with `Retry-After`.
    pub pause: Option<Duration>,
    /// Mean latency with no queue, once it is known.
    pub baseline: Option<Duration>,
    /// Recent mean latency.
    pub latency: Option<Duration>,
    /// Requests a second that can be served. `auto` knows it after an overload, or estimates it
    /// from [`Detail`](super::Detail): see [`Insight::confidence`](super::Insight::confidence).
    pub capacity_per_second: Option<f64>,
    /// Requests a second on offer, admitted or not.
    pub demand_per_second: f64,
    /// Demand over capacity: above 1 is overload. Zero while the capacity is unknown.
    pub load: f64,
}

impl Window<'_> {
    /// How many requests ended in this way, judging by the samples.
    pub(super) fn ended(&self, outcome: Outcome) -> f64 {
        let sampled = self.samples.iter().filter(|it| it.outcome == outcome);
        let scale = self.completed as f64 / self.samples.len().max(1) as f64;
        sampled.count() as f64 * scale.max(1.0)
    }

    /// How many requests got a reply of any kind.
    pub(super) fn replies(&self) -> f64 {
        (self.completed as f64 - self.ended(Outcome::Abandoned)).max(0.0)
    }
}
