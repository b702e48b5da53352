//! Debian 12's Linux 6.1 and QEMU, for the tests that boot a guest.
//!
//! They are unpacked under `target` and never installed, since each would change how the machine
//! boots or displace one of its packages.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, target_dir};
use crate::system;

/// Into `target/guest`. Packages are named one by one, so that they are unpacked even where they
/// are installed.
pub fn fetch() -> Result<()> {
    unpack("guest", |downloads| {
        let apt = Apt::of_this_machine()?;
        let packages = [
            "busybox-static",
            "qemu-system-data",
            "qemu-system-x86",
            "seabios",
        ];
        apt.download_kernel("amd64", downloads)?;
        apt.download(&packages, downloads)
    })
}

/// Into `target/guest-aarch64`, with the programs and libraries that this machine cannot lend it.
pub fn fetch_aarch64() -> Result<()> {
    unpack("guest-aarch64", |downloads| {
        Apt::of_this_machine()?.download(&["qemu-system-arm"], downloads)?;
        let state = tempfile::tempdir_in(target_dir())?;
        let apt = Apt::of_empty_machine("arm64", state.path())?;
        apt.download_kernel("arm64", downloads)?;
        apt.download(&["busybox-static", "iproute2"], downloads)
    })
}

fn unpack(name: &str, download: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let dir = target_dir().join(name);
    if dir.exists() {
        return Ok(());
    }
    fs::create_dir_all(target_dir())?;
    let downloads = tempfile::tempdir_in(target_dir())?;
    download(downloads.path())?;

    let unpacked = tempfile::tempdir_in(target_dir())?;
    for package in fs::read_dir(&downloads)? {
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&package?.path(), unpacked.path()])
            .run()?;
    }
    Ok(fs::rename(unpacked.keep(), dir)?)
}

/// The options of every call.
struct Apt(Vec<String>);

impl Apt {
    fn of_this_machine() -> Result<Self> {
        system::update_package_lists()?;
        Ok(Self(Vec::new()))
    }

    /// Keeps its lists in `state`, so that this machine gains no foreign architecture.
    fn of_empty_machine(architecture: &str, state: &Path) -> Result<Self> {
        let options = [
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            format!("-oDir::State::Lists={}", state.display()),
            format!("-oDir::Cache={}", state.display()),
            "-oDir::State::status=/dev/null".to_owned(),
        ];
        let apt = Self(options.into());
        apt.command("apt-get").args(["update", "-qq"]).run()?;
        Ok(apt)
    }

    fn download_kernel(&self, architecture: &str, dir: &Path) -> Result<()> {
        let listing = (self.command("apt-cache").args(["search", "--names-only"]))
            .arg(format!(
                r"^linux-image-6\.1\.0-[0-9]+-cloud-{architecture}$"
            ))
            .read()?;
        let newest = listing
            .lines()
            .filter_map(|line| line.split(' ').next())
            .max_by_key(|name| (name.len(), *name))
            .context("apt offers no Linux 6.1, which Debian 12 has")?;
        self.download_exactly([newest], dir)
    }

    /// With the dependencies that are not installed.
    fn download(&self, packages: &[&str], dir: &Path) -> Result<()> {
        let plan = (self.command("apt-get"))
            .args(["install", "--simulate", "--reinstall", "-qq"])
            .arg("--no-install-recommends")
            .args(packages)
            .read()?;
        let names = (plan.lines()).filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        self.download_exactly(names, dir)
    }

    fn download_exactly<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        dir: &Path,
    ) -> Result<()> {
        let mut download = self.command("apt-get");
        download
            .args(["download", "-qq"])
            .args(names)
            .current_dir(dir)
            .run()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(&self.0);
        command
    }
}
