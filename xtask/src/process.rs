//! Running other programs, and where things are.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> PathBuf {
    let compiled_in = env!("CARGO_MANIFEST_DIR");
    let mut dir = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or(compiled_in.into()));
    dir.pop();
    dir
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where fetched tools are kept, for all checkouts.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    let dir = base.join("throttle");
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// The names in `dir`, less their extensions: those `wanted`, or all if none is.
pub fn choose(dir: &Path, wanted: &[String]) -> Result<Vec<String>> {
    let mut known = Vec::new();
    for entry in fs::read_dir(dir)? {
        known.extend(
            entry?
                .path()
                .file_stem()
                .map(|stem| stem.display().to_string()),
        );
    }
    known.sort();
    for name in wanted {
        ensure!(
            known.contains(name),
            "{name} is none of: {}",
            known.join(", ")
        );
    }
    known.retain(|name| wanted.is_empty() || wanted.contains(name));
    Ok(known)
}

pub fn cargo_in(dir: &Path) -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(dir);
    // These describe xtask. Build scripts watch some of them, and would run again whenever a
    // build from here follows one from a shell.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Like `run`, and returns what the program printed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        let output = self
            .stdin(Stdio::inherit())
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        ensure!(
            output.status.success(),
            "{program} failed ({})",
            output.status
        );
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}
