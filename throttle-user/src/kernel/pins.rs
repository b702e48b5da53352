//! `RUN_DIR/bpf`, which keeps maps and links alive while no daemon runs.
//!
//! ```text
//! maps/LAYOUT/NAME     the maps, under the fingerprint of their layout
//! links/PLACE/HOOK     what is attached; PLACE is IFINDEX, or NAMESPACE-IFINDEX in a container
//! mounted              present if the daemon mounted this file system
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::admission::Editing;
use super::hook::{Hooks, Place};

const MOUNTED_BY_US: &str = "mounted";

pub(super) struct Pins {
    root: PathBuf,
}

impl Pins {
    pub fn existing(run_dir: &Path) -> Option<Self> {
        let root = run_dir.join("bpf");
        statfs(&root)
            .is_ok_and(|found| found.filesystem_type() == BPF_FS_MAGIC)
            .then_some(Self { root })
    }

    pub fn mount(run_dir: &Path) -> Result<Self> {
        if let Some(pins) = Self::existing(run_dir) {
            return Ok(pins);
        }
        let root = run_dir.join("bpf");
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("bpf"), &root, Some("bpf"), flags, Some("mode=0700"))
            .with_context(|| format!("cannot mount a bpf file system on {}", root.display()))?;
        fs::create_dir(root.join(MOUNTED_BY_US))?;
        Ok(Self { root })
    }

    pub fn maps_dir(&self, layout: &str) -> PathBuf {
        self.root.join("maps").join(layout)
    }

    /// Unpins every set of maps but `layout`'s. Programs that still use one keep it alive.
    pub fn remove_maps_except(&self, layout: &str) -> io::Result<()> {
        (self.maps_dirs_except(layout)?.into_iter()).try_for_each(fs::remove_dir_all)
    }

    pub fn maps_dirs_except(&self, layout: &str) -> io::Result<Vec<PathBuf>> {
        let all = entries(&self.root.join("maps"))?.into_iter();
        Ok(all
            .filter_map(|(name, dir)| (name != layout).then_some(dir))
            .collect())
    }

    /// Lets the programs of every set of maps but `layout`'s finish what they have begun to edit.
    pub fn pause_editing_except(&self, layout: &str) -> io::Result<()> {
        for dir in self.maps_dirs_except(layout)? {
            if let Some(editing) = Editing::pinned_in(&dir) {
                editing.pause();
            }
        }
        Ok(())
    }

    pub fn hooks(&self, place: Place) -> Hooks {
        Hooks::new(self.root.join("links").join(place.dir_name()), place)
    }

    /// The devices that something was attached to.
    pub fn places(&self) -> io::Result<Vec<Place>> {
        Ok(entries(&self.root.join("links"))?
            .iter()
            .filter_map(|(name, _)| Place::from_dir_name(name))
            .collect())
    }

    /// Detaches and unpins everything, and unmounts unless someone else made the mount.
    pub fn remove_all(&self) -> Result<()> {
        for place in self.places()? {
            self.hooks(place).remove_all()?;
        }
        for dir in ["links", "maps"].map(|name| self.root.join(name)) {
            if dir.exists() {
                fs::remove_dir_all(dir)?;
            }
        }
        if self.root.join(MOUNTED_BY_US).exists() {
            umount2(&self.root, MntFlags::MNT_DETACH).context("cannot unmount the pins")?;
            // A daemon that outlived an earlier detach may have made directories under the mount.
            fs::remove_dir_all(&self.root)?;
        }
        Ok(())
    }
}

/// The names and paths in `dir`, which may not exist.
pub(super) fn entries(dir: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing?
            .map(|entry| entry.map(|entry| (entry.file_name().display().to_string(), entry.path())))
            .collect(),
    }
}
