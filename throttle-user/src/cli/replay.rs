//! `throttle replay`.
