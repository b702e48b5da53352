//! Debian 12's Linux 6.1 and QEMU, for the tests that boot a guest.
//!
//! They are unpacked into `target/guest` and never installed, since each would change how the
//! machine boots or displace one of its packages.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, target_dir};
use crate::system;

/// Named one by one, so that they are unpacked even where they are installed.
const PACKAGES: [&str; 4] = [
    "busybox-static",
    "qemu-system-data",
    "qemu-system-x86",
    "seabios",
];

pub fn fetch() -> Result<()> {
    let dir = target_dir().join("guest");
    if dir.exists() {
        return Ok(());
    }
    system::update_package_lists()?;
    fs::create_dir_all(target_dir())?;
    let downloads = tempfile::tempdir_in(target_dir())?;
    Command::new("apt-get")
        .args(["download", "-qq", &newest_kernel()?])
        .args(with_missing_dependencies(&PACKAGES)?)
        .current_dir(&downloads)
        .run()?;

    let unpacked = tempfile::tempdir_in(target_dir())?;
    for package in fs::read_dir(&downloads)? {
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&package?.path(), unpacked.path()])
            .run()?;
    }
    Ok(fs::rename(unpacked.keep(), dir)?)
}

fn newest_kernel() -> Result<String> {
    let listing = Command::new("apt-cache")
        .args(["search", "--names-only"])
        .arg(r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64$")
        .read()?;
    let newest = listing
        .lines()
        .filter_map(|line| line.split(' ').next())
        .max_by_key(|name| (name.len(), *name))
        .context("apt offers no Linux 6.1, which Debian 12 has")?;
    Ok(newest.to_owned())
}

fn with_missing_dependencies(packages: &[&str]) -> Result<Vec<String>> {
    let plan = Command::new("apt-get")
        .args(["install", "--simulate", "--reinstall", "-qq"])
        .arg("--no-install-recommends")
        .args(packages)
        .read()?;
    let names = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    Ok(names.map(str::to_owned).collect())
}
