//! `block`, `unblock` and `blocks`.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;

use super::Listing;
use crate::cli::{output, ssh};
use crate::fleet::{Etcd, blocks};
use crate::policy::{Change, Fleet, parse};

#[derive(clap::Args)]
pub struct BlockArgs {
    /// An address, or a prefix such as 192.0.2.0/24
    #[arg(value_name = "CIDR", value_parser = parse::prefix)]
    blocked: IpNet,
    /// Lift it after this long, such as 10m or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse::duration)]
    lifetime: Option<Duration>,
    /// Block it even if etcd or your own SSH connection is there
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct UnblockArgs {
    /// An address, or a prefix such as 192.0.2.0/24
    #[arg(value_name = "CIDR", value_parser = parse::prefix)]
    unblocked: IpNet,
}

pub async fn block(args: &BlockArgs, settings: &Fleet) -> Result<()> {
    ensure!(
        args.lifetime != Some(Duration::ZERO),
        "--for must be above zero"
    );
    if !args.force {
        refuse_lockout(settings, |address| args.blocked.contains(&address))?;
    }
    let etcd = Etcd::connect(settings).await?;
    let expires = args.lifetime.map(|lifetime| SystemTime::now() + lifetime);
    let block = blocks::add(&etcd, args.blocked, expires).await?;
    if block.expires() != expires {
        let end = block.expires().map_or_else(
            || "with no end".to_owned(),
            |end| format!("until {}", humantime::format_rfc3339_seconds(end)),
        );
        return output::line(format_args!("{} is blocked already, {end}", args.blocked));
    }
    output::line(format_args!("on every host: {block}"))
}

pub async fn unblock(&UnblockArgs { unblocked }: &UnblockArgs, settings: &Fleet) -> Result<()> {
    let etcd = Etcd::connect(settings).await?;
    let blocked: Vec<IpNet> = blocks::list(&etcd)
        .await?
        .iter()
        .filter_map(Change::prefix)
        .collect();
    if let Some(wider) = blocked
        .iter()
        .find(|wider| wider.contains(&unblocked) && **wider != unblocked)
    {
        eprintln!("throttle: warning: {unblocked} stays blocked, as part of {wider}");
    }
    let mut lines = Vec::new();
    for prefix in blocked
        .into_iter()
        .filter(|prefix| unblocked.contains(prefix))
    {
        blocks::remove(&etcd, prefix).await?;
        lines.push(format!("on every host: unblock {prefix}"));
    }
    if lines.is_empty() {
        lines.push(format!("the fleet has no block within {unblocked}"));
    }
    output::line(lines.join("\n"))
}

pub async fn list(listing: &Listing, settings: &Fleet) -> Result<()> {
    let blocks = blocks::list(&Etcd::connect(settings).await?).await?;
    if listing.json {
        output::json(&blocks)
    } else if blocks.is_empty() {
        output::line("the fleet has no blocks")
    } else {
        blocks.iter().try_for_each(output::line)
    }
}

/// Hosts that drop etcd's packets would never hear that the block was lifted.
pub fn refuse_lockout(settings: &Fleet, is_blocked: impl Fn(IpAddr) -> bool) -> Result<()> {
    let resolve = |url: &String| reqwest::Url::parse(url).ok()?.socket_addrs(|| None).ok();
    let mut members = settings
        .etcd
        .iter()
        .filter_map(resolve)
        .flatten()
        .map(|socket| socket.ip());
    if let Some(member) = members.find(|member| !member.is_loopback() && is_blocked(*member)) {
        bail!("this would cut every host off from etcd at {member}; to do it anyway, add --force");
    }
    if let Some(own) = ssh::client_address().filter(|own| is_blocked(*own)) {
        bail!("this would block your own SSH connection, from {own}; to do it anyway, add --force");
    }
    Ok(())
}
