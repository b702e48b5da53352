//! Real containers on a [`Host`].
//!
//! Podman runs in mount, pid and cgroup namespaces of its own, over empty folders for its state.
//! It makes no cgroup, and every container ends with the value.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::servers::WSGI_APP;
use crate::{Host, Process, require, succeed, wait_until};

const SET_UP: &str = r#"
for folder in /run /var/lib /var/cache /dev/shm /etc/containers; do mount -nt tmpfs state $folder; done
mount -nt cgroup2 -o ro cgroup /sys/fs/cgroup
cp "$0"/containers.conf "$0"/policy.json /etc/containers
touch /run/ready
exec sleep infinity"#;
const CONFIG: &str = r#"
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "crun"
[network]
network_backend = "netavark"
default_subnet = "198.18.88.0/24"
"#;
/// Nothing is pulled, but what was built here may be saved.
const POLICY: &str = r#"{
    "default": [{"type": "reject"}],
    "transports": {"containers-storage": {"": [{"type": "insecureAcceptAnything"}]}}
}"#;

pub struct Podman<'a> {
    host: &'a Host,
    /// `/proc/PID` of the first process in its namespaces.
    init: PathBuf,
    _holder: Process,
}

impl<'a> Podman<'a> {
    pub fn on(host: &'a Host) -> Self {
        host.write("containers.conf", CONFIG);
        host.write("policy.json", POLICY);
        require("podman", "podman");
        let mut unshare = host.command(require("unshare", "util-linux"));
        unshare.args([
            "--mount-proc",
            "--pid",
            "--cgroup",
            "--kill-child",
            "sh",
            "-ec",
            SET_UP,
        ]);
        let holder = Process::spawn(unshare.arg(host.dir()));
        let outer = PathBuf::from(format!("/proc/{}", holder.id()));
        wait_until("Podman's namespaces", || {
            outer.join("root/run/ready").exists()
        });
        let child = fs::read_to_string(outer.join(format!("task/{}/children", holder.id())));
        Self {
            host,
            init: format!("/proc/{}", child.unwrap().trim()).into(),
            _holder: holder,
        }
    }

    /// `podman ARGS`, not yet run. The arguments are split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.host.command(require("nsenter", "util-linux"));
        command.arg("--target").arg(self.init.file_name().unwrap());
        command.args([
            "--mount",
            "--pid",
            "--cgroup",
            "podman",
            "--storage-driver=vfs",
        ]);
        command.args(args.split_whitespace()).env("TMPDIR", "/run");
        command
    }

    /// Starts a container that has this machine's programs, and returns its network namespace.
    pub fn start(&self, name: &str, options: &str, program: &str) -> File {
        let root = self.host.dir().join(name);
        fs::create_dir(&root).unwrap();
        for folder in ["bin", "lib", "lib64"] {
            symlink(format!("usr/{folder}"), root.join(folder)).unwrap();
        }
        fs::write(root.join("app.py"), WSGI_APP).unwrap();
        succeed(&mut self.command(&format!(
            "run --detach --name={name} --hostname={name} --volume=/usr:/usr:ro {options} --rootfs {} {program}",
            root.display()
        )));
        let pid = self.inspect(name, "State.Pid");
        File::open(self.init.join(format!("root/proc/{pid}/ns/net"))).unwrap()
    }

    /// Starts gunicorn on port 8000, with threads to spare.
    pub fn start_app(&self, name: &str, options: &str) {
        require("/usr/bin/gunicorn", "gunicorn");
        self.start(
            name,
            options,
            "/usr/bin/gunicorn --bind=:8000 --threads=32 app",
        );
    }

    pub fn inspect(&self, name: &str, field: &str) -> String {
        let printed =
            succeed(&mut self.command(&format!("inspect --format={{{{.{field}}}}} {name}")));
        printed.trim().to_owned()
    }
}
