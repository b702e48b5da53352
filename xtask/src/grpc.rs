//! The other implementations that the bench of gRPC runs.

use std::path::PathBuf;

use anyhow::Result;

use crate::process::{Run, cache_dir, cargo_in};
use crate::system;

pub const BENCH: &str = "grpc";
const PACKAGES: &[&str] = &[
    "default-jdk-headless",
    "golang-go",
    "golang-google-grpc-dev",
    "libgoogle-gson-java",
    "libgrpc-java",
    "libguava-java",
    "libnetty-java",
    "libperfmark-java",
    "nghttp2-server",
];
const HTTPWG_VERSION: &str = "0.2.5";

/// Returns the program of the conformance suite.
pub fn fetch() -> Result<PathBuf> {
    system::install(PACKAGES)?;
    let prefix = cache_dir()?.join(format!("httpwg-{HTTPWG_VERSION}"));
    let program = prefix.join("bin/httpwg");
    if !program.exists() {
        cargo_in(&cache_dir()?)
            .args(["install", "--debug", "--locked", "httpwg-cli", "--version"])
            .args([HTTPWG_VERSION, "--root"])
            .arg(&prefix)
            .run()?;
    }
    Ok(program)
}
