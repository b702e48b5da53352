//! The command line.

pub mod check;
pub mod demo;
pub mod doctor;
pub mod fleet;
mod manual;
pub mod replay;
pub mod report;
pub mod simulate;
pub mod sources;
pub mod top;
pub mod usage;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::api::Client;

/// Keeps a Linux service answering under overload, from XDP and TC.
#[derive(Parser)]
#[command(name = "throttle", version)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

// The options that every command takes.
#[derive(clap::Args)]
pub struct Global {
    /// Where the daemon keeps its socket and its pinned programs
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "THROTTLE_RUN_DIR",
        default_value = "/run/throttle"
    )]
    pub run_dir: PathBuf,
}

impl Global {
    /// A client of the daemon in the run directory.
    pub fn client(&self) -> Result<Client> {
        Client::new(&self.run_dir)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Overload a server in private namespaces, without and then with protection
    Demo,
    /// Show what each tenant used of each service
    Usage(usage::Args),
    /// Print a completion script for a shell
    Completions(manual::CompletionsArgs),
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Man(manual::ManArgs),
}

impl Command {
    fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Demo => demo::run(),
            Self::Usage(args) => usage::run(args, global),
            Self::Completions(args) => manual::completions(&args),
            Self::Man(args) => manual::man(&args),
        }
    }
}

/// Ends a command with this exit code, when it has already said why.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8);

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("error,throttle=info"))
        .format_target(false)
        .init();
    match cli.command.run(&cli.global) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error),
    }
}

fn report_failure(error: &anyhow::Error) -> ExitCode {
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    // A reader such as `head` has seen enough.
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("throttle: {error:#}");
    ExitCode::FAILURE
}
