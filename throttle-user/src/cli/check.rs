//! `throttle check`: says whether a config is valid, without root or a daemon.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Exit, Global, ssh};
use crate::policy::{self, Flags, Layers, OwnNetworks, Policy};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The config to check
    file: PathBuf,
    /// Check it as a fleet's policy, for `throttle fleet push`
    #[arg(long, conflicts_with_all = ["interfaces", "protect", "dry_run"])]
    fleet: bool,
    /// Check it for `run --auto` or `run --kubernetes`, which need no `interfaces`
    #[arg(long, conflicts_with = "fleet")]
    auto: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: &Args, _: &Global) -> Result<()> {
    let name = args.file.display().to_string();
    let name = text::printable(&name);
    let networks = OwnNetworks::read();
    let policy = read(args, &name, &networks).map_err(|error| invalid(&error))?;
    for warning in policy
        .warnings()
        .into_iter()
        .chain(host_warnings(&policy, &networks))
    {
        eprintln!("{name}: warning: {warning}");
    }
    for spared in &policy.lists.spared {
        writeln!(io::stdout(), "{spared}")?;
    }
    Ok(writeln!(
        io::stdout(),
        "{name} is valid: {}",
        summary(&policy)
    )?)
}

/// Says what is wrong with a config, and gives the exit code that stands for it.
pub(super) fn invalid(error: &dyn std::fmt::Display) -> Exit {
    eprintln!("{error}");
    Exit(2)
}

fn read(args: &Args, name: &str, networks: &OwnNetworks) -> Result<Policy> {
    if args.fleet {
        return Ok(Policy::parse_for_fleet(
            name,
            &policy::read_config(&args.file)?,
        )?);
    }
    let policy = Layers::load(Some(&args.file), &args.flags)?
        .on_host(networks)
        .sound_policy()?;
    ensure!(
        args.auto || !policy.lacks_interfaces(),
        "{name}:1:1: `interfaces` is missing; add interfaces = [\"eth0\"] at the top, or check with --interface, --auto or --fleet"
    );
    Ok(policy)
}

fn host_warnings(policy: &Policy, networks: &OwnNetworks) -> Vec<String> {
    let own_session = ssh::client_address().and_then(|own| {
        let block = policy.lists.block_of(own.into())?;
        Some(format!(
            "the block of {block} holds {own}, where your SSH connection comes from; remove it, or add \"{own}\" to `allow`"
        ))
    });
    let mut warnings = networks.warnings(policy);
    warnings.extend(own_session);
    warnings
}

fn summary(policy: &Policy) -> String {
    let lists = &policy.lists;
    let prefixes = lists.entries.len() + lists.files.block.len() + lists.files.allow.len();
    let counts = [
        (policy.interfaces.len(), "interface", "interfaces"),
        (policy.services.len(), "service", "services"),
        (policy.tenants.len(), "tenant", "tenants"),
        (prefixes, "listed prefix", "listed prefixes"),
    ];
    let counts =
        counts.map(|(count, one, many)| format!("{count} {}", if count == 1 { one } else { many }));
    format!(
        "{}{}",
        counts.join(", "),
        if policy.dry_run { ", dry run" } else { "" }
    )
}
