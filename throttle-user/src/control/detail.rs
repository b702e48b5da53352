//! What a caller that sees more can tell a controller, and what more it is told.

use std::time::Duration;

use super::Sample;

/// Goes with a [`Window`](super::Window), and takes the place of its `samples`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail<'a> {
    /// The requests that ended, or a uniform subset of them, in the order in which they did.
    pub endings: &'a [Ending],
    /// The window's counts by class. Idle classes may be left out.
    pub classes: &'a [ClassCounts],
}

/// A sample, and its place in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// The request.
    pub sample: Sample,
    /// How long before the end of the window it ended.
    pub ago: Duration,
    /// The server answered after the client had left. The request was reported as abandoned then,
    /// and does not count as completed again.
    pub is_late: bool,
}

/// One class's part of a window's counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassCounts {
    /// As in [`Sample::class`].
    pub class: u32,
    /// Requests let in.
    pub admitted: u64,
    /// Requests that the limit turned away.
    pub refused: u64,
    /// Requests that ended.
    pub completed: u64,
}

/// How the limit applies to a class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Treatment {
    /// Its requests take a slot, and are refused when there is none.
    #[default]
    Queues,
    /// They are not in the server's queue, as long polls are not. They take no slot and are never
    /// refused.
    Waits,
    /// They are few and cost little, as health checks do. They are admitted over the limit, up to
    /// [`Insight::spared_per_second`].
    Cheap,
}

/// What to enforce for one class, and the figures behind it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClassDecision {
    /// How the limit applies.
    pub treatment: Treatment,
    /// Replaces [`Decision::lease`](super::Decision::lease).
    pub lease: Option<Duration>,
    /// The work in one of its requests, where the average request is 1.
    pub work: f64,
    /// Requests a second on offer.
    pub per_second: f64,
    /// Mean latency with no queue.
    pub baseline: Option<Duration>,
    /// Recent mean latency.
    pub latency: Option<Duration>,
}

/// How far [`Decision::capacity_per_second`](super::Decision::capacity_per_second) can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// There is no figure.
    #[default]
    Unknown,
    /// An estimate that may be off by a worker or more.
    Low,
    /// An estimate that fits the order of the answers far better than any other.
    High,
    /// It was seen under overload, or follows from a configured limit.
    Measured,
}

/// The part of a decision that only [`Detail`] makes possible.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Insight {
    /// How many requests the server can work on at once.
    pub workers: Option<u32>,
    /// The share of the capacity that is in use, from 0 to 1.
    pub utilisation: Option<f64>,
    /// Of the capacity.
    pub confidence: Confidence,
    /// The budget that all [`Treatment::Cheap`] classes share.
    pub spared_per_second: f64,
    /// How long a request whose client has left keeps its slot, unless the server answers it first.
    pub abandoned_lease: Duration,
    /// The server has been overloaded for some seconds, and no limit relieves it.
    pub is_unrelieved: bool,
}
