//! The static binary and the Debian package, in `target/package`.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cross;
use crate::process::{Run, cargo_in, root, target_dir};

/// Files of the checkout, or the files of one of its folders, and the folder they go to.
const CONTENTS: &[(&str, &str)] = &[
    ("packaging/debian/conffiles", "DEBIAN"),
    ("packaging/debian/postinst", "DEBIAN"),
    ("packaging/debian/postrm", "DEBIAN"),
    ("packaging/debian/prerm", "DEBIAN"),
    ("packaging/throttle.toml", "etc/throttle"),
    ("packaging/systemd", "lib/systemd/system"),
    ("packaging/auto.conf", "usr/share/throttle"),
    ("packaging/debian/copyright", "usr/share/doc/throttle"),
    ("LICENSE-MIT", "usr/share/doc/throttle"),
    ("CHANGELOG.md", "usr/share/doc/throttle"),
    ("docs", "usr/share/doc/throttle"),
    ("monitoring", "usr/share/throttle"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/throttle"),
    ("fish", "usr/share/fish/vendor_completions.d/throttle.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_throttle"),
];

#[derive(clap::Args, Default)]
pub struct Args {
    /// The CPU to build for; by default this machine's
    #[arg(long, value_parser = ["x86_64", "aarch64"])]
    arch: Option<String>,
    /// Pack this binary, built for this machine, instead of building one
    #[arg(long, conflicts_with = "arch")]
    binary: Option<PathBuf>,
}

/// Returns the binary that went into the package.
pub fn build(args: Args) -> Result<PathBuf> {
    let arch = args.arch.as_deref().unwrap_or(ARCH);
    let out = target_dir().join("package");
    fs::create_dir_all(&out)?;
    let binary = out.join(format!("throttle-{arch}"));
    fs::copy(args.binary.map_or_else(|| build_static(arch), Ok)?, &binary)?;
    // The manual and the completions come from a binary that runs here.
    let native = if arch == ARCH {
        binary.clone()
    } else {
        build_unoptimised()?
    };

    let debian_arch = if arch == "aarch64" { "arm64" } else { "amd64" };
    let version = env!("CARGO_PKG_VERSION");
    let tree = tempfile::tempdir_in(&out)?;
    lay_out(tree.path(), &binary, &native)?;
    let control = fs::read_to_string(root().join("packaging/debian/control"))?;
    let control = control
        .replace("@VERSION@", version)
        .replace("@ARCHITECTURE@", debian_arch);
    fs::write(tree.path().join("DEBIAN/control"), control)?;
    Command::new("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(tree.path())
        .run()?;

    let package = out.join(format!("throttle_{version}_{debian_arch}.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .args([tree.path(), &package])
        .read()?;
    eprintln!("wrote {} and {}", binary.display(), package.display());
    Ok(binary)
}

fn build_unoptimised() -> Result<PathBuf> {
    cargo_in(&root())
        .args(["build", "--locked", "--bin=throttle"])
        .run()?;
    Ok(target_dir().join("debug/throttle"))
}

fn build_static(arch: &str) -> Result<PathBuf> {
    let (mut cargo, out) = cross::cargo("rustc", arch)?;
    // Only the last crate gets the flags, so dependencies that are built already are reused.
    cargo
        .args(["--release", "--package=throttle-user", "--bin=throttle"])
        .args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"])
        .run()?;
    Ok(out.join("release/throttle"))
}

fn lay_out(tree: &Path, binary: &Path, native: &Path) -> Result<()> {
    let place = |name: &str| -> Result<PathBuf> {
        let path = tree.join(name);
        fs::create_dir_all(path.parent().context("no parent folder")?)?;
        Ok(path)
    };
    for (from, to) in CONTENTS {
        copy_into(&root().join(from), &tree.join(to))
            .with_context(|| format!("cannot copy {from}"))?;
    }
    let installed = place("usr/bin/throttle")?;
    fs::copy(binary, &installed)?;
    fs::set_permissions(installed, fs::Permissions::from_mode(0o755))?;
    for (shell, name) in COMPLETIONS {
        fs::write(
            place(name)?,
            Command::new(native).args(["completions", shell]).read()? + "\n",
        )?;
    }
    let manual = tree.join("usr/share/man/man1");
    fs::create_dir_all(&manual)?;
    Command::new(native).arg("man").arg(&manual).run()?;
    Command::new("gzip").args(["-9nr"]).arg(manual).run()
}

fn copy_into(from: &Path, dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| copy_into(&entry?.path(), dir));
    }
    fs::copy(from, dir.join(from.file_name().context("no file name")?))?;
    Ok(())
}
