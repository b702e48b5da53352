//! `throttle top`.
