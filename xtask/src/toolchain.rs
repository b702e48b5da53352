//! The pinned compiler, LLVM, linker and `core` sources, fetched when missing.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, cache_dir, cargo_in};
use crate::system;

pub const RUST: &str = "1.95.0";
pub const BPF_LINKER: &str = "0.13.0";
/// The linker reads rustc's bitcode, so this must be the LLVM that `RUST` was built with.
const LLVM: &str = "22";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// `cargo` of the pinned Rust, set up to build `core` for a target that ships none.
pub fn cargo(dir: &Path) -> Result<Command> {
    let mut command = cargo_in(dir);
    let mut rustc = Command::new("rustc");
    let version = Command::new("rustc").arg("--version").read()?;
    if !version.starts_with(&format!("rustc {RUST} ")) {
        Command::new("rustup")
            .args([
                "toolchain",
                "install",
                RUST,
                "--profile=minimal",
                "--component=rust-src,clippy",
            ])
            .run()
            .with_context(|| format!("the eBPF programs are built with Rust {RUST}"))?;
        command.env("RUSTUP_TOOLCHAIN", RUST);
        rustc.env("RUSTUP_TOOLCHAIN", RUST);
    }
    let sysroot = PathBuf::from(rustc.args(["--print", "sysroot"]).read()?);
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_sources(&sysroot)?);
    Ok(command)
}

fn library_sources(sysroot: &Path) -> Result<PathBuf> {
    let cached = cache_dir()?.join(format!("rust-src-{RUST}"));
    if let Some(found) = [sysroot, &cached]
        .map(|dir| dir.join(LIBRARY))
        .into_iter()
        .find(|dir| dir.exists())
    {
        return Ok(found);
    }
    if Command::new("rustup")
        .args(["component", "add", "rust-src"])
        .run()
        .is_ok()
    {
        return Ok(sysroot.join(LIBRARY));
    }
    Command::new("micromamba")
        .args([
            "create",
            "--yes",
            "--quiet",
            "--channel=conda-forge",
            "--no-deps",
            "--prefix",
        ])
        .arg(&cached)
        .arg(format!("rust-src={RUST}"))
        .run()
        .context("neither rustup nor conda-forge could supply rust-src")?;
    Ok(cached.join(LIBRARY))
}

pub fn llvm_bin() -> PathBuf {
    llvm_dir().join("bin")
}

fn llvm_dir() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}").into()
}

/// A search path that starts with the pinned `bpf-linker` and LLVM's tools.
pub fn linker_path() -> Result<OsString> {
    let llvm = llvm_dir();
    let linker = cache_dir()?.join(format!("bpf-linker-{BPF_LINKER}"));
    let inherited = env::var_os("PATH").unwrap_or_default();
    let first = [linker.join("bin"), llvm_bin()];
    let path = env::join_paths(first.into_iter().chain(env::split_paths(&inherited)))?;

    system::install(&[&format!("llvm-{LLVM}")])?;
    if !linker.join("bin/bpf-linker").exists() {
        system::install(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")])?;
        Command::new("cargo")
            .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER])
            // It only drives LLVM, so optimising it buys nothing.
            .args([
                "--debug",
                "--no-default-features",
                &format!("--features=llvm-{LLVM}"),
                "--root",
            ])
            .arg(&linker)
            .env("PATH", &path)
            .env("LLVM_PREFIX", &llvm)
            .run()?;
    }
    Ok(path)
}
