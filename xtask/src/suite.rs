//! The demo, the tests and the benches: built as the user, run as root.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo_in, root, target_dir};
use crate::system;

/// What the demo needs to make its network.
const NETWORK_PACKAGES: &[&str] = &["iproute2", "ethtool"];
/// Servers, clients and peers that the tests and benches run.
const TEST_PACKAGES: &[&str] = &[
    "curl",
    "etcd-server",
    "haproxy",
    "nftables",
    "nginx-light",
    "openssl",
    "postgresql",
    "procps",
    "prometheus",
    "python3",
    "python3-grpcio",
    "python3-websockets",
    "redis-server",
    "systemd",
    "tmux",
    "xdp-tools",
];
/// Runs for ten minutes, so only when asked for by name.
pub const SOAK: &str = "soak";

pub fn demo(args: &[String]) -> Result<()> {
    system::install(NETWORK_PACKAGES)?;
    build_binary()?;
    system::as_root(target_dir().join("release/throttle"))
        .arg("demo")
        .args(args)
        .run()
}

pub fn test(args: &[String]) -> Result<()> {
    prepare()?;
    cargo_running_as_root("test")?
        .arg("--no-fail-fast")
        .args(args)
        .run()
}

/// Runs the named benches, or all but the soak, and goes on after one that misses a target.
pub fn bench(names: &[String], args: &[String]) -> Result<()> {
    let mut known = Vec::new();
    for entry in fs::read_dir(root().join("tests/benches"))? {
        known.push(entry?.file_name().display().to_string());
    }
    known.sort();
    for name in names {
        ensure!(
            known.contains(name),
            "no bench is named {name}; there are: {}",
            known.join(", ")
        );
    }
    known.retain(|name| {
        if names.is_empty() {
            name != SOAK
        } else {
            names.contains(name)
        }
    });

    prepare()?;
    let mut cargo = cargo_running_as_root("bench")?;
    cargo.arg("--no-fail-fast");
    for name in &known {
        cargo.args(["--bench", name]);
    }
    cargo.arg("--").args(args).run()
}

fn prepare() -> Result<()> {
    system::install(&[NETWORK_PACKAGES, TEST_PACKAGES].concat())?;
    build_binary()
}

/// With the whole workspace selected, dependencies get the features that the tests turn on, and
/// are compiled once.
pub fn build_binary() -> Result<()> {
    cargo_in(&root())
        .args([
            "build",
            "--release",
            "--locked",
            "--workspace",
            "--bin=throttle",
        ])
        .run()
}

fn cargo_running_as_root(subcommand: &str) -> Result<Command> {
    let mut cargo = cargo_in(&root());
    cargo.args([subcommand, "--profile=release", "--locked", "--workspace"]);
    let sudo = system::root_prefix();
    if !sudo.is_empty() {
        eprintln!("network namespaces and eBPF need root: running the built programs with sudo");
        system::as_root("true")
            .run()
            .context("this task needs root, or sudo")?;
        cargo.arg(format!("--config=target.'cfg(all())'.runner={sudo:?}"));
    }
    Ok(cargo)
}
