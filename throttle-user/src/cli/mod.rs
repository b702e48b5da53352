//! The command line.

mod changes;
pub mod check;
pub mod demo;
mod detach;
mod discover;
pub mod doctor;
mod events;
mod explain;
pub mod fleet;
mod incidents;
mod logging;
mod manual;
pub mod output;
pub mod replay;
pub mod report;
mod restart;
pub mod simulate;
pub mod sources;
mod ssh;
mod status;
mod top;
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
    /// Attach to the interfaces and protect the services, until stopped
    Run(crate::daemon::Options),
    /// Show protection, limits, latency and refusals; fails unless a daemon is up and attached
    Status(status::Args),
    /// Show who sends the most packets and requests, and what was dropped or refused
    Sources(sources::Args),
    /// Watch limits, latency, classes, clients and tenants, live
    Top,
    /// Show what a config would have dropped of a packet capture
    Replay(replay::Args),
    /// Show what the daemon did, and the figures that caused it
    Events(events::Args),
    /// List the overloads on record, or show one, also as a page with charts
    Incidents(incidents::Args),
    /// Show what applies to one client, and why it was last refused
    Explain(explain::Args),
    /// Show what each tenant used of each service
    Usage(usage::Args),
    /// Drop everything from an address or prefix
    Block(changes::BlockArgs),
    /// Lift the blocks on an address or prefix
    Unblock(changes::UnblockArgs),
    /// Exempt an address or prefix from the gate's limits and from wider blocks
    Allow(changes::ListingArgs),
    /// Override one setting of the config
    Set(changes::SetArgs),
    /// List what block, unblock, allow and set have changed
    Changes(changes::ListArgs),
    /// Take back a change
    Undo(changes::UndoArgs),
    /// Tell the daemon the latency of an opaque or udp service
    Report(report::Args),
    /// Read the config file again
    Reload,
    /// Run the installed binary anew, with no gap in protection
    Restart,
    /// Stop the daemon, if there is one, and remove the programs
    Detach,
    /// Say whether a config is valid; needs neither root nor a daemon
    Check(check::Args),
    /// Overload a server in private namespaces, without and then with protection
    Demo,
    /// Check that this host can be protected, and suggest a config
    Doctor(doctor::Args),
    /// Print what `run --auto` would find now, as a config
    Discover,
    /// Try the algorithms on a recording, on samples or on a described workload
    Simulate(simulate::Args),
    /// Run many hosts under one policy and one quota, through etcd
    Fleet(fleet::Args),
    /// Print a completion script for a shell
    Completions(manual::CompletionsArgs),
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Man(manual::ManArgs),
}

impl Command {
    fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Run(options) => crate::daemon::run(&options, &global.run_dir),
            Self::Status(args) => status::run(&args, global),
            Self::Sources(args) => sources::run(&args, global),
            Self::Top => top::run(global),
            Self::Replay(args) => replay::run(&args),
            Self::Events(args) => events::run(&args, global),
            Self::Incidents(args) => incidents::run(&args, global),
            Self::Explain(args) => explain::run(&args, global),
            Self::Usage(args) => usage::run(args, global),
            Self::Block(args) => changes::block(&args, global),
            Self::Unblock(args) => changes::unblock(&args, global),
            Self::Allow(args) => changes::allow(&args, global),
            Self::Set(args) => changes::set(args, global),
            Self::Changes(args) => changes::list(&args, global),
            Self::Undo(args) => changes::undo(&args, global),
            Self::Report(args) => report::run(&args, global),
            Self::Reload => changes::reload(global),
            Self::Restart => restart::run(global),
            Self::Detach => detach::run(global),
            Self::Check(args) => check::run(&args, global),
            Self::Demo => demo::run(),
            Self::Doctor(args) => doctor::run(&args, global),
            Self::Discover => discover::run(),
            Self::Simulate(args) => simulate::run(&args),
            Self::Fleet(args) => fleet::run(&args, global),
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
    logging::init();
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
