//! Root, and Debian packages.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;

/// The words that run a program as root: none if we are root already.
pub fn root_prefix() -> &'static [&'static str] {
    if fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        &[]
    } else {
        &["sudo", "--preserve-env"]
    }
}

pub fn as_root(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("env");
    command.args(root_prefix()).arg(program);
    command
}

/// Installs those of `packages` that are missing, and starts none of their services.
pub fn install(packages: &[&str]) -> Result<()> {
    let missing: Vec<&str> = packages
        .iter()
        .copied()
        .filter(|name| !is_installed(name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing, as root: {}", missing.join(" "));
    apt_install(&missing)
        .with_context(|| format!("cannot install the Debian packages {}", missing.join(" ")))
}

pub fn update_package_lists() -> Result<()> {
    as_root("apt-get").args(["update", "-qq"]).run()
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .output()
        .is_ok_and(|output| output.stdout == b"installed")
}

fn apt_install(packages: &[&str]) -> Result<()> {
    // Package scripts start and enable services through these programs, so stand-ins that do nothing,
    // first on dpkg's path, keep servers off the host without a change to its configuration.
    let stand_ins = tempfile::tempdir()?;
    for name in [
        "invoke-rc.d",
        "deb-systemd-invoke",
        "deb-systemd-helper",
        "update-rc.d",
    ] {
        let path = stand_ins.path().join(name);
        fs::write(&path, "#!/bin/sh\n")?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    let path = format!(
        "DPkg::Path={}:/usr/sbin:/usr/bin:/sbin:/bin",
        stand_ins.path().display()
    );
    update_package_lists()?;
    as_root("env")
        .args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "-qq",
        ])
        .args(["--no-install-recommends", "--no-remove", "-o", &path])
        .args(packages)
        .run()
}
