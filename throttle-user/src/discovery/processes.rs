//! Which process holds a socket.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Such as `nginx`.
    pub program: String,
    /// Its systemd service, without the suffix.
    pub unit: Option<String>,
    /// Whether it is this very process.
    pub is_self: bool,
}

/// Remembers owners by the inodes of their sockets, since finding one means reading the
/// descriptors of every process.
#[derive(Default)]
pub struct Owners(HashMap<u64, Option<Owner>>);

impl Owners {
    /// Looks for those of `inodes` that are new, and forgets all others.
    pub fn update(&mut self, inodes: impl IntoIterator<Item = u64>) {
        let mut unknown: HashSet<u64> = inodes.into_iter().collect();
        self.0.retain(|inode, _| unknown.remove(inode));
        if unknown.is_empty() {
            return;
        }
        // Newest first: a new socket is seldom an old process's, and systemd keeps a copy of the
        // sockets that it hands to a service.
        for pid in pids().into_iter().rev() {
            let held: Vec<u64> = socket_inodes(pid)
                .filter(|it| unknown.contains(it))
                .collect();
            if !held.is_empty()
                && let Some(owner) = Owner::of(pid)
            {
                for inode in held {
                    unknown.remove(&inode);
                    self.0.insert(inode, Some(owner.clone()));
                }
                if unknown.is_empty() {
                    break;
                }
            }
        }
        (self.0).extend(unknown.into_iter().map(|inode| (inode, None)));
    }

    /// `None` for the kernel's own sockets, and without root for other users'.
    pub fn get(&self, inode: u64) -> Option<&Owner> {
        self.0.get(&inode)?.as_ref()
    }
}

impl Owner {
    fn of(pid: u32) -> Option<Self> {
        let title = fs::read(directory(pid).join("comm")).ok()?;
        // Servers retitle themselves, as in "gunicorn: worker".
        let title = String::from_utf8_lossy(&title);
        let program = title.split([':', ' ', '\n']).next()?.to_owned();
        // A unit that also runs us, such as a terminal's or sshd's, says nothing about the server.
        let ours = unit(Path::new("/proc/self"));
        Some(Self {
            program,
            unit: unit(&directory(pid)).filter(|unit| ours.as_ref() != Some(unit)),
            is_self: pid == std::process::id(),
        })
    }
}

pub fn directory(pid: u32) -> PathBuf {
    format!("/proc/{pid}").into()
}

/// In rising order.
pub fn pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.collect()
}

pub fn cgroups(process: &Path) -> String {
    fs::read_to_string(process.join("cgroup")).unwrap_or_default()
}

fn unit(process: &Path) -> Option<String> {
    unit_in(&cgroups(process)).map(str::to_owned)
}

fn unit_in(cgroups: &str) -> Option<&str> {
    (cgroups.lines()).find_map(|line| line.rsplit('/').next()?.strip_suffix(".service"))
}

fn socket_inodes(pid: u32) -> impl Iterator<Item = u64> {
    let descriptors = fs::read_dir(directory(pid).join("fd")).into_iter();
    descriptors.flatten().filter_map(|entry| {
        let target = fs::read_link(entry.ok()?.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?;
        inode.strip_suffix(']')?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_directly_in_a_service_has_a_unit() {
        assert_eq!(unit_in("0::/system.slice/shop.service\n"), Some("shop"));
        let hybrid = "2:cpu:/\n1:name=systemd:/system.slice/system-db.slice/db@15.service\n0::/\n";
        assert_eq!(unit_in(hybrid), Some("db@15"));
        let terminal = "0::/user.slice/user@1000.service/app.slice/vte-1.scope\n";
        assert_eq!(unit_in(terminal), None);
    }
}
