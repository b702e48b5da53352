//! The other implementations that the bench of gRPC runs.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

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
    "libtomcat10-embed-java",
    "libtomcat10-java",
    "nghttp2-server",
    "python3-hypercorn",
];
const HTTPWG_VERSION: &str = "0.2.5";
const NGHTTP2_VERSION: &str = "1.68.1";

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

/// Returns a library that is newer than Debian's.
pub fn fetch_nghttp2() -> Result<PathBuf> {
    let prefix = cache_dir()?.join(format!("nghttp2-{NGHTTP2_VERSION}"));
    let library = prefix.join("lib/libnghttp2.so.14");
    if !library.exists() {
        Command::new("micromamba")
            .args(["create", "--yes", "--no-deps", "--channel", "conda-forge"])
            .args([&format!("libnghttp2={NGHTTP2_VERSION}"), "--prefix"])
            .arg(&prefix)
            .run()
            .with_context(|| {
                let place = library.display();
                format!("install micromamba, or put a build of nghttp2 at {place}")
            })?;
    }
    Ok(library)
}
