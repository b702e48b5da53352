//! Why the limit is what it is.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::Algorithm;

/// The ground of a decision, with its figures. Rates are in requests a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the figures of each sentence")]
pub enum Reason {
    /// Nothing has been answered yet.
    #[default]
    Learning,
    /// Nobody is being harmed, so there is no limit.
    Open { wait_s: f64, patience_s: f64 },
    /// A limit has just been set, and the queue from before it is being answered.
    Draining { harm: Harm, backlog: u32 },
    /// The server answers nothing.
    Stalled { silence_s: f64, backlog: u32 },
    /// The limit keeps the workers busy, behind a short queue.
    Holding {
        demand: f64,
        capacity: f64,
        workers: u32,
        queue: u32,
    },
    /// The same, while another limit is tried.
    Probing { limit: u32, capacity: f64 },
    /// The limit is raised, to see whether the refused are a fixed set of clients that would fit.
    Widening { limit: u32 },
    /// `fixed_limit`.
    Fixed { limit: u32 },
    /// `max_limit`.
    Capped { limit: u32 },
    /// One of the reference algorithms.
    Reference { algorithm: Algorithm, limit: u32 },
    /// A third party is failing calls.
    BackingOff { limit: u32 },
    /// A third party has sent `Retry-After`.
    Paused { left_s: f64 },
}

/// What a limit was set to prevent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the fields are the figures of each sentence")]
pub enum Harm {
    /// The next request would have waited for longer than clients accept.
    Wait { wait_s: f64, patience_s: f64 },
    /// Clients were giving up.
    GivingUp { after_s: f64 },
}

impl Display for Reason {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Learning => write!(out, "no limit: no request has been answered yet"),
            Self::Open { wait_s, patience_s } if wait_s > patience_s => write!(
                out,
                "no limit: a request waits about {}, but so short a queue may be chance",
                Time(wait_s)
            ),
            Self::Open { wait_s, patience_s } => write!(
                out,
                "no limit: a request waits about {}, and clients accept {}",
                Time(wait_s),
                Time(patience_s)
            ),
            Self::Draining { harm, backlog } => {
                write!(out, "draining the first backlog of {backlog}: {harm}")
            }
            Self::Stalled { silence_s, backlog } => write!(
                out,
                "the server has answered nothing for {}, with {backlog} waiting",
                Time(silence_s)
            ),
            Self::Holding {
                demand,
                capacity,
                workers,
                queue,
            } => write!(
                out,
                "demand is {demand:.0}/s and capacity {capacity:.0}/s: room for {workers} at work and {queue} waiting"
            ),
            Self::Probing { limit, capacity } => write!(
                out,
                "trying a limit of {limit}, to find the shortest queue that serves {capacity:.0}/s"
            ),
            Self::Widening { limit } => write!(
                out,
                "trying a limit of {limit}, in case the refused are a fixed set of clients that would fit"
            ),
            Self::Fixed { limit } => write!(out, "the limit is fixed at {limit}"),
            Self::Capped { limit } => write!(out, "max_limit is {limit}"),
            Self::Reference { algorithm, limit } => {
                write!(out, "{algorithm} has set the limit to {limit}")
            }
            Self::BackingOff { limit } => {
                write!(
                    out,
                    "the third party fails calls, so {limit} are made at once"
                )
            }
            Self::Paused { left_s } => {
                write!(
                    out,
                    "the third party's Retry-After has {} to run",
                    Time(left_s)
                )
            }
        }
    }
}

impl Display for Harm {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Wait { wait_s, patience_s } => write!(
                out,
                "the wait had reached {}, and clients accept {}",
                Time(wait_s),
                Time(patience_s)
            ),
            Self::GivingUp { after_s } => {
                write!(out, "clients were giving up after {}", Time(after_s))
            }
        }
    }
}

struct Time(f64);

impl Display for Time {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.0 < 1.0 {
            write!(out, "{} ms", crate::stats::duration(self.0).as_millis())
        } else {
            write!(out, "{:.1} s", self.0)
        }
    }
}
