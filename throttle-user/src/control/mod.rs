//! Pure state machines that turn latency into limits.

pub mod sharing;
