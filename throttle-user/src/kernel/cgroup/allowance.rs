//! How many cores a cgroup may use at once.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};
use procfs::process::Process;

use super::Cgroup;

/// Where a host with both versions mounts the controller that enforces quotas.
const VERSION_1_MOUNT: &str = "/sys/fs/cgroup/cpu";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowance {
    /// Those on which any of its threads may run.
    cpus: BTreeSet<usize>,
    /// In cores: the smallest of its own and its ancestors'.
    quota: Option<f64>,
}

impl Allowance {
    /// Of several cgroups together, which may share CPUs: those, and their quota if that is less.
    pub fn cores<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> (f64, Option<f64>) {
        let cpus: BTreeSet<_> = all.clone().flat_map(|it| &it.cpus).collect();
        let each = all.map(|it| (it.cpus.len() as f64).min(it.quota.unwrap_or(f64::MAX)));
        let cores = cpus.len() as f64;
        (cores, Some(each.sum()).filter(|&it| it < cores))
    }
}

impl Cgroup {
    /// It may take a system call for each thread.
    pub fn allowance(&self) -> Allowance {
        let threads = self.members("cgroup.threads");
        let version_1 = self.version_1_dir(threads.first().copied());
        let quotas = (up_to(&self.mount, &self.dir).filter_map(quota))
            .chain(up_to(VERSION_1_MOUNT.as_ref(), &version_1).filter_map(version_1_quota));
        Allowance {
            cpus: cpus(&threads),
            quota: quotas.min_by(f64::total_cmp),
        }
    }

    /// A sandbox may hide the thread. systemd and container runtimes use one path in both versions.
    fn version_1_dir(&self, thread: Option<u32>) -> PathBuf {
        let cgroups = thread.and_then(|id| Process::new(id as i32).ok()?.cgroups().ok());
        let own =
            (cgroups.into_iter().flatten()).find(|it| it.controllers.iter().any(|it| it == "cpu"));
        let own = own
            .as_ref()
            .map(|it| Path::new(it.pathname.trim_start_matches('/')));
        let same = self.dir.strip_prefix(&self.mount).ok();
        Path::new(VERSION_1_MOUNT).join(own.or(same).unwrap_or(Path::new("")))
    }
}

/// Every CPU, if no thread can be asked.
fn cpus(threads: &[u32]) -> BTreeSet<usize> {
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
    let online = online.unwrap_or(1) as usize;
    let mut cpus = BTreeSet::new();
    let masks = threads
        .iter()
        .map(|&id| sched_getaffinity(Pid::from_raw(id as i32)));
    let mut distinct = Vec::new();
    for mask in masks.flatten() {
        if !distinct.contains(&mask) {
            cpus.extend((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)));
            distinct.push(mask);
        }
    }
    if cpus.is_empty() {
        (0..online).collect()
    } else {
        cpus
    }
}

fn up_to<'a>(mount: &'a Path, dir: &'a Path) -> impl Iterator<Item = &'a Path> {
    dir.ancestors().take_while(move |it| it.starts_with(mount))
}

fn quota(dir: &Path) -> Option<f64> {
    let text = fs::read_to_string(dir.join("cpu.max")).ok()?;
    let (quota, period) = text.split_once(' ')?;
    share(quota, period)
}

fn version_1_quota(dir: &Path) -> Option<f64> {
    let read = |name| fs::read_to_string(dir.join(name)).ok();
    share(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
}

/// None for no quota, which is written `max` or `-1`.
fn share(quota: &str, period: &str) -> Option<f64> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    Some(number(quota)? as f64 / number(period)? as f64)
}

/// From a process's list of its cgroups.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_quota_up_the_tree_counts() {
        let tree = tempfile::tempdir().unwrap();
        let mount = tree.path().to_owned();
        let dir = mount.join("pods/pod/container");
        fs::create_dir_all(&dir).unwrap();
        for (dir, max) in dir
            .ancestors()
            .zip(["max 100000\n", "25000 50000\n", "200000 100000\n"])
        {
            fs::write(dir.join("cpu.max"), max).unwrap();
        }
        let allowance = Cgroup { id: 0, mount, dir }.allowance();
        assert_eq!(allowance.quota, Some(0.5));
    }

    #[test]
    fn version_1_says_that_there_is_no_quota_with_minus_one() {
        assert_eq!(share("-1\n", "100000\n"), None);
    }

    #[test]
    fn cgroups_that_share_cpus_do_not_count_them_twice() {
        let on = |cpus: &[usize], quota| Allowance {
            cpus: cpus.iter().copied().collect(),
            quota,
        };
        let cores = |all: &[Allowance]| Allowance::cores(all.iter());
        assert_eq!(cores(&[on(&[0, 1], None), on(&[1], None)]), (2.0, None));
        assert_eq!(
            cores(&[on(&[0, 1], Some(0.5)), on(&[2], Some(4.0))]),
            (3.0, Some(1.5))
        );
    }
}
