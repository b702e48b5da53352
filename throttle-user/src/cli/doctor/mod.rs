//! `throttle doctor`: whether this host can be protected, and with what config. It attaches
//! nothing, since attaching XDP makes some drivers reset their link.

mod finding;
mod gate;
mod host;
mod interfaces;
mod listeners;
mod suggestion;

use anyhow::Result;

use self::finding::Grade;
use super::{Exit, Global, output};
use crate::discovery::Host;

#[derive(clap::Args)]
pub struct Args {
    /// Print only the suggested config
    #[arg(long)]
    suggest: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let addressed = interfaces::with_addresses()?;
    let inventory = Host::after_watching()?.inventory()?;
    let config = suggestion::config(&interfaces::facing_clients(&addressed), &inventory);
    if args.suggest {
        return output::line(config);
    }

    let mut findings = host::examine();
    let status = global.client().and_then(|client| client.status()).ok();
    findings.extend(interfaces::examine(&addressed, status.as_ref()));
    findings.extend(listeners::judge_proxy(&inventory));
    for finding in &findings {
        output::line(finding)?;
    }
    output::line(format_args!("\n{}", listeners::table(&inventory)))?;
    output::line(format_args!(
        "\nA config to start from (`throttle doctor --suggest` prints it alone):\n\n{config}"
    ))?;
    if findings
        .iter()
        .any(|finding| finding.grade == Grade::Problem)
    {
        return Err(Exit(1).into());
    }
    Ok(())
}
