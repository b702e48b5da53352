//! The thread that ends silent connections. A pass over a full table takes too long for a tick.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::kernel::admission::Flows;

/// A pass costs about a millisecond even when the table is empty.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// A large table gets at most a fiftieth of a core.
const REST_PER_PASS: u32 = 50;

/// The thread ends when this is dropped.
pub struct Reaper(Sender<Duration>);

impl Reaper {
    /// It begins once it has a timeout.
    pub fn spawn(mut flows: Flows) -> io::Result<Self> {
        let (sender, timeouts) = mpsc::channel::<Duration>();
        thread::Builder::new()
            .name("reaper".into())
            .spawn(move || {
                let Ok(mut timeout) = timeouts.recv() else {
                    return;
                };
                let (mut last_pass, mut rest) = (Instant::now(), Duration::ZERO);
                loop {
                    let interval = (timeout / 4).clamp(MIN_INTERVAL, MAX_INTERVAL).max(rest);
                    match timeouts.recv_timeout(interval.saturating_sub(last_pass.elapsed())) {
                        Ok(changed) => timeout = changed,
                        Err(RecvTimeoutError::Disconnected) => return,
                        Err(RecvTimeoutError::Timeout) => {
                            let began = Instant::now();
                            if let Err(error) = flows.reap(timeout) {
                                log::warn!("cannot end silent connections: {error:#}");
                            }
                            (last_pass, rest) = (Instant::now(), began.elapsed() * REST_PER_PASS);
                        }
                    }
                }
            })?;
        Ok(Self(sender))
    }

    pub fn set_timeout(&self, connection_timeout: Duration) {
        self.0.send(connection_timeout).ok();
    }
}
