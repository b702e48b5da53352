//! Stands between cargo and rustc, so that the object is the same wherever it is built.
//!
//! Cargo derives `-C metadata`, and with it every symbol's name, from the absolute path of a
//! dependency outside the workspace, which `throttle-common` is. No flag turns that off.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

/// Set when cargo runs this program as its `RUSTC_WRAPPER`.
pub const MARKER: &str = "XTASK_WRAPS_RUSTC";

pub fn exec_rustc() -> Result<()> {
    let mut words = env::args().skip(1);
    let mut rustc = Command::new(words.next().context("cargo named no compiler")?);
    let mut args: Vec<String> = words.collect();
    if args.iter().any(|arg| arg == super::TARGET)
        && let Some(metadata) = args.iter_mut().find(|arg| arg.starts_with("metadata="))
    {
        let package = format!(
            "{}-{}",
            env::var("CARGO_PKG_NAME")?,
            env::var("CARGO_PKG_VERSION")?
        );
        *metadata = format!("metadata={package}");
        args.push(format!(
            "--remap-path-prefix={}=/{package}",
            env::var("CARGO_MANIFEST_DIR")?
        ));
    }
    Err(rustc.args(args).exec()).context("cannot run rustc")
}
