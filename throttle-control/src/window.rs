//! What a controller is told.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What happened since the previous window, which should be about a [`TICK`](crate::TICK) ago.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// The end of the window, on any monotonic clock.
    pub now: Duration,
    /// Requests that hold a slot now. It may exceed the limit.
    pub in_flight: u32,
    /// Requests and connections that this limit turned away. Refusals for other reasons, such as a
    /// quota, are no demand on the server and do not count.
    pub refused: u64,
    /// Where those were picked for their size: how many more requests like the admitted ones they amount to.
    pub refused_surplus: u64,
    /// The counts of each class. Idle classes may be left out.
    pub classes: Vec<ClassCounts>,
    /// The requests that ended, or a uniform subset of them, in the order in which they did.
    pub samples: Vec<Sample>,
    /// The requests in flight that wait for nothing but the server.
    pub pending: Vec<Pending>,
    /// What the server computed, if that is known.
    pub cpu: Option<Cpu>,
    /// The longest `Retry-After` that the server sent. Only an outbound controller heeds it.
    pub retry_after: Option<Duration>,
}

impl Window {
    /// One in which nothing happened.
    pub fn new(now: Duration) -> Self {
        Self {
            now,
            ..Self::default()
        }
    }

    /// Requests let in.
    pub fn admitted(&self) -> u64 {
        (self.classes.iter()).fold(0, |sum, it| sum.saturating_add(it.admitted))
    }

    /// Without the second samples of requests whose clients had left.
    pub(crate) fn timely(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(|it| !it.is_late)
    }

    /// How many requests each sample stands for. Counts and samples are not read at one instant, so
    /// only a large lack is sampling.
    pub(crate) fn sample_weight(&self) -> f64 {
        let completed: f64 = self.classes.iter().map(|it| it.completed as f64).sum();
        let sampled = self.timely().count() as f64;
        if completed - sampled > (sampled / 2.0).max(crate::stats::RECENT_SAMPLES) {
            completed / sampled.max(1.0)
        } else {
            1.0
        }
    }

    /// How many requests ended in this way.
    pub(crate) fn ended(&self, outcome: Outcome) -> f64 {
        self.timely().filter(|it| it.outcome == outcome).count() as f64 * self.sample_weight()
    }

    /// How many requests got a reply of any kind.
    pub(crate) fn replies(&self) -> f64 {
        self.ended(Outcome::Answered) + self.ended(Outcome::Failed)
    }
}

/// One class's counts in a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassCounts {
    /// As in [`Sample::class`].
    pub class: u32,
    /// Requests let in.
    pub admitted: u64,
    /// Requests that the limit turned away.
    pub refused: u64,
    /// Requests that ended, whatever their outcome.
    pub completed: u64,
}

impl ClassCounts {
    /// The counts are in the order of the fields.
    pub fn new(class: u32, [admitted, refused, completed]: [u64; 3]) -> Self {
        Self {
            class,
            admitted,
            refused,
            completed,
        }
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// Its kind of work, such as a route. Each class has a baseline of its own.
    pub class: u32,
    /// From the request's last byte to its end.
    pub latency: Duration,
    /// The part of that before the server read it, if that was measured.
    pub unread: Option<Duration>,
    /// How long before the end of the window it ended.
    pub ago: Duration,
    /// Requests in flight when it was admitted, itself included.
    pub in_flight: u32,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether it had already given up its slot, after its lease.
    pub outlived_lease: bool,
    /// The server answered after the client had left. The request was reported as abandoned then,
    /// and does not count as completed again.
    pub is_late: bool,
}

impl Sample {
    /// A request that was answered at the end of the window.
    pub fn new(class: u32, latency: Duration, in_flight: u32) -> Self {
        Self {
            class,
            latency,
            in_flight,
            ..Self::default()
        }
    }
}

/// One request that the server has not answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// As in [`Sample::class`].
    pub class: u32,
    /// Since its last byte, or since its client left.
    pub age: Duration,
    /// It is known that the server has not read it.
    pub is_unread: bool,
}

impl Pending {
    /// One that the server may have read.
    pub fn new(class: u32, age: Duration) -> Self {
        Self {
            class,
            age,
            is_unread: false,
        }
    }
}

/// The processor time of the server's cgroup, in one window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cpu {
    /// Summed over the cores.
    pub used: Duration,
    /// For how long it had work and no core, as under a quota or beside a busy neighbour.
    pub starved: Duration,
    /// How many cores it may run on.
    pub cores: f64,
    /// The processor time that it may use in a second, if that is limited.
    pub quota: Option<f64>,
}

impl Cpu {
    /// For a server that never lacked a core.
    pub fn new(used: Duration, cores: f64) -> Self {
        Self {
            used,
            starved: Duration::ZERO,
            cores,
            quota: None,
        }
    }
}
