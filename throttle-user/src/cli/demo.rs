//! `throttle demo`.

use std::io;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;

use super::Exit;
use crate::demo::surge::{self, Interrupted};

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: Exit = Exit(130);

pub fn run() -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "the demo needs root, to make network namespaces and attach programs in them; try sudo"
    );
    match surge::run(&mut io::stdout()) {
        Err(error) if error.is::<Interrupted>() => Err(INTERRUPTED.into()),
        result => result,
    }
}
