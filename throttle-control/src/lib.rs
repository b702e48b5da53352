//! Finds how many requests a server should have in flight. Nothing here does I/O or reads a clock.
//!
//! It refuses only to prevent harm: when the wait in the server's queue is passing what clients accept,
//! or they are giving up. It then keeps the workers busy behind as short a queue as will do.
//!
//! ```text
//! Window ──► observe ──► Observation ──► estimate ──► Estimate ──► limit ──► Decision, Reason
//! ```
//!
//! [`Slots`] does it all inside one process:
//!
//! ```
//! use std::time::Duration;
//! use throttle_control::{Outcome, Settings, Slots, TICK};
//!
//! let (mut slots, class) = (Slots::new(Settings::default()), 0);
//! let ticket = slots.admit(class, Duration::ZERO).expect("there is no limit yet");
//! slots.end(ticket, Outcome::Answered, Duration::from_millis(20));
//!
//! let decision = slots.tick(TICK, None);
//! assert_eq!(decision.limit, None);
//! assert_eq!(
//!     decision.reason.to_string(),
//!     "no limit: a request waits about 0 ms, and clients accept 1.0 s"
//! );
//! ```
//!
//! A caller that keeps its own slots gives a [`Controller`] a [`Window`] each [`TICK`], and enforces its
//! [`Decision`]. A [`RateController`] does the same for a rate, where requests cannot be told apart. Both
//! serialise with serde, so what they have learned can outlive the process.

mod backoff;
mod controller;
mod decision;
mod estimate;
mod gauge;
mod limit;
mod observe;
mod rate;
mod reason;
mod reference;
mod settings;
#[doc(hidden)]
pub mod sharing;
#[doc(hidden)]
pub mod simulation;
mod slots;
mod snapshot;
mod stats;
#[cfg(test)]
mod tests;
mod window;

#[doc(hidden)]
pub use self::stats::Average;
pub use self::{
    controller::Controller,
    decision::{ClassDecision, Confidence, Decision, Signal, Times, Treatment},
    gauge::TICK,
    rate::{RateController, RateDecision, RateWindow},
    reason::{Harm, Reason},
    reference::Reference,
    settings::{Algorithm, Settings, UnknownAlgorithm},
    slots::{SPARED_BURST, Slots, Ticket, UNREAD_LEASE},
    window::{ClassCounts, Cpu, Outcome, Pending, Sample, Window},
};
