//! An emulated machine with no network, whose only disk is its initramfs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use throttle_tests::{Process, require, stdout, succeed, target_dir};

/// Each after those that it needs.
#[rustfmt::skip]
const MODULES: [&str; 17] = [
    "drivers/net/tun", "drivers/net/veth", "net/sched/cls_bpf", "net/sched/sch_ingress",
    "net/llc/llc", "net/802/stp", "net/bridge/bridge",
    "net/ipv4/ip_tunnel", "net/ipv4/tunnel4", "net/ipv4/ipip",
    "net/ipv4/udp_tunnel", "net/ipv6/ip6_udp_tunnel", "net/ipv4/fou",
    "net/ipv4/inet_diag", "net/ipv4/tcp_diag", "net/ipv4/udp_diag", "net/unix/unix_diag",
];
/// Only a guest that hangs takes this long.
const TIME_LIMIT: &str = "6m";
const PASSED: &str = "the guest's script passed";

const SCRIPT_SERVICE: &str = "[Service]\nExecStart=/run-script\n";

struct Model {
    /// Under `target`, and the task that fills it.
    folder: (&'static str, &'static str),
    qemu: &'static str,
    options: &'static str,
    console: &'static str,
}

const X86_64: Model = Model {
    folder: ("guest", "fetch-guest"),
    qemu: "qemu-system-x86_64",
    options: "",
    console: "ttyS0",
};
const AARCH64: Model = Model {
    folder: ("guest-aarch64", "aarch64"),
    qemu: "qemu-system-aarch64",
    options: "-machine virt -cpu neoverse-n1",
    console: "ttyAMA0",
};

pub struct Machine {
    model: Model,
    dir: TempDir,
    /// Where Linux, QEMU and busybox are unpacked.
    packages: PathBuf,
}

impl Machine {
    /// It borrows `ip` and `tc` from this machine.
    pub fn new() -> Self {
        let machine = Self::of(X86_64);
        for program in ["ip", "tc"] {
            machine.add_program(&require(program, "iproute2"), &format!("usr/bin/{program}"));
        }
        machine
    }

    pub fn aarch64() -> Self {
        let machine = Self::of(AARCH64);
        for (from, to) in [
            ("bin/ip", "usr/bin"),
            ("sbin/tc", "usr/bin"),
            ("lib/ld-linux-aarch64.so.1", "usr/lib"),
            ("lib/aarch64-linux-gnu", "usr/lib"),
            ("usr/lib/aarch64-linux-gnu", "usr/lib"),
        ] {
            let paths = [machine.packages.join(from), machine.root().join(to)];
            succeed(Command::new("cp").arg("-a").args(paths));
        }
        machine
    }

    fn of(model: Model) -> Self {
        let (folder, task) = model.folder;
        let packages = target_dir().join(folder);
        assert!(
            packages.exists(),
            "{} is missing: run `cargo xtask {task}`",
            packages.display()
        );
        let machine = Self {
            model,
            dir: tempfile::tempdir().unwrap(),
            packages,
        };
        for name in ["bin", "sbin", "lib", "lib64"] {
            fs::create_dir_all(machine.root().join("usr").join(name)).unwrap();
            symlink(format!("usr/{name}"), machine.root().join(name)).unwrap();
        }
        machine.copy(&machine.packages.join("bin/busybox"), "bin/busybox");
        let modules = machine.packages.join("lib/modules").join(machine.release());
        for (position, module) in MODULES.iter().enumerate() {
            let file = modules.join(format!("kernel/{module}.ko"));
            machine.copy(&file, &format!("modules/{position:02}.ko"));
        }
        machine.write("init", include_str!("init.sh"));
        machine
    }

    /// Copies a program of this host, with the libraries that it needs.
    pub fn add_program(&self, program: &Path, name: &str) {
        self.copy(program, name);
        let libraries = stdout(&Command::new("ldd").arg(program).output().unwrap());
        for library in libraries
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('/'))
        {
            self.copy(&Path::new("/").join(library), library);
        }
    }

    /// Unpacks a Debian package, with its scripts in `/package`.
    pub fn unpack(&self, package: &Path) {
        let tree = self.dir.path().join("package");
        succeed(
            Command::new("dpkg-deb")
                .arg("--raw-extract")
                .args([package, &tree]),
        );
        for (from, to) in [
            ("DEBIAN", "package"),
            ("etc", "etc"),
            ("lib", "usr/lib"),
            ("usr", "usr"),
        ] {
            succeed(
                Command::new("cp")
                    .arg("-aT")
                    .args([tree.join(from), self.root().join(to)]),
            );
        }
    }

    /// Boots, runs a shell script as root, and fails with the console's text unless it succeeds.
    pub fn run(self, script: &str) {
        self.boot(script, "/run-script");
    }

    pub fn run_under_systemd(self, script: &str) {
        self.add_program(
            &require("/lib/systemd/systemd", "systemd"),
            "lib/systemd/systemd",
        );
        self.add_program(&require("systemctl", "systemd"), "bin/systemctl");
        for target in ["sysinit", "basic"] {
            self.write(&format!("lib/systemd/system/{target}.target"), "[Unit]\n");
        }
        self.write("lib/systemd/system/script.service", SCRIPT_SERVICE);
        self.boot(script, "/lib/systemd/systemd");
    }

    fn boot(self, script: &str, first_program: &str) {
        self.write("script", script);
        self.write(
            "run-script",
            &format!("#!/bin/sh\n/script && echo \"{PASSED}\"\npoweroff -f\n"),
        );
        let (initramfs, console) = (
            self.dir.path().join("initramfs"),
            self.dir.path().join("console"),
        );
        let mut cpio = Command::new("sh");
        cpio.args(["-c", "find . | \"$0\" --quiet -o -H newc"])
            .arg(require("cpio", "cpio"));
        succeed(
            cpio.current_dir(self.root())
                .stdout(File::create(&initramfs).unwrap()),
        );

        let mut qemu = Command::new("timeout");
        qemu.arg(TIME_LIMIT)
            .arg(self.packages.join("usr/bin").join(self.model.qemu))
            .args(self.model.options.split_whitespace());
        let libraries =
            ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|dir| self.packages.join(dir));
        qemu.env("LD_LIBRARY_PATH", std::env::join_paths(&libraries).unwrap());
        qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.packages.join(firmware));
        }
        qemu.args([
            "-accel",
            "tcg",
            "-m",
            "1G",
            "-nodefaults",
            "-display",
            "none",
            "-no-reboot",
        ])
        .args(["-serial", &format!("file:{}", console.display())])
        .arg("-kernel")
        .arg(
            self.packages
                .join(format!("boot/vmlinuz-{}", self.release())),
        )
        .arg("-initrd")
        .arg(&initramfs)
        .arg("-append")
        .arg(format!(
            "console={} quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests \
                 systemd.unit=script.service systemd.default_standard_output=tty \
                 systemd.show_status=no -- {first_program}",
            self.model.console
        ));
        let exit = Process::spawn(qemu.stdin(Stdio::null())).wait().unwrap();

        let console = String::from_utf8_lossy(&fs::read(console).unwrap_or_default()).into_owned();
        println!("{console}");
        assert!(
            console.contains(PASSED),
            "the guest's script failed; QEMU: {exit}"
        );
    }

    fn release(&self) -> String {
        let mut releases = fs::read_dir(self.packages.join("lib/modules")).unwrap();
        releases
            .next()
            .unwrap()
            .unwrap()
            .file_name()
            .display()
            .to_string()
    }

    fn root(&self) -> PathBuf {
        self.dir.path().join("root")
    }

    fn place(&self, name: &str) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn copy(&self, from: &Path, name: &str) {
        fs::copy(from, self.place(name))
            .unwrap_or_else(|error| panic!("{}: {error}", from.display()));
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.place(name);
        fs::write(&path, text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
    }
}
