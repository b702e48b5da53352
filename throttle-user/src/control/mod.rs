//! Turns latency into limits. Nothing here does I/O or reads a clock.
//!
//! A [`Controller`] finds how many requests a server should have in flight. Tell it what happened
//! about every 50 ms, and enforce its answer until the next time:
//!
//! ```
//! use std::time::Duration;
//! use throttle::control::{Controller, Sample, Settings, Window};
//!
//! let mut controller = Controller::new(Settings::default());
//! let sample = Sample {
//!     latency: Duration::from_millis(20),
//!     in_flight: 4,
//!     ..Sample::default()
//! };
//! let decision = controller.update(&Window {
//!     now: Duration::from_millis(50),
//!     admitted: 10,
//!     completed: 10,
//!     in_flight: 4,
//!     waiting: 4,
//!     samples: &[sample; 10],
//!     ..Window::default()
//! });
//! assert_eq!(decision.limit, None, "a healthy server is left wide open");
//! ```
//!
//! A caller that knows when each request ended, and can treat classes of requests differently,
//! should use [`Controller::update_detailed`]. It protects small servers sooner, estimates capacity
//! before the first overload, and leaves long polls and health checks alone.
//!
//! A [`RateController`] does the same for a rate, where requests cannot be told apart. Both
//! serialise with serde, so what they have learned can outlive the process.

mod auto;
mod backoff;
mod baseline;
mod class;
mod controller;
mod detail;
mod gauge;
mod rate;
mod reference;
mod replay;
mod settings;
#[doc(hidden)]
pub mod sharing;
#[doc(hidden)]
pub mod simulation;
mod staircase;
mod stats;
#[cfg(test)]
mod tests;
mod traffic;
mod window;

pub use self::{
    controller::Controller,
    detail::{ClassCounts, ClassDecision, Confidence, Detail, Ending, Insight, Treatment},
    rate::{RateController, RateDecision, RateWindow},
    reference::Reference,
    settings::{Algorithm, Settings, UnknownAlgorithm},
    window::{Decision, Outcome, Sample, Window},
};
