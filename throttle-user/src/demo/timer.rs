//! A precise sleep. Tokio's own rounds up to a millisecond, which is a whole request to some servers.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Timer {
    timer: TimerFd,
    expiry: AsyncFd<OwnedFd>,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let descriptor = timer.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
        let expiry = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self { timer, expiry })
    }

    pub async fn sleep_until(&self, deadline: Instant) -> io::Result<()> {
        // A loop, since the expiry of a sleep that was cancelled may wake this one early.
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(());
            }
            let once = Expiration::OneShot(left.into());
            self.timer.set(once, TimerSetTimeFlags::empty())?;
            self.expiry.readable().await?.clear_ready();
        }
    }
}
