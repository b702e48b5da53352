//! `throttle check`.
