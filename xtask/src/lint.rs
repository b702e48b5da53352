//! Every formatter and linter, with warnings as errors.

use std::process::Command;

use anyhow::Result;

use crate::process::{Run, cache_dir, cargo_in, root, target_dir};
use crate::{ebpf, system};

const PYTHON_TOOLS: [&str; 2] = ["ruff==0.12.0", "mypy==1.16.1"];

pub fn all() -> Result<()> {
    for workspace in [".", "throttle-ebpf"] {
        cargo_in(&root().join(workspace))
            .args(["fmt", "--all", "--check"])
            .run()?;
    }
    // The tests' profile, so that macros and C libraries are compiled once.
    cargo_in(&root())
        .args(["clippy", "--release", "--locked", "--workspace"])
        .args(["--all-targets", "--", "-Dwarnings"])
        .run()?;
    ebpf::lint()?;
    python()?;
    shell()
}

fn python() -> Result<()> {
    let tools = cache_dir()?.join(PYTHON_TOOLS.join("-").replace("==", "-"));
    if !tools.join("bin/mypy").exists() {
        system::install(&["python3-venv"])?;
        Command::new("/usr/bin/python3")
            .args(["-m", "venv"])
            .arg(&tools)
            .run()?;
        Command::new(tools.join("bin/pip"))
            .args(["install", "--quiet"])
            .args(PYTHON_TOOLS)
            .run()?;
    }
    let files = tracked(&["*.py"])?;
    let tool = |name: &str| {
        let mut command = Command::new(tools.join("bin").join(name));
        command.current_dir(root());
        command
    };
    tool("ruff")
        .args(["check", "--no-cache"])
        .args(&files)
        .run()?;
    // Each script is a program of its own, and the libraries that it imports are Debian's.
    files.iter().try_for_each(|file| {
        tool("mypy")
            .args(["--strict", "--ignore-missing-imports", "--cache-dir"])
            .arg(target_dir().join("mypy"))
            .arg(file)
            .run()
    })
}

fn shell() -> Result<()> {
    system::install(&["shellcheck"])?;
    let files = tracked(&["*.sh", ".ci/run", "packaging/debian/p*"])?;
    Command::new("shellcheck")
        .current_dir(root())
        .args(files)
        .run()
}

fn tracked(patterns: &[&str]) -> Result<Vec<String>> {
    let listing = Command::new("git")
        .current_dir(root())
        .args(["ls-files", "--"])
        .args(patterns)
        .read()?;
    Ok(listing.lines().map(str::to_owned).collect())
}
