//! The one clock that programs and daemon share.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// What `bpf_ktime_get_ns` would return now.
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux always has this clock");
    Duration::from(now).as_nanos() as u64
}
