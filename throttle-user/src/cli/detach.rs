//! `throttle detach`, the way out, which must work whatever state the daemon is in.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;

use super::{Global, output};
use crate::api::SOCKET_NAME;
use crate::daemon::{self, InUse};
use crate::kernel;

/// A daemon that takes longer to answer, or then to leave, is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub fn run(global: &Global) -> Result<()> {
    let run_dir = &global.run_dir;
    let client = global.client()?.with_patience(PATIENCE);
    let asked = client.post::<IgnoredAny>("/v1/detach", &()).is_ok();
    if asked && kernel::require_privileges().is_err() {
        // A member of the group can only watch: the daemon removes its socket last.
        let left = comes_true(|| !run_dir.join(SOCKET_NAME).exists());
        ensure!(left, "the daemon is stuck; run this again as root");
        return output::line("detached");
    }
    let (mut cleaned, mut was_running) = (Ok(0), asked);
    let daemon_is_gone = comes_true(|| {
        cleaned = daemon::clean_up(run_dir);
        let holder = cleaned
            .as_ref()
            .err()
            .and_then(|it| it.downcast_ref::<InUse>());
        if let Some(holder) = holder {
            holder.ask_to_detach();
            was_running = true;
        }
        holder.is_none()
    });
    if !daemon_is_gone && let Err(holder) = &cleaned {
        daemon::detach(run_dir)?;
        eprintln!("throttle: warning: {holder} but does not answer; end that process");
        return output::line("detached");
    }
    output::line(if cleaned? > 0 || was_running {
        "detached"
    } else {
        "nothing was attached"
    })
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(RETRY_INTERVAL);
    }
    true
}
