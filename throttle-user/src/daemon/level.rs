//! The degradation level, in a file that any application can read.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::watch;

use crate::api::admission::Level;
use crate::api::{Event, Status};

pub const FILE_NAME: &str = "level";

/// A raised level is written again this often, so that a reader can tell one that a crash left behind.
const RENEWAL: Duration = Duration::from_secs(1);

/// Writes the file now, and again whenever the level changes.
pub fn spawn(
    run_dir: &Path,
    mut status: watch::Receiver<Arc<Status>>,
    mut events: broadcast::Receiver<Event>,
) {
    let path = run_dir.join(FILE_NAME);
    let (mut written, mut written_at) = (None, Instant::now());
    let mut update = move |status: &mut watch::Receiver<Arc<Status>>| {
        let level = status.borrow_and_update().admission.level.clone();
        let is_raised = level.number > 0;
        let has_changed = written.as_ref() != Some(&level);
        if has_changed || (is_raised && written_at.elapsed() >= RENEWAL) {
            if let (Err(error), true) = (write(&path, &level), has_changed) {
                log::warn!("cannot write {}: {error}", path.display());
            }
            (written, written_at) = (Some(level), Instant::now());
        }
        is_raised
    };
    let mut is_raised = update(&mut status);
    tokio::spawn(async move {
        loop {
            // A rise is an event, so a calm host need not wake this at each tick.
            if !is_raised {
                if let Err(RecvError::Closed) = events.recv().await {
                    return;
                }
                // The status of the event's tick is this one, or the next.
                update(&mut status);
            }
            if status.changed().await.is_err() {
                return;
            }
            is_raised = update(&mut status);
        }
    });
}

/// Replaces the file by a rename, so that no reader finds it empty.
fn write(path: &Path, level: &Level) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let name = level.name.as_deref().unwrap_or("normal");
    fs::write(&draft, format!("{} {name}\n", level.number))?;
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    fs::rename(draft, path)
}
