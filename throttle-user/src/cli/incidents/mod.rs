//! `throttle incidents`.

mod chart;
mod page;
mod words;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::{Global, output};
use crate::api::NoDaemon;
use crate::api::incident::{Incident, Party, Summary};
use crate::store::incidents::Incidents;

use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Show this incident in full
    id: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write the incident as one web page that needs no other file
    #[arg(long, value_name = "FILE", requires = "id", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Read this state directory [default: the running daemon's, else /var/lib/throttle]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let Some(id) = args.id else {
        let all = fetch(args, global, "/v1/incidents", stored_summaries)?;
        return if args.json {
            output::json(&all)
        } else {
            output::line(list(&all))
        };
    };
    let path = format!("/v1/incidents/{id}");
    let incident = fetch(args, global, &path, |files| files.read(id))?;
    match &args.html {
        Some(file) => fs::write(file, page::render(&incident)?)
            .with_context(|| format!("cannot write {}", file.display())),
        None if args.json => output::json(&incident),
        None => output::line(describe(&incident)),
    }
}

/// From the daemon, which knows of the last seconds too, or else from its files.
fn fetch<T: DeserializeOwned>(
    args: &Args,
    global: &Global,
    path: &str,
    read: impl FnOnce(&Incidents) -> Result<T>,
) -> Result<T> {
    if let Some(named) = &args.state_dir {
        ensure!(named.is_dir(), "{} is not a directory", named.display());
        return read(&Incidents::in_state_dir(named));
    }
    match global.client()?.get(path) {
        Err(error) if error.is::<NoDaemon>() => {
            let usual = std::env::var_os("THROTTLE_STATE_DIR");
            let dir = usual
                .as_ref()
                .map_or(Path::new(super::usage::DEFAULT_STATE_DIR), Path::new);
            ensure!(dir.is_dir(), "{error}, or name its files with --state-dir");
            read(&Incidents::in_state_dir(dir))
        }
        answer => answer,
    }
}

fn stored_summaries(files: &Incidents) -> Result<Vec<Summary>> {
    let readable = files.ids()?.into_iter().filter_map(|id| {
        let read = files.read(id);
        read.inspect_err(|error| eprintln!("throttle: {error:#}"))
            .ok()
    });
    Ok(readable.map(|it| it.summary).collect())
}

fn list(all: &[Summary]) -> String {
    if all.is_empty() {
        return "No overload is on record.".to_owned();
    }
    let header = [
        "ID", "STARTED", "LASTED", "POOL", "DEMAND", "CAPACITY", "REFUSED", "NEEDED", "",
    ];
    let rows = all.iter().map(|it| {
        let marks = [
            (it.ended.is_none(), "unfinished"),
            (it.dry_run, "dry run"),
            (it.overload_unrelieved, "no limit relieved it"),
        ];
        let marks: Vec<_> = marks.iter().filter(|it| it.0).map(|it| it.1).collect();
        vec![
            it.id.to_string(),
            format!("{:.0}", it.started),
            words::duration(it.seconds).replace(' ', ""),
            printable(&it.pool).into_owned(),
            words::rate(Some(it.peak_demand_per_second)),
            words::rate(it.capacity_per_second),
            it.refused.to_string(),
            (it.more_instances).map_or_else(|| "-".to_owned(), |more| format!("+{more}")),
            marks.join(", "),
        ]
    });
    output::table(&header, rows)
}

fn describe(incident: &Incident) -> String {
    let summary = &incident.summary;
    let mut lines = vec![words::title(summary), words::when(summary)];
    lines.extend(words::findings(summary));
    let lines: Vec<_> = lines.iter().map(|it| printable(it)).collect();
    let mut sections = vec![lines.join("\n")];
    for (kind, parties) in words::parties(incident) {
        let times = words::time_columns(parties);
        let header = [
            &[
                kind,
                "Before",
                "During",
                "Requests",
                words::refused(summary),
            ],
            times,
        ]
        .concat();
        let header: Vec<_> = header.iter().map(|it| it.to_uppercase()).collect();
        let header: Vec<_> = header.iter().map(String::as_str).collect();
        let rows = parties.iter().map(|it| party_row(it, times));
        sections.push(output::table(&header, rows));
    }
    sections.join("\n\n")
}

fn party_row(party: &Party, times: &[&str]) -> Vec<String> {
    let mut row = vec![
        printable(&party.name).into_owned(),
        words::rate(party.before_per_second),
        words::rate(Some(party.during_per_second)),
        party.requests.to_string(),
        party.refused.to_string(),
    ];
    row.extend(words::time_cells(party.times, times).map(|it| it.replace(' ', "")));
    row
}
