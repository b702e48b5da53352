//! `throttle replay`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use ipnet::IpNet;

use super::output;
use crate::policy::{Policy, parse};
use crate::replay::{self, Replay, Report, capture};
use crate::text::printable;

/// `--json` has them all.
const SOURCES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A pcap or pcapng file
    capture: PathBuf,
    /// The policy to try
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// An address of the protected host; its packets verify connections, and are not judged
    #[arg(long, value_name = "CIDR", value_parser = parse::prefix)]
    host: Vec<IpNet>,
    /// Print JSON, with every source
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let policy = Policy::read(&args.config)?;
    let failure = || {
        format!(
            "cannot replay {}",
            printable(&args.capture.to_string_lossy())
        )
    };
    let file = File::open(&args.capture).with_context(failure)?;
    let progress = progress_bar(file.metadata().with_context(failure)?.len())?;
    let mut replay = Replay::new(&policy, replay::KEY, &args.host);
    let outcome = capture::read(progress.wrap_read(file), |now_ns, link, frame| {
        replay.offer(now_ns, link, frame);
    });
    progress.finish_and_clear();
    let report = replay.finish();
    // A capture that was cut off is still worth its packets; the failure follows them.
    if outcome.is_ok() || report.total.packets > 0 {
        if args.json {
            output::json(&report)?;
        } else {
            output::line(describe(&report))?;
        }
    }
    outcome.with_context(failure)
}

/// Drawn only on a terminal. A pipe has no length.
fn progress_bar(length: u64) -> Result<ProgressBar> {
    let template = if length == 0 {
        "{spinner} {bytes}"
    } else {
        "{wide_bar} {bytes}/{total_bytes}, {eta} left"
    };
    Ok(ProgressBar::new(length).with_style(ProgressStyle::with_template(template)?))
}

fn describe(report: &Report) -> String {
    let (total, count) = (report.total, report.sources.len());
    let mut sections = vec![format!(
        "Would drop {} of {} packets, from {count} sources.",
        total.dropped, total.packets
    )];
    if !report.reasons.is_empty() {
        let rows = (report.reasons.iter())
            .map(|(rule, count)| vec![(*rule).to_owned(), count.to_string()]);
        sections.push(output::table(&["RULE", "DROPPED"], rows));
    }
    let rows = report.sources.iter().take(SOURCES_SHOWN).map(|source| {
        let counts = [
            source.counts.packets,
            source.counts.dropped,
            source.counts.bytes,
        ];
        let counts = counts.map(|count| count.to_string());
        [source.source.clone()].into_iter().chain(counts).collect()
    });
    sections.push(output::table(
        &["SOURCE", "PACKETS", "DROPPED", "BYTES"],
        rows,
    ));
    if count > SOURCES_SHOWN {
        sections.push(format!(
            "{} more sources; --json lists all.",
            count - SOURCES_SHOWN
        ));
    }
    sections.join("\n\n")
}
