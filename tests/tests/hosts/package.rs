//! What `cargo xtask package` makes, installed under a root of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use throttle_tests::{Host, repository, require, stderr, succeed, target_dir};

pub fn debian_package() -> PathBuf {
    let architecture = succeed(Command::new("dpkg").arg("--print-architecture"));
    let name = format!(
        "throttle_{}_{}.deb",
        env!("CARGO_PKG_VERSION"),
        architecture.trim()
    );
    let path = target_dir().join("package").join(name);
    assert!(
        path.exists(),
        "{} is not built: use `cargo xtask test`",
        path.display()
    );
    path
}

fn dpkg(root: &Path) -> Command {
    let mut dpkg = Command::new("dpkg");
    dpkg.arg("--root")
        .arg(root)
        .args(["--force-script-chrootless", "--log=/dev/null"]);
    dpkg
}

fn install(root: &Path) {
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    succeed(dpkg(root).arg("--install").arg(debian_package()));
}

#[test]
fn the_package_runs_with_no_library_keeps_an_edited_config_and_purges_cleanly() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path();
    install(root);
    let check = || {
        let mut chroot = Command::new(require("chroot", "coreutils"));
        succeed(chroot.arg(root).args([
            "/usr/bin/throttle",
            "check",
            "/etc/throttle/throttle.toml",
        ]))
    };
    check();
    for file in [
        "usr/share/man/man1/throttle.1.gz",
        "usr/share/man/man1/throttle-run.1.gz",
        "usr/share/bash-completion/completions/throttle",
        "usr/share/zsh/vendor-completions/_throttle",
        "usr/share/doc/throttle/install.md",
        "usr/share/doc/throttle/CHANGELOG.md",
    ] {
        assert!(
            fs::metadata(root.join(file)).is_ok_and(|found| found.len() > 100),
            "{file}"
        );
    }

    // Settings that are commented out have no space after the mark.
    let config = root.join("etc/throttle/throttle.toml");
    let edited = fs::read_to_string(&config)
        .unwrap()
        .replace("\n# ", "\n## ")
        .replace("\n#", "\n");
    fs::write(&config, &edited).unwrap();
    install(root);
    assert_eq!(fs::read_to_string(&config).unwrap(), edited);
    assert!(check().contains("1 service"));

    fs::create_dir_all(root.join("var/lib/throttle")).unwrap();
    succeed(dpkg(root).args(["--purge", "throttle"]));
    for gone in ["usr", "etc/throttle", "var/lib/throttle"] {
        assert!(!root.join(gone).exists(), "{gone}");
    }
}

#[test]
fn systemd_finds_the_units_sound_and_the_service_confined() {
    let dir = tempfile::tempdir().unwrap();
    install(dir.path());
    let units = dir.path().join("lib/systemd/system");
    for target in [
        "sysinit",
        "basic",
        "network-online",
        "multi-user",
        "local-fs",
    ] {
        fs::write(units.join(format!("{target}.target")), "[Unit]\n").unwrap();
    }
    for analysis in [
        &["verify", "--man=no", "run-throttle-bpf.mount"][..],
        // An exposure of 3 in 10; a service with no sandbox has 9.6.
        &["security", "--offline=yes", "--threshold=30"],
    ] {
        let mut command = Command::new(require("systemd-analyze", "systemd"));
        command.arg("--root").arg(dir.path()).args(analysis);
        let output = command.arg("throttle.service").output().unwrap();
        assert!(
            output.status.success() && stderr(&output).is_empty(),
            "{output:?}"
        );
    }
}

#[test]
fn the_daemon_sets_config_is_valid() {
    let config = repository().join("packaging/kubernetes/throttle.toml");
    Host::new().throttle(&["check", "--auto", config.to_str().unwrap()]);
}
