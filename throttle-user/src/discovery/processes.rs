//! Which process holds a socket.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use procfs::ProcessCGroup;
use procfs::process::{FDTarget, Process};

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
        self.update_among(inodes, |_| true);
    }

    /// The same, but reads the descriptors only of the programs that are wanted.
    pub fn update_among(
        &mut self,
        inodes: impl IntoIterator<Item = u64>,
        is_wanted: fn(&str) -> bool,
    ) {
        let mut unknown: HashSet<u64> = inodes.into_iter().collect();
        self.0.retain(|inode, _| unknown.remove(inode));
        if unknown.is_empty() {
            return;
        }
        // Newest first: a new socket is seldom an old process's, and systemd keeps a copy of the
        // sockets that it hands to a service.
        for process in pids().into_iter().rev().filter_map(open) {
            let Some(program) = program(&process).filter(|it| is_wanted(it)) else {
                continue;
            };
            let held: Vec<u64> = socket_inodes(&process)
                .filter(|it| unknown.remove(it))
                .collect();
            if !held.is_empty() {
                let owner = Owner::of(&process, program);
                (self.0).extend(held.into_iter().map(|inode| (inode, Some(owner.clone()))));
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
    fn of(process: &Process, program: String) -> Self {
        // A unit that also runs us, such as a terminal's or sshd's, says nothing about the server.
        let ours = Process::myself().ok().and_then(|it| unit(&it));
        Self {
            program,
            unit: unit(process).filter(|unit| ours.as_ref() != Some(unit)),
            is_self: process.pid as u32 == std::process::id(),
        }
    }
}

pub fn directory(pid: u32) -> PathBuf {
    format!("/proc/{pid}").into()
}

/// In rising order. The crate's own listing would open each process.
pub fn pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    (entries.filter_map(|it| it.file_name().to_str()?.parse().ok())).collect()
}

pub fn is_in_pod(pid: u32) -> bool {
    open(pid).is_some_and(|it| cgroups(&it).any(|path| path.contains("kubepods")))
}

/// That of a process which holds this socket.
pub fn working_directory(socket: u64) -> Option<PathBuf> {
    let mut newest_first = pids().into_iter().rev().filter_map(open);
    let holder = newest_first.find(|it| socket_inodes(it).any(|inode| inode == socket))?;
    holder.cwd().ok()
}

fn open(pid: u32) -> Option<Process> {
    Process::new(pid as i32).ok()
}

/// Servers retitle themselves, as in "gunicorn: worker".
fn program(process: &Process) -> Option<String> {
    Some(
        process
            .stat()
            .ok()?
            .comm
            .split([':', ' '])
            .next()?
            .to_owned(),
    )
}

fn cgroups(process: &Process) -> impl Iterator<Item = String> {
    let cgroups = process.cgroups().into_iter().flatten();
    cgroups.map(|it: ProcessCGroup| it.pathname)
}

fn unit(process: &Process) -> Option<String> {
    cgroups(process).find_map(|path| unit_at(&path).map(str::to_owned))
}

fn unit_at(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').next()?.strip_suffix(".service")
}

fn socket_inodes(process: &Process) -> impl Iterator<Item = u64> {
    let descriptors = process.fd().into_iter().flatten().flatten();
    descriptors.filter_map(|it| match it.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_directly_in_a_service_has_a_unit() {
        assert_eq!(unit_at("/system.slice/shop.service"), Some("shop"));
        assert_eq!(
            unit_at("/system.slice/system-db.slice/db@15.service"),
            Some("db@15")
        );
        assert_eq!(
            unit_at("/user.slice/user@1000.service/app.slice/vte-1.scope"),
            None
        );
    }
}
