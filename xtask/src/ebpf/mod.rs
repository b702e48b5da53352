//! Building and linting the eBPF programs.

mod inputs;
mod room;
mod stack;
pub mod wrapper;

use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::process::{Run, root};
use crate::{system, toolchain};

const TARGET: &str = "bpfel-unknown-none";
/// BTF is derived from debug information, and compare-and-swap needs the v3 instructions. The
/// architecture only selects register layouts for probes, so one object serves every CPU. With
/// the linker's default of copying in order, LLVM clears even 16 bytes by a call that loops over each.
const RUSTFLAGS: &str = concat!(
    r#"--cfg=bpf_target_arch="x86_64" -Cdebuginfo=2 -Clink-arg=--btf -Ctarget-cpu=v3"#,
    " -Clink-arg=--disable-expand-memcpy-in-order"
);
const OBJECT: &str = "throttle-user/bpf/throttle.o";
const INPUTS_HASH: &str = "throttle-user/bpf/inputs.sha256";

/// Writes the object that the binary embeds, and the hash of its inputs.
pub fn build() -> Result<()> {
    fs::create_dir_all(root().join("throttle-user/bpf"))?;
    for (file, contents) in outputs()? {
        // An untouched file spares cargo a rebuild of the binary.
        if !is_current(file, &contents) {
            fs::write(root().join(file), contents)?;
        }
    }
    check_room_as_root()
}

pub fn check() -> Result<()> {
    for (file, contents) in outputs()? {
        ensure!(
            is_current(file, &contents),
            "{file} is not what its sources build: run `cargo xtask build-ebpf`"
        );
    }
    eprintln!("{OBJECT} matches its sources");
    check_room_as_root()
}

pub fn check_room() -> Result<()> {
    room::report(&root().join(OBJECT))
}

fn check_room_as_root() -> Result<()> {
    system::as_root(env::current_exe()?).arg("check-room").run()
}

pub fn lint() -> Result<()> {
    cargo("clippy")?.args(["--", "-Dwarnings"]).run()
}

fn is_current(file: &str, contents: &[u8]) -> bool {
    fs::read(root().join(file)).is_ok_and(|old| old == contents)
}

fn outputs() -> Result<[(&'static str, Vec<u8>); 2]> {
    let path = toolchain::linker_path()?;
    cargo("build")?.env("PATH", &path).run()?;
    let built = root()
        .join("throttle-ebpf/target")
        .join(TARGET)
        .join("release");
    Command::new("llvm-objcopy")
        .env("PATH", &path)
        .current_dir(&built)
        .args(["--strip-debug", "throttle", "throttle.o"])
        .run()?;
    Ok([
        (OBJECT, fs::read(built.join("throttle.o"))?),
        (INPUTS_HASH, inputs::hash(&root())?.into_bytes()),
    ])
}

fn cargo(subcommand: &str) -> Result<Command> {
    let mut command = toolchain::cargo(&root().join("throttle-ebpf"))?;
    command
        .args([subcommand, "--release", "--locked", "--target", TARGET])
        .args(["--target-dir=target", "-Zbuild-std=core"])
        .env("RUSTFLAGS", RUSTFLAGS)
        // For Clippy too: it builds the `core` that a later build reuses.
        .env("RUSTC_WRAPPER", env::current_exe()?)
        .env(wrapper::MARKER, "1")
        .env("CARGO_INCREMENTAL", "0")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    Ok(command)
}
