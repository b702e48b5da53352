//! The commands that change a running daemon's policy, and list and undo those changes.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use ipnet::IpNet;

use super::{Global, output, ssh};
use crate::api::{Outcome, RecordedChange};
use crate::policy::{Change, doubt_host_bits, parse};

const CHANGES: &str = "/v1/changes";

#[derive(clap::Args)]
pub struct ListingArgs {
    /// An address, or a prefix such as 192.0.2.0/24
    #[arg(value_name = "CIDR", value_parser = parse::prefix_with_host_bits)]
    prefix: IpNet,
    /// Lift it after this long, such as 10m or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse::duration)]
    lifetime: Option<Duration>,
}

#[derive(clap::Args)]
pub struct BlockArgs {
    #[command(flatten)]
    listing: ListingArgs,
    /// Block it even if your own SSH connection comes from there
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct UnblockArgs {
    /// An address, or a prefix such as 192.0.2.0/24
    #[arg(value_name = "CIDR", value_parser = parse::prefix)]
    prefix: IpNet,
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// A path into the config, such as service.api.limit
    key: String,
    /// As in the config; quotes around text may be left out
    #[arg(allow_hyphen_values = true)]
    value: String,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct UndoArgs {
    /// The change's number in `throttle changes`; by default, the latest
    id: Option<u64>,
    /// Undo every change, which leaves the config alone in force
    #[arg(long, conflicts_with = "id")]
    all: bool,
}

impl ListingArgs {
    /// Without host bits, and with a warning if those suggest a slip.
    fn prefix(&self) -> IpNet {
        if let Some(doubt) = doubt_host_bits(self.prefix) {
            eprintln!("throttle: warning: {doubt}");
        }
        self.prefix.trunc()
    }

    fn expires(&self) -> Option<SystemTime> {
        self.lifetime.map(|lifetime| SystemTime::now() + lifetime)
    }
}

pub fn block(args: &BlockArgs, global: &Global) -> Result<()> {
    let (prefix, expires) = (args.listing.prefix(), args.listing.expires());
    if !args.force
        && let Some(own) = ssh::client_address().filter(|own| prefix.contains(own))
    {
        bail!("your own SSH connection comes from {own}; to block {prefix} anyway, add --force");
    }
    send(&Change::Block { prefix, expires }, global)
}

pub fn unblock(&UnblockArgs { prefix }: &UnblockArgs, global: &Global) -> Result<()> {
    send(&Change::Unblock { prefix }, global)
}

pub fn allow(args: &ListingArgs, global: &Global) -> Result<()> {
    let (prefix, expires) = (args.prefix(), args.expires());
    send(&Change::Allow { prefix, expires }, global)
}

pub fn set(SetArgs { key, value }: SetArgs, global: &Global) -> Result<()> {
    send(&Change::Set { key, value }, global)
}

pub fn reload(global: &Global) -> Result<()> {
    print(&global.client()?.post("/v1/reload", &())?)
}

pub fn list(args: &ListArgs, global: &Global) -> Result<()> {
    let changes: Vec<RecordedChange> = global.client()?.get(CHANGES)?;
    if args.json {
        return output::json(&changes);
    }
    if changes.is_empty() {
        return output::line("no run-time changes");
    }
    let rows = changes.iter().map(|RecordedChange { id, made, change }| {
        vec![id.to_string(), format!("{made:.0}"), change.to_string()]
    });
    output::line(output::table(&["ID", "MADE", "CHANGE"], rows))
}

pub fn undo(args: &UndoArgs, global: &Global) -> Result<()> {
    let path = match args.id {
        Some(id) => format!("{CHANGES}/{id}"),
        None if args.all => CHANGES.to_owned(),
        None => format!("{CHANGES}/latest"),
    };
    print(&global.client()?.delete(&path)?)
}

fn send(change: &Change, global: &Global) -> Result<()> {
    print(&global.client()?.post(CHANGES, change)?)
}

fn print(outcome: &Outcome) -> Result<()> {
    for warning in &outcome.warnings {
        eprintln!("throttle: warning: {warning}");
    }
    match outcome.id {
        Some(id) => output::line(format_args!("change {id}: {}", outcome.message)),
        None => output::line(&outcome.message),
    }
}
