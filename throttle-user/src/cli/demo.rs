//! `throttle demo`.
