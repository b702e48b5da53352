//! `throttle report`.
