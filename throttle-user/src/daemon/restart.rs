//! Running the installed binary anew, in this process and with the same arguments.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::text;

/// Set for the trial start. A variable rather than a flag, so that it suits any command line.
/// Older daemons set it for their successors, so its name must stay.
pub const TRIAL_VARIABLE: &str = "THROTTLE_REHEARSAL";

/// Makes sure that the installed binary runs and accepts the config, the state and the kernel.
pub async fn trial_start() -> Result<()> {
    let mut command = same_command();
    let program = command.get_program().display().to_string();
    command
        .env(TRIAL_VARIABLE, "1")
        .env("RUST_LOG", "off")
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null());
    let output = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("the daemon stays, since {program} cannot be run"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!(
            "the daemon stays, since {program} would not start ({}): {}",
            output.status,
            text::printable(said.trim().trim_start_matches("throttle: "))
        );
    }
    Ok(())
}

/// Returns only if the binary cannot be run. The pinned programs enforce throughout.
pub fn execute() -> anyhow::Error {
    anyhow::Error::from(same_command().exec()).context("cannot run the installed binary")
}

/// By the name that it was started with: `/proc/self/exe` is the old file after an upgrade.
fn same_command() -> Command {
    let mut arguments = env::args_os();
    let mut command = Command::new(arguments.next().unwrap_or_default());
    command.args(arguments);
    command
}
