//! The demo, the tests and the benches: built as the user, run as root.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, cargo_in, choose, root, target_dir};
use crate::{cross, grpc, guest, kubernetes, lanes, package, system};

/// Servers, clients and peers that the tests and benches run.
const TEST_PACKAGES: &[&str] = &[
    "apache2",
    "caddy",
    "chromium",
    "cpio",
    "crun",
    "curl",
    "default-jdk-headless",
    "etcd-server",
    "ethtool",
    "g++",
    "golang-go",
    "gunicorn",
    "haproxy",
    "iproute2",
    "iptables",
    "netavark",
    "nftables",
    "nghttp2-client",
    "nginx-light",
    "nodejs",
    "openssh-server",
    "openssl",
    "php-fpm",
    "podman",
    "postgresql",
    "procps",
    "prometheus",
    "python3",
    "python3-grpcio",
    "python3-websockets",
    "redis-server",
    "systemd",
    "tmux",
    "util-linux",
    "uwsgi",
    "uwsgi-plugin-python3",
    "wrk",
    "xdp-tools",
];
/// The servers of `bench stacks`, which are too large to fetch for every run of the tests.
const STACK_PACKAGES: &[&str] = &[
    "libtomcat10-embed-java",
    "libtomcat10-java",
    "node-express",
    "python3-django",
];
const NODE_PACKAGES: &[&str] = &["containerd", "containernetworking-plugins", "runc"];
/// Runs for ten minutes, so only when asked for by name.
pub const SOAK: &str = "soak";
/// Needs programs that Debian lacks, so likewise.
pub const KUBERNETES: &str = "kubernetes";

pub fn demo(args: &[String]) -> Result<()> {
    system::as_root(build_binary()?)
        .arg("demo")
        .args(args)
        .run()
}

/// Tests the static binary that is shipped.
pub fn test(args: &[String]) -> Result<()> {
    system::install(TEST_PACKAGES)?;
    let shipped = package::build(package::Args::default())?;
    if let Err(error) = guest::fetch() {
        eprintln!("the tests on Linux 6.1 will fail: {error:#}");
    }
    let cargo_test = || {
        let mut cargo = cargo_running_as_root("test")?;
        cargo.env("THROTTLE_BINARY", &shipped).arg("--no-fail-fast");
        // Optimising the tests themselves would take longer than running them.
        cargo.args(
            ["throttle-tests", "xtask"]
                .map(|name| format!("--config=profile.release.package.{name}.opt-level=0")),
        );
        Ok(cargo)
    };
    if !args.is_empty() {
        return cargo_test()?.args(args).run();
    }
    cargo_test()?.arg("--no-run").run()?;
    lanes::run(cargo_test)
}

/// Builds the binary and the host tests for aarch64, and runs them in an emulated guest.
pub fn aarch64() -> Result<()> {
    system::install(&["cpio"])?;
    guest::fetch_aarch64()?;
    let (mut cargo, out) = cross::cargo("build", "aarch64")?;
    // Optimising would take far longer than the run. The standard library's own checks are off, since
    // the guest is slow enough.
    let messages = cargo
        .args(["--config=profile.dev.debug-assertions=false", "--workspace"])
        .args(["--bin=throttle", "--test=hosts"])
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let tests = (messages.split(r#""executable":""#).skip(1))
        .filter_map(|rest| rest.split('"').next())
        .find(|path| path.contains("/hosts-"))
        .context("cargo named no executable of the tests")?;
    let binary = out.join("debug/throttle");
    cargo_running_as_root("test")?
        .envs([("AARCH64_BINARY", binary), ("AARCH64_TESTS", tests.into())])
        .args([
            "--test=hosts",
            "--",
            "--ignored",
            "--nocapture",
            "guest::aarch64",
        ])
        .run()
}

/// Runs the named benches, or all but those two, and goes on after one that misses a target.
pub fn bench(names: &[String], args: &[String]) -> Result<()> {
    let mut chosen = choose(&root().join("tests/benches"), names)?;
    chosen.retain(|name| ![SOAK, KUBERNETES].contains(&name.as_str()) || !names.is_empty());
    system::install(TEST_PACKAGES)?;
    if chosen.iter().any(|name| name == "stacks") {
        system::install(STACK_PACKAGES)?;
    }
    build_binary()?;
    let mut cargo = cargo_running_as_root("bench")?;
    if chosen.iter().any(|name| name == KUBERNETES) {
        system::install(NODE_PACKAGES)?;
        cargo.env("KUBERNETES_PROGRAMS", kubernetes::fetch()?);
        // The image holds nothing but the static binary.
        cargo.env("THROTTLE_BINARY", package::build(package::Args::default())?);
    }
    if chosen.iter().any(|name| name == grpc::BENCH) {
        cargo.env("HTTPWG", grpc::fetch()?);
        cargo.env("NGHTTP2_LIBRARY", grpc::fetch_nghttp2()?);
    }
    cargo.arg("--no-fail-fast");
    for name in &chosen {
        cargo.args(["--bench", name]);
    }
    cargo.arg("--").args(args).run()
}

/// With the whole workspace selected, dependencies get the features that the tests turn on, and
/// are compiled once.
fn build_binary() -> Result<PathBuf> {
    cargo_in(&root())
        .args([
            "build",
            "--release",
            "--locked",
            "--workspace",
            "--bin=throttle",
        ])
        .run()?;
    Ok(target_dir().join("release/throttle"))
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
