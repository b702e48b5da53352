//! `throttle fleet`: one policy for many hosts. These commands talk to etcd, and need no root.

mod blocks;
mod diff;
mod endpoint;
mod revisions;
mod status;
mod usage;

use anyhow::Result;
use clap::Subcommand;

use self::endpoint::Endpoint;
use super::Global;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    endpoint: Endpoint,
}

#[derive(Subcommand)]
enum Command {
    /// Check a policy, show what it changes, and put it in force
    Push(revisions::PushArgs),
    /// Put an earlier revision of the policy back in force
    Rollback(revisions::RollbackArgs),
    /// List the revisions of the policy
    History(Listing),
    /// Print a revision of the policy, with its tenants' keys
    Show(revisions::ShowArgs),
    /// List the live hosts, with their revisions and limits
    Status(Listing),
    /// Show what each tenant used of each service, over all hosts
    Usage(usage::Args),
    /// Drop everything from an address or prefix, on every host
    Block(blocks::BlockArgs),
    /// Lift the fleet's blocks within an address or prefix
    Unblock(blocks::UnblockArgs),
    /// List the fleet's blocks
    Blocks(Listing),
}

#[derive(clap::Args)]
struct Listing {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let settings = &args.endpoint.settings(global)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        match &args.command {
            Command::Push(args) => revisions::push(args, settings).await,
            Command::Rollback(args) => revisions::rollback(args, settings).await,
            Command::History(listing) => revisions::history(listing, settings).await,
            Command::Show(args) => revisions::show(args, settings).await,
            Command::Status(listing) => status::run(listing, settings).await,
            Command::Usage(args) => usage::run(args, settings).await,
            Command::Block(args) => blocks::block(args, settings).await,
            Command::Unblock(args) => blocks::unblock(args, settings).await,
            Command::Blocks(listing) => blocks::list(listing, settings).await,
        }
    })
}
