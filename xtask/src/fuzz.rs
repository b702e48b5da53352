//! Running the targets in `fuzz` under libFuzzer, on stable Rust.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, cargo_in, choose, root};

/// What `cargo fuzz` passes, less the sanitizer: that needs nightly, and the parsers are safe code.
const RUSTFLAGS: &str = "--cfg=fuzzing -Cdebug-assertions -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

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
    let host = Command::new("rustc").arg("--print=host-tuple").read()?;
    // Naming the target keeps the flags from build scripts, which have no libFuzzer to link.
    cargo_in(&dir)
        .args(["build", "--release", "--locked", "--target-dir=target"])
        .args(["--target", &host])
        .env("RUSTFLAGS", RUSTFLAGS)
        .run()?;

    for name in names {
        let (corpus, artifacts) = (format!("corpus/{name}"), format!("artifacts/{name}/"));
        fs::create_dir_all(dir.join(&corpus))?;
        fs::create_dir_all(dir.join(&artifacts))?;
        let present = |path: String| dir.join(&path).exists().then_some(path);
        Command::new(dir.join("target").join(&host).join("release").join(&name))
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
