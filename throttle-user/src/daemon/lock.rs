//! One daemon to a directory.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A daemon that finds this file in its run directory detaches. It needs no socket, and unlike a
/// signal it cannot reach another process when the daemon's number is of another namespace.
pub const DETACH_REQUEST: &str = "detach";

#[derive(Debug, thiserror::Error)]
#[error("another throttle (process {process}) is using {}", .dir.display())]
pub struct InUse {
    process: String,
    dir: PathBuf,
}

impl InUse {
    /// For a run directory. The daemon looks once a second.
    pub fn ask_to_detach(&self) {
        File::create(self.dir.join(DETACH_REQUEST)).ok();
    }
}

/// An exclusive claim, which the kernel ends when the process dies or executes another program.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// Fails with [`InUse`] if another process holds the file `name` in `dir`.
    pub fn take(dir: &Path, name: &str) -> Result<Self> {
        let path = dir.join(name);
        let failed = || format!("cannot write {}", path.display());
        loop {
            // Whoever can open the file can hold it, so nobody else may.
            let mut file = OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path)
                .with_context(failed)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    let holder = fs::read_to_string(&path).unwrap_or_default();
                    let (process, dir) = (holder.trim().to_owned(), dir.to_owned());
                    return Err(InUse { process, dir }.into());
                }
                locked => locked.with_context(failed)?,
            }
            // The last holder may have removed the file between the open and the lock.
            if file.metadata()?.nlink() > 0 {
                // The number only improves a message, so a full disk is no reason to fail.
                file.set_len(0)
                    .and_then(|()| write!(file, "{}", std::process::id()))
                    .ok();
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
