//! `throttle fleet`.
