//! A real kubelet with containerd and the bridge plugin, on the testbed's server, in namespaces that keep it from
//! changing the machine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use throttle::api::{Client, Status};
use throttle_tests::{
    Host, Podman, Process, SERVER4, binary, repository, require, succeed, wait_until,
};

use crate::cluster::{Cluster, PODS, program};

/// The name in the kustomization, and its tag.
pub const IMAGE: &str = "registry.example.com/throttle";
const TAG: &str = env!("CARGO_PKG_VERSION");
/// It has the application, and takes its interpreter from the node's `/usr`.
pub const APP_IMAGE: &str = "localhost/app:1";
const PAUSE_IMAGE: &str = "localhost/pause:1";

pub struct Node<'a> {
    host: &'a Host,
    holder: Option<Process>,
    /// Its file system, as this process reaches it.
    root: PathBuf,
}

impl<'a> Node<'a> {
    pub fn start(host: &'a Host, cluster: &Cluster) -> Self {
        build_images(host);
        configure(host);
        let script = host.write("node.sh", include_str!("node.sh"));
        let mut unshare = host.command(require("unshare", "util-linux"));
        unshare
            .args("--mount-proc --pid --ipc --uts --kill-child bash".split(' '))
            .arg(script);
        unshare
            .arg(format!("throttle-test-{}-node", std::process::id()))
            .arg(program("kubelet"));
        unshare
            .args([
                "--config=kubelet.json",
                &format!("--node-ip={SERVER4}"),
                "--kubeconfig",
            ])
            .arg(cluster.kubeconfig());
        let log = File::create(host.dir().join("node.log")).unwrap();
        let holder = Process::spawn(unshare.current_dir(host.dir()).stdout(log));
        let node = Self {
            host,
            root: format!("/proc/{}/root", holder.id()).into(),
            holder: Some(holder),
        };
        wait_until("the node to be ready", || {
            cluster.kubectl("get nodes").contains(" Ready")
        });
        node
    }

    pub fn run_dir(&self) -> PathBuf {
        self.root.join("run/throttle")
    }

    /// `None` while no daemon runs.
    pub fn status(&self) -> Option<Status> {
        Client::new(&self.run_dir()).ok()?.status().ok()
    }

    pub fn throttle(&self, args: &str) {
        succeed(
            Command::new(binary())
                .env("THROTTLE_RUN_DIR", self.run_dir())
                .args(args.split(' ')),
        );
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["containerd.log", "kubelet.log"] {
                let log = fs::read_to_string(self.host.dir().join(name)).unwrap_or_default();
                let last: Vec<_> = log.lines().rev().take(20).collect();
                eprintln!("{name}, from its end:\n{}", last.join("\n"));
            }
        }
        self.holder = None;
        let cgroups = fs::read_to_string(self.host.dir().join("cgroups")).unwrap_or_default();
        for cgroup in cgroups.lines() {
            wait_until("the node's cgroups to empty", || {
                remove_cgroup(cgroup.as_ref())
            });
        }
    }
}

fn remove_cgroup(dir: &Path) -> bool {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut children = entries.map(|it| it.path()).filter(|it| it.is_dir());
    children.all(|it| remove_cgroup(&it)) && fs::remove_dir(dir).is_ok()
}

/// Into `images.tar`.
fn build_images(host: &Host) {
    let architecture = std::env::consts::ARCH;
    fs::create_dir_all(host.dir().join("context/target/package")).unwrap();
    let context = host.dir().join("context");
    fs::copy(
        binary(),
        context.join(format!("target/package/throttle-{architecture}")),
    )
    .unwrap();
    host.write("context/app.py", include_str!("app.py"));
    let source = host.write(
        "pause.c",
        "#include <unistd.h>\nint main(void) { for (;;) pause(); }",
    );
    succeed(
        Command::new(require("cc", "gcc"))
            .args(["-static", "-o"])
            .args([context.join("pause"), source]),
    );
    fs::create_dir(context.join("links")).unwrap();
    for folder in ["bin", "lib", "lib64"] {
        std::os::unix::fs::symlink(format!("usr/{folder}"), context.join("links").join(folder))
            .unwrap();
    }

    let shipped = fs::read_to_string(repository().join("packaging/container/Dockerfile")).unwrap();
    let images = [
        (&*format!("{IMAGE}:{TAG}"), &*shipped),
        (
            PAUSE_IMAGE,
            "FROM scratch\nCOPY pause /\nENTRYPOINT [\"/pause\"]",
        ),
        (APP_IMAGE, "FROM scratch\nCOPY links app.py /"),
    ];
    let podman = Podman::on(host);
    for (name, recipe) in images {
        host.write("context/Dockerfile", recipe);
        succeed(
            podman
                .command(&format!(
                    "build --build-arg=ARCH={architecture} --tag={name}"
                ))
                .arg(&context),
        );
    }
    let mut save = podman.command("save --multi-image-archive --output");
    succeed(
        save.arg(host.dir().join("images.tar"))
            .args(images.map(|it| it.0)),
    );
}

fn configure(host: &Host) {
    let networks = host.dir().join("networks");
    fs::create_dir(&networks).unwrap();
    let addresses = json!({"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]});
    let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": addresses});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    host.write("networks/pods.conflist", network.to_string());
    // The one would load a module, and the other write to `/opt`.
    let containerd = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        containerd.snapshotter = "native"
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{}" }}"#,
        networks.display()
    );
    host.write("containerd.toml", containerd);
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "resolvConf": "",
    });
    host.write("kubelet.json", kubelet.to_string());
}
