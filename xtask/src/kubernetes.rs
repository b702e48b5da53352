//! Kubernetes and Helm, from conda-forge, for the test that needs them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, cache_dir};

const VERSION: &str = "1.34.3";

/// Returns the folder of the programs.
pub fn fetch() -> Result<PathBuf> {
    let prefix = cache_dir()?.join(format!("kubernetes-{VERSION}"));
    if !prefix.join("bin/helm").exists() {
        Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--quiet",
                "--channel=conda-forge",
                "--prefix",
            ])
            .arg(&prefix)
            .args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={VERSION}")))
            .arg("kubernetes-helm=3")
            .run()
            .context("micromamba cannot fetch Kubernetes from conda-forge")?;
    }
    Ok(prefix.join("bin"))
}
