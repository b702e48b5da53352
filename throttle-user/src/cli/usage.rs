//! `throttle usage`.
