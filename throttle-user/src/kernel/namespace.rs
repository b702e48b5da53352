//! The network namespace of a container or a pod.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{io, panic, thread};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use nix::unistd::gethostname;

/// Holding one keeps the namespace and its devices alive, so hold it briefly.
pub struct Namespace {
    file: File,
    id: u64,
}

impl Namespace {
    /// From a path such as `/proc/PID/ns/net`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let id = file.metadata()?.ino();
        Ok(Self { file, id })
    }

    /// Unique among the namespaces that exist now.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn id_at(path: &Path) -> Option<u64> {
        Some(fs::metadata(path).ok()?.ino())
    }

    /// Runs `work` inside, on a thread of its own, so that no other code can end up there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.enter_as(CloneFlags::CLONE_NEWNET, work)
    }

    /// Of a UTS namespace.
    pub fn hostname(&self) -> Result<String> {
        let name = self.enter_as(CloneFlags::CLONE_NEWUTS, || Ok(gethostname()?))?;
        Ok(name.display().to_string())
    }

    /// systemd's `RestrictNamespaces` refuses a call that does not name the kind.
    fn enter_as<T: Send>(
        &self,
        kind: CloneFlags,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let inside = || {
            setns(&self.file, kind)
                .context("cannot enter its namespace, which takes CAP_SYS_ADMIN")?;
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
