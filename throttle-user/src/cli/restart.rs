//! `throttle restart`.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Global, output};
use crate::api::{Client, Status};

/// Until the next process listens, which comes after it has read the largest list files.
const RETURN_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// All that is read of the daemon that leaves, whose status may have another form.
#[derive(serde::Deserialize)]
struct OldDaemon {
    version: String,
    started: Timestamp,
}

pub fn run(global: &Global) -> Result<()> {
    let client = global.client()?;
    let old: OldDaemon = client.post("/v1/restart", &())?;
    let new = successor(&client, old.started).context(
        "the daemon did not come back, and its log says why; its programs stay attached",
    )?;
    output::line(format_args!(
        "restarted: version {} replaced {}",
        new.version, old.version
    ))
}

/// Waits for a daemon other than the one that started at `previous`.
pub(super) fn successor(client: &Client, previous: Timestamp) -> Option<Status> {
    let deadline = Instant::now() + RETURN_TIMEOUT;
    while Instant::now() < deadline {
        match client.status() {
            Ok(status) if status.started != previous => return Some(status),
            _ => thread::sleep(RETRY_INTERVAL),
        }
    }
    None
}
