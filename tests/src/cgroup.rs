//! A cgroup for a server, such as systemd gives each service.

use std::fmt::Display;
use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use throttle::kernel::cgroup;

use crate::{Host, wait_until};

/// A new cgroup. Dropping it ends its processes.
pub struct Cgroup {
    /// That of version 2, and then version 1's if quotas are set there.
    dirs: Vec<PathBuf>,
}

impl Cgroup {
    /// `name` tells it from the others of this process.
    pub fn new(name: impl Display) -> Self {
        let name = format!("throttle-test-{}-{name}", std::process::id());
        let dir = cgroup::mount().unwrap().join(name);
        fs::create_dir(&dir).unwrap();
        Self { dirs: vec![dir] }
    }

    #[must_use]
    pub fn with_half_a_core(mut self) -> Self {
        let max = self.dirs[0].join("cpu.max");
        if max.exists() {
            fs::write(max, "50000 100000").unwrap();
        } else {
            let dir = Path::new("/sys/fs/cgroup/cpu").join(self.dirs[0].file_name().unwrap());
            fs::create_dir(&dir).expect("no hierarchy has the cpu controller");
            self.dirs.push(dir.clone());
            fs::write(dir.join("cpu.cfs_quota_us"), "50000").unwrap();
        }
        self
    }

    /// Shell text that runs a command inside, on so many CPUs.
    pub fn launcher(&self, cpus: usize) -> String {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        let allowed = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
        let chosen: Vec<_> = allowed.take(cpus).map(|cpu| cpu.to_string()).collect();
        assert_eq!(chosen.len(), cpus, "this test needs {cpus} CPUs");
        let join = |dir: &PathBuf| format!("echo $$ >{}/cgroup.procs; ", dir.display());
        let joins: String = self.dirs.iter().map(join).collect();
        format!("{joins}exec taskset -c {}", chosen.join(","))
    }

    /// A command that will run inside, on `host`.
    pub fn command(&self, host: &Host, program: &Path) -> Command {
        let mut shell = host.command("/bin/sh");
        shell.args(["-ec", r#"echo $$ >"$0"; exec "$@""#]);
        shell.arg(self.dirs[0].join("cgroup.procs")).arg(program);
        shell
    }

    /// Takes in the processes of a network namespace.
    pub fn adopt(&self, namespace: impl AsFd) {
        let inode = fstat(namespace).unwrap().st_ino;
        for process in fs::read_dir("/proc").unwrap().flatten() {
            if fs::metadata(process.path().join("ns/net")).is_ok_and(|it| it.ino() == inode) {
                let id = process.file_name().into_string().unwrap();
                fs::write(self.dirs[0].join("cgroup.procs"), id).unwrap();
            }
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::write(self.dirs[0].join("cgroup.kill"), "1").unwrap();
        for dir in &self.dirs {
            wait_until("a cgroup to empty", || fs::remove_dir(dir).is_ok());
        }
    }
}
