//! Running cargo for this machine's CPU or another.

use std::env::consts::ARCH;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::{cargo_in, root, target_dir};
use crate::{system, toolchain};

/// `cargo SUBCOMMAND` for `arch`, and the folder under which each profile has its own.
pub fn cargo(subcommand: &str, arch: &str) -> Result<(Command, PathBuf)> {
    let words = [subcommand, "--locked"];
    if arch == ARCH {
        let mut cargo = cargo_in(&root());
        cargo.args(words);
        return Ok((cargo, target_dir()));
    }
    let (target, gnu) = (
        format!("{arch}-unknown-linux-gnu"),
        format!("{arch}-linux-gnu"),
    );
    let libc = if arch == "aarch64" {
        "libc6-dev-arm64-cross"
    } else {
        "libc6-dev-amd64-cross"
    };
    // The tests link libFuzzer, which is C++.
    system::install(&[&format!("g++-{}", gnu.replace('_', "-")), libc])?;
    // Building the standard library takes a minute, and needs no download per target.
    let mut cargo = toolchain::cargo(&root())?;
    // Its environment would make cargo rebuild what the native build shares with it.
    let out = target_dir().join("cross");
    cargo.env("CARGO_TARGET_DIR", &out).args(words).args([
        "-Zbuild-std".to_owned(),
        format!("--target={target}"),
        format!("--config=target.{target}.linker='{gnu}-gcc'"),
    ]);
    Ok((cargo, out.join(target)))
}
