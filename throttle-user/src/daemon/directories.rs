//! The run and state directories, and who may use them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, getegid, geteuid};

use super::lock::{DETACH_REQUEST, InUse, Lock};
use super::{level, reports};
use crate::api;

const SOCKET_NAMES: [&str; 2] = [api::SOCKET_NAME, reports::SOCKET_NAME];

/// Marks a state directory that holds nobody else's files, so that its mode is ours to set.
const DEDICATED_MARK: &str = ".throttle";

/// The claimed run directory. Dropping it removes the daemon's files, but not the pins.
pub struct RunDir {
    path: PathBuf,
    _lock: Lock,
}

impl RunDir {
    pub fn claim(path: &Path) -> Result<Self> {
        // Applications read the level from here.
        create_trusted(path, 0o755)?;
        let claimed = Self {
            _lock: Lock::take(path, "run.lock")?,
            path: path.to_owned(),
        };
        // A crash leaves these behind.
        for name in SOCKET_NAMES.into_iter().chain([DETACH_REQUEST]) {
            fs::remove_file(path.join(name)).ok();
        }
        Ok(claimed)
    }

    pub fn socket(&self) -> PathBuf {
        self.path.join(api::SOCKET_NAME)
    }
}

impl Drop for RunDir {
    fn drop(&mut self) {
        for name in SOCKET_NAMES
            .into_iter()
            .chain([level::FILE_NAME, DETACH_REQUEST])
        {
            fs::remove_file(self.path.join(name)).ok();
        }
    }
}

pub fn claim_state_dir(path: &Path) -> Result<Lock> {
    create_trusted(path, 0o700)?;
    if fs::read_dir(path)?.next().is_none() {
        File::create(path.join(DEDICATED_MARK))
            .with_context(|| format!("cannot write into {}", path.display()))?;
    }
    Lock::take(path, "state.lock").map_err(|error| {
        let advice = if error.is::<InUse>() {
            "each daemon needs a --state-dir of its own"
        } else {
            "the state directory must be writable; name another with --state-dir"
        };
        error.context(advice)
    })
}

/// Creates `path` if need be, and makes sure that no other user can plant files in it.
fn create_trusted(path: &Path, mode: u32) -> Result<()> {
    let name = path.display();
    ensure!(path.is_dir() || !path.exists(), "{name} is not a directory");
    if !path.is_dir() {
        fs::create_dir_all(path)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
            .with_context(|| format!("cannot create {name}"))?;
    }
    let found = fs::metadata(path)?;
    let owner_is_trusted = found.uid() == 0 || found.uid() == geteuid().as_raw();
    ensure!(
        owner_is_trusted && found.mode() & 0o022 == 0,
        "other users can write into {name}; name a new directory, or one that only root can change"
    );
    Ok(())
}

/// Who may use the sockets and the state, besides their owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Access {
    group_id: Option<u32>,
}

impl Access {
    pub fn for_group(name: Option<&str>) -> Result<Self> {
        let find = |name| {
            Group::from_name(name)?.with_context(|| format!("this host has no group {name:?}"))
        };
        let group_id = name.map(find).transpose()?.map(|group| group.gid.as_raw());
        Ok(Self { group_id })
    }

    /// The group may use the sockets, but only read the state: changes go through the daemon.
    pub fn grant(self, run_dir: &Path, state_dir: &Path) -> Result<()> {
        for socket in SOCKET_NAMES.map(|name| run_dir.join(name)) {
            self.share(&socket, 0o600, 0o660)
                .with_context(|| format!("cannot set who may use {}", socket.display()))?;
        }
        // In a directory shared with others, the daemon's umask keeps its files private.
        if state_dir.join(DEDICATED_MARK).exists() {
            self.share_state(state_dir)
                .with_context(|| format!("cannot set who may read {}", state_dir.display()))?;
        }
        Ok(())
    }

    fn share_state(self, state_dir: &Path) -> io::Result<()> {
        // Set-group-ID gives the group every later file too.
        self.share(&state_dir.join("."), 0o700, 0o2750)?;
        fs::read_dir(state_dir)?.try_for_each(|entry| match self.set_group(&entry?.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            changed => changed,
        })
    }

    fn share(self, path: &Path, private_mode: u32, shared_mode: u32) -> io::Result<()> {
        self.set_group(path)?;
        let mode = self.group_id.map_or(private_mode, |_| shared_mode);
        fs::set_permissions(path, Permissions::from_mode(mode))
    }

    fn set_group(self, path: &Path) -> io::Result<()> {
        lchown(path, None, self.group_id.or(Some(getegid().as_raw())))
    }
}
