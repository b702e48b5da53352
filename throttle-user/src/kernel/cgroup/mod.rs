//! The processor time of a cgroup (version 2), and how much it may have.

mod allowance;

use std::fs::{self, File};
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

pub use self::allowance::Allowance;

/// Where it is the only version, and where it stands beside version 1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
const ROOT_ID: u64 = 1;
const GONE: &str = "its cgroup has gone";
/// Several times the length of `cpu.stat`.
const COUNTERS_BYTES: usize = 1024;

/// Where the tree is mounted.
pub fn mount() -> Result<&'static Path> {
    let is_tree =
        |path: &&Path| statfs(*path).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
    (MOUNTS.into_iter().map(Path::new).find(is_tree)).with_context(|| {
        format!(
            "no cgroup2 file system is mounted on {}",
            MOUNTS.join(" or ")
        )
    })
}

/// Fails unless this process sees the cgroups of the whole host.
pub fn require_whole_tree() -> Result<()> {
    let mount = mount()?;
    ensure!(
        fs::metadata(mount)?.ino() == ROOT_ID,
        "{} shows only this container's cgroups",
        mount.display()
    );
    Ok(())
}

#[derive(Clone, Debug)]
pub struct Cgroup {
    id: u64,
    mount: PathBuf,
    dir: PathBuf,
}

impl Cgroup {
    /// Walks the tree, in which a cgroup's id is its inode. Fails too for one that is known to hold
    /// much else beside a server.
    pub fn of_server(id: u64) -> Result<Self> {
        ensure!(id != ROOT_ID, "it has no cgroup of its own");
        let mount = mount()?;
        let Some(dir) = find(mount, id) else {
            require_whole_tree()?;
            bail!(GONE);
        };
        let cgroup = Self {
            id,
            mount: mount.to_owned(),
            dir,
        };
        ensure!(
            !is_login_session(&cgroup.dir),
            "its cgroup is that of a whole login session"
        );
        ensure!(
            !cgroup.members("cgroup.procs").contains(&process::id()),
            "it shares its cgroup with throttle"
        );
        Ok(cgroup)
    }

    /// Its directory, to attach a program to.
    pub(super) fn open(&self) -> Result<File> {
        let dir = File::open(&self.dir)?;
        ensure!(dir.metadata()?.ino() == self.id, GONE);
        Ok(dir)
    }

    /// A service that restarts gets a new cgroup of the same name.
    pub fn exists(&self) -> bool {
        fs::metadata(&self.dir).is_ok_and(|it| it.ino() == self.id)
    }

    pub fn meter(&self) -> Result<Meter> {
        let meter = Meter {
            stat: File::open(self.dir.join("cpu.stat"))?,
            pressure: File::open(self.dir.join("cpu.pressure")).ok(),
        };
        ensure!(self.exists(), GONE);
        Ok(meter)
    }

    /// Without those that this process has no id for, which are listed as 0.
    fn members(&self, file: &str) -> Vec<u32> {
        let listed = fs::read_to_string(self.dir.join(file)).unwrap_or_default();
        let ids = listed.lines().filter_map(|line| line.parse().ok());
        ids.filter(|&id| id != 0).collect()
    }
}

/// Open files, which take microseconds to read.
pub struct Meter {
    stat: File,
    /// A kernel may have it switched off.
    pressure: Option<File>,
}

/// Since the cgroup was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: Duration,
    /// For how long it had work and none of it ran. Without pressure figures, only its own quota's part.
    pub starved: Duration,
}

impl Meter {
    /// None once the cgroup is removed.
    pub fn read(&self) -> Option<Usage> {
        let pressure = self.pressure.as_ref().and_then(read_again);
        Usage::parse(&read_again(&self.stat)?, &pressure.unwrap_or_default())
    }
}

impl Usage {
    fn parse(stat: &str, pressure: &str) -> Option<Self> {
        let microseconds = |text: &str, start: &str| {
            let line = text.lines().find_map(|line| line.strip_prefix(start))?;
            Some(Duration::from_micros(
                line.rsplit('=').next()?.parse().ok()?,
            ))
        };
        let starved = microseconds(pressure, "full ").or(microseconds(stat, "throttled_usec "));
        Some(Self {
            used: microseconds(stat, "usage_usec ")?,
            starved: starved.unwrap_or_default(),
        })
    }
}

fn read_again(file: &File) -> Option<String> {
    let mut bytes = vec![0; COUNTERS_BYTES];
    let length = file.read_at(&mut bytes, 0).ok()?;
    bytes.truncate(length);
    String::from_utf8(bytes).ok()
}

fn find(mount: &Path, id: u64) -> Option<PathBuf> {
    if fs::metadata(mount).ok()?.ino() == id {
        return Some(mount.to_owned());
    }
    let mut unvisited = vec![mount.to_owned()];
    while let Some(dir) = unvisited.pop() {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())) {
            if entry.ino() == id {
                return Some(entry.path());
            }
            unvisited.push(entry.path());
        }
    }
    None
}

/// As systemd names them.
fn is_login_session(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".scope")
        .is_some_and(|it| it.starts_with("session-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_stands_in_where_pressure_is_off() {
        let stat = "usage_usec 900\nuser_usec 800\nnr_throttled 3\nthrottled_usec 40\n";
        let pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=70\n\
                        full avg10=0.00 avg60=0.00 avg300=0.00 total=50\n";
        let read = |stat, pressure| {
            Usage::parse(stat, pressure).map(|it| (it.used.as_micros(), it.starved.as_micros()))
        };
        assert_eq!(read(stat, pressure), Some((900, 50)));
        assert_eq!(read(stat, ""), Some((900, 40)));
        assert_eq!(read("usage_usec 900\n", ""), Some((900, 0)));
        assert_eq!(read("", pressure), None);
    }
}
