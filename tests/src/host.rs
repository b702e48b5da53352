//! One simulated machine.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{panic, thread};

use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use tempfile::TempDir;

use crate::{require, succeed};

/// A network namespace and a scratch directory. It shares everything else with the test, so pins
/// are visible from both sides.
pub struct Host {
    namespace: Arc<File>,
    dir: TempDir,
}

impl Host {
    /// A host with only its loopback interface.
    pub fn new() -> Self {
        let namespace = thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .expect("this test needs root: use `cargo xtask test`");
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let host = Self {
            namespace: Arc::new(namespace.join().unwrap()),
            dir: tempfile::Builder::new()
                .prefix("throttle-")
                // Some servers drop root.
                .permissions(Permissions::from_mode(0o755))
                .tempdir()
                .unwrap(),
        };
        // Duplicate address detection would hold up the first IPv6 packets for a second or two.
        host.sysctl("net.ipv6.conf.default.accept_dad", "0");
        host.ip("link set lo up");
        host
    }

    /// Runs `work` on a thread inside the namespace. Sockets and threads made there stay inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let inside = scope.spawn(|| {
                setns(&*self.namespace, CloneFlags::CLONE_NEWNET).unwrap();
                work()
            });
            inside
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }

    /// A command that will run inside the namespace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace = Arc::clone(&self.namespace);
        let mut command = Command::new(program);
        // A proxy of the real machine is out of reach from here.
        for name in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        // SAFETY: `setns` is async-signal-safe.
        unsafe { command.pre_exec(move || Ok(setns(&*namespace, CloneFlags::CLONE_NEWNET)?)) };
        command
    }

    /// Runs each line as arguments of `ip`, and returns what they printed.
    #[track_caller]
    pub fn ip(&self, lines: &str) -> String {
        let ip = require("ip", "iproute2");
        let mut printed = String::new();
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            printed += &succeed(self.command(&ip).args(line.split_whitespace()));
        }
        printed
    }

    pub fn sysctl(&self, key: &str, value: &str) {
        self.enter(|| {
            fs::write(Path::new("/proc/sys").join(key.replace('.', "/")), value).unwrap();
        });
    }

    /// Makes `device` compute and verify checksums, which veth otherwise skips.
    pub fn disable_offloads(&self, device: &str) {
        succeed(
            self.command(require("ethtool", "ethtool"))
                .args(["-K", device, "tx", "off", "rx", "off"]),
        );
    }

    /// Joins two hosts with a veth pair, and brings both ends up.
    pub fn connect(&self, device: &str, peer: &Self, peer_device: &str) {
        let there = peer.namespace_path();
        self.ip(&format!(
            "link add {device} up type veth peer name {peer_device} netns {}",
            there.display()
        ));
        peer.ip(&format!("link set {peer_device} up"));
    }

    /// For `ip … netns PATH` and `nsenter --net=PATH`.
    pub fn namespace_path(&self) -> PathBuf {
        format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            self.namespace.as_raw_fd()
        )
        .into()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the scratch directory, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, contents).unwrap();
        path
    }
}

/// The namespace, as the model server and the load take it.
impl AsFd for Host {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.namespace.as_fd()
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // There is a mount only if a daemon was killed.
        let _ = umount2(&self.run_dir().join("bpf"), MntFlags::MNT_DETACH);
    }
}
