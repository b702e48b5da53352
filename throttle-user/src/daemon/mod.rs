//! The daemon.

pub mod admission;
pub mod gate;
pub mod hooks;
pub mod metering;
pub mod metrics;
pub mod queue;
