//! Running the targets in `fuzz` under libFuzzer, on stable Rust.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, cargo_in, choose, root, target_dir};
use crate::system;

#[derive(clap::Args)]
pub struct Args {
    /// Files of `fuzz/fuzz_targets`; by default all
    names: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 60)]
    seconds: u32,
}

pub fn run(args: &Args) -> Result<()> {
    let dir = root().join("fuzz");
    let names = choose(&dir.join("fuzz_targets"), &args.names)?;
    system::install(&["g++"])?;
    cargo_in(&root())
        .args(["build", "--release", "--locked", "--workspace"])
        .args(names.iter().map(|name| format!("--bin={name}")))
        .env("RUSTC_WORKSPACE_WRAPPER", dir.join("instrument.sh"))
        .run()?;

    for name in names {
        let (corpus, artifacts) = (format!("corpus/{name}"), format!("artifacts/{name}/"));
        fs::create_dir_all(dir.join(&corpus))?;
        fs::create_dir_all(dir.join(&artifacts))?;
        let present = |path: String| dir.join(&path).exists().then_some(path);
        Command::new(target_dir().join("release").join(&name))
            .current_dir(&dir)
            .arg(format!("-max_total_time={}", args.seconds))
            .arg(format!("-artifact_prefix={artifacts}"))
            .args(present(format!("{name}.dict")).map(|path| format!("-dict={path}")))
            .arg(corpus)
            .args(present(format!("seeds/{name}")))
            .run()
            .with_context(|| format!("the input that failed is in fuzz/{artifacts}"))?;
    }
    Ok(())
}
