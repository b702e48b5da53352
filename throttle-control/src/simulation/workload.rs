//! What is simulated.

use std::ops::Range;

use super::ServiceTime;

/// What a server does with more requests than it has workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Discipline {
    /// They wait their turn.
    #[default]
    Fifo,
    /// All run at once, and all run slower.
    ProcessorSharing,
    /// The same, and switching between them wastes up to half of the processor.
    Thrashing,
    /// All run at once, and each is slower for it, but together they near the speed of all the workers.
    Batching,
    /// Each worker has a queue of its own, and requests are dealt to them at random.
    PerWorkerQueues,
    /// They wait, and are taken in any order, as an event loop takes its sockets.
    AnyOrder,
}

/// A stretch of time with one server and one load.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub seconds: f64,
    /// With none, the server is paused.
    pub workers: u32,
    pub service_time: ServiceTime,
    /// Of Poisson arrivals.
    pub per_second: f64,
    /// Requests that arrive together as the stage begins.
    pub burst: u32,
    /// Clients that join as it begins, and from then on each send one request after another.
    pub looping_clients: u32,
    /// The same for clients whose requests wait [`Workload::long_poll_s`] and need no worker.
    pub long_polls: u32,
}

impl Stage {
    pub fn new(seconds: f64, workers: u32, service_time: ServiceTime, per_second: f64) -> Self {
        Self {
            seconds,
            workers,
            service_time,
            per_second,
            burst: 0,
            looping_clients: 0,
            long_polls: 0,
        }
    }

    /// Requests a second that the server can do.
    pub fn capacity(&self) -> f64 {
        f64::from(self.workers) / self.service_time.mean_s()
    }
}

/// What a request asks of the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// A worker, for the stage's service time.
    Usual,
    /// A worker, for this long. A streamed answer is the same to a controller.
    Takes(ServiceTime),
    /// No worker: it is answered after this long.
    Waits(ServiceTime),
    /// No worker: all such requests are answered together, every [`BROADCAST_S`].
    Poll,
    /// No worker, and it never ends.
    Events,
    /// A WebSocket inside TLS. Each heartbeat looks like a request, and a broadcast like its answer.
    Socket,
}

pub const BROADCAST_S: f64 = 5.0;

/// How the requests of a stream come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// At random, this many at a time.
    Clumps(u32),
    /// This many as it begins, and no more.
    Burst(u32),
    /// From this many clients, each of which asks again when it has an answer, or soon after a refusal.
    Clients(u32),
}

/// Requests apart from those of the stages, whose class is 0.
#[derive(Clone, Debug)]
pub struct Stream {
    pub class: u32,
    /// Each request has one of this many classes, from `class` on.
    pub paths: u32,
    pub arrivals: Arrivals,
    /// How often a request that fails is repeated at once.
    pub retries: u32,
    pub work: Work,
    pub per_second: f64,
    pub seconds: Range<f64>,
    /// In place of [`Workload::timeout_s`].
    pub timeout_s: Option<f64>,
}

impl Stream {
    pub fn new(class: u32, work: Work, per_second: f64, seconds: Range<f64>) -> Self {
        Self {
            class,
            paths: 1,
            arrivals: Arrivals::Clumps(1),
            retries: 0,
            work,
            per_second,
            seconds,
            timeout_s: None,
        }
    }

    #[must_use]
    pub fn arriving(self, arrivals: Arrivals) -> Self {
        Self { arrivals, ..self }
    }

    #[must_use]
    pub fn with_timeout(self, timeout_s: f64) -> Self {
        let timeout_s = Some(timeout_s);
        Self { timeout_s, ..self }
    }
}

/// What the kernel can tell the controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kernel {
    /// Latency alone, as without BTF.
    #[default]
    Times,
    /// Also when each request is read.
    SeesReads,
    /// Also the processor time, of a server whose workers are cores.
    SeesCpu,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub stages: Vec<Stage>,
    pub streams: Vec<Stream>,
    pub kernel: Kernel,
    /// The server reads no more requests than this at once. The rest wait in its sockets.
    pub threads: usize,
    /// Whether it closes a connection when its client does, so that the work goes on unseen.
    pub hides_late_answers: bool,
    /// The mean of a random delay between the end of the work and its answer.
    pub jitter_s: f64,
    pub discipline: Discipline,
    /// When a client gives up. The server finishes the request all the same.
    pub timeout_s: f64,
    /// How often a client tries again after a refusal or a timeout, and how long it waits on average.
    pub retries: u32,
    pub retry_delay_s: f64,
    pub long_poll_s: f64,
    pub seed: u64,
}

impl Workload {
    /// A FIFO server, and clients that wait a second and do not retry.
    pub fn new(stages: impl IntoIterator<Item = Stage>) -> Self {
        Self {
            stages: stages.into_iter().collect(),
            streams: Vec::new(),
            kernel: Kernel::Times,
            threads: usize::MAX,
            hides_late_answers: false,
            jitter_s: 0.0,
            discipline: Discipline::Fifo,
            timeout_s: 1.0,
            retries: 0,
            retry_delay_s: 0.1,
            long_poll_s: 30.0,
            seed: 1,
        }
    }

    pub fn seconds(&self) -> f64 {
        self.stages.iter().map(|stage| stage.seconds).sum()
    }
}
