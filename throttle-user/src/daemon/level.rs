//! The degradation level, in a file that any application can read.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;

use crate::api::Status;
use crate::api::admission::Level;

pub const FILE_NAME: &str = "level";

/// Writes the file now, and again whenever the level changes.
pub fn spawn(run_dir: &Path, mut status: watch::Receiver<Arc<Status>>) {
    let path = run_dir.join(FILE_NAME);
    let mut written = None;
    let mut update = move |level: Level| {
        if written.as_ref() != Some(&level) {
            if let Err(error) = write(&path, &level) {
                log::warn!("cannot write {}: {error}", path.display());
            }
            written = Some(level);
        }
    };
    update(status.borrow().admission.level.clone());
    tokio::spawn(async move {
        while status.changed().await.is_ok() {
            let level = status.borrow().admission.level.clone();
            update(level);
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
