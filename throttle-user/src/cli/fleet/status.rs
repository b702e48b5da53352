//! `throttle fleet status`.

use anyhow::Result;
use serde::Serialize;

use super::Listing;
use super::revisions::{NO_POLICY, describe};
use crate::api::admission::Unit;
use crate::cli::output;
use crate::fleet::revisions::{Head, Revision};
use crate::fleet::roster::{self, Limit, Record};
use crate::fleet::{Etcd, blocks};
use crate::policy::Fleet;
use crate::text::printable;

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    head: Head,
    blocks: usize,
    hosts: Vec<Record>,
}

pub async fn run(listing: &Listing, settings: &Fleet) -> Result<()> {
    let etcd = Etcd::connect(settings).await?;
    let status = Status {
        head: Head::read(&etcd).await?,
        blocks: blocks::list(&etcd).await?.len(),
        hosts: roster::list(&etcd).await?,
    };
    if etcd.is_never_compacted().await {
        eprintln!(
            "throttle: warning: etcd has never been compacted, and will fill up; start it with --auto-compaction-retention=1m"
        );
    }
    if listing.json {
        output::json(&status)
    } else {
        output::line(render(&status))
    }
}

fn render(
    Status {
        head,
        blocks,
        hosts,
    }: &Status,
) -> String {
    let summary = |revision: &Revision| {
        let meant = || {
            hosts
                .iter()
                .filter(|host| head.revision_for(&host.labels) == Some(revision))
        };
        let running = meant()
            .filter(|host| host.revision == Some(revision.number))
            .count();
        format!(
            "revision {}, on {running} of {} hosts",
            revision.number,
            meant().count()
        )
    };
    let mut lines = vec![head.stable.as_ref().map_or(NO_POLICY.to_owned(), |stable| {
        format!("policy: {}", summary(stable))
    })];
    lines.extend(
        head.trial
            .iter()
            .map(|trial| format!("trial: {} with {}", summary(trial), describe(&trial.labels))),
    );
    lines.push(format!("blocks: {blocks}\n"));
    lines.push(if hosts.is_empty() {
        "no host is alive".to_owned()
    } else {
        output::table(
            &["HOST", "VERSION", "REVISION", "STATE", "LIMITS", "LABELS"],
            hosts.iter().map(row),
        )
    });
    for Record {
        host, policy_error, ..
    } in hosts
    {
        lines.extend(
            policy_error
                .iter()
                .map(|error| format!("{}: {}", printable(host), printable(error))),
        );
    }
    lines.join("\n")
}

fn row(record: &Record) -> Vec<String> {
    let state = match (record.shedding, record.dry_run) {
        (true, true) => "would-shed",
        (true, false) => "shedding",
        (false, true) => "dry-run",
        (false, false) => "ok",
    };
    let limits: Vec<String> = record.limits.iter().map(limit).collect();
    let revision = record
        .revision
        .map(|number| number.to_string())
        .unwrap_or_default();
    let cells = [
        &record.host,
        &record.version,
        &revision,
        state,
        &limits.join(","),
        &describe(&record.labels),
    ];
    cells
        .map(|cell| {
            if cell.is_empty() {
                "-".to_owned()
            } else {
                printable(cell).into_owned()
            }
        })
        .into()
}

fn limit(
    Limit {
        pool, limit, unit, ..
    }: &Limit,
) -> String {
    match (limit, unit) {
        (None, _) => format!("{pool}=open"),
        (Some(limit), Unit::InFlight) => format!("{pool}={limit}"),
        (Some(limit), Unit::PerSecond) => format!("{pool}={limit}/s"),
    }
}
