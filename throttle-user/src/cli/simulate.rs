//! `throttle simulate`.
