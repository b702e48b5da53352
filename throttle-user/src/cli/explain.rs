//! `throttle explain`.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;

use super::{Global, output};
use crate::api::Explanation;
use crate::api::admission::{ClientRequests, LastRefusal};
use crate::policy::parse;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A client's IPv4 or IPv6 address
    #[arg(value_parser = parse::address)]
    address: IpAddr,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let path = format!("/v1/explain/{}", args.address);
    let explanation: Explanation = global.client()?.get(&path)?;
    if args.json {
        return output::json(&explanation);
    }
    if explanation.dry_run {
        output::line("DRY RUN: drops and refusals are counted, but everything passes\n")?;
    }
    section("At the gate", explanation.gate.to_string().lines())?;
    let admission = explanation.admission;
    let last = last_refusal(admission.last_refusal.as_ref());
    let requests = admission.requests.as_ref().map(requests);
    let sentences = admission.applies.iter().chain(&requests).chain([&last]);
    section("At admission", sentences.map(String::as_str))
}

fn section<'a>(heading: &str, mut lines: impl Iterator<Item = &'a str>) -> Result<()> {
    output::line(format_args!("{heading}:"))?;
    lines.try_for_each(|line| output::line(format_args!("  {}", printable(line))))
}

fn requests(counts: &ClientRequests) -> String {
    let ClientRequests {
        client,
        requests,
        refused,
        would_refuse,
        idle_seconds,
    } = counts;
    let counted = match would_refuse {
        0 => String::new(),
        count => format!(" A dry run counted {count} as refusals, and let them through."),
    };
    format!(
        "{client} made {requests} requests, the last {idle_seconds} s ago: {refused} refused.{counted}"
    )
}

fn last_refusal(last: Option<&LastRefusal>) -> String {
    let Some(LastRefusal {
        service,
        reason,
        seconds_ago,
        dry_run,
    }) = last
    else {
        return "There is no refusal on record.".to_owned();
    };
    let age = humantime::format_duration(Duration::from_secs(*seconds_ago as u64));
    let what = if *dry_run {
        "A dry run last counted a refusal"
    } else {
        "It was last refused"
    };
    format!("{what} {age} ago, at \"{service}\", because {reason}.")
}
