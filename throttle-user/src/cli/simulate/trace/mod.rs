//! `throttle simulate --trace`: what `run --record` wrote, decided anew.

mod replay;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub use self::replay::{Line, Options, Replay, Tick, replay};
use super::chart::{self, Panel};
use crate::api::admission::Signal;
use crate::cli::output;
use crate::cli::status::milliseconds;
use crate::text::printable;

/// More than a chart has pixels for.
const MAX_POINTS: usize = 1000;

/// A heading, and what stands under it.
type Column = (&'static str, fn(&Line) -> String);

#[rustfmt::skip]
const COLUMNS: [Column; 9] = [
    ("IN FLIGHT", |it| it.tick.in_flight.to_string()),
    ("LIMIT", |it| limit(it.tick.limit)),
    ("DEMAND/s", |it| whole(Some(it.decision.demand_per_second))),
    ("CAPACITY/s", |it| whole(it.decision.capacity_per_second)),
    ("WORKERS", |it| whole(it.decision.workers.map(f64::from))),
    ("LATENCY", |it| time(it.decision.latency)),
    ("QUEUE", |it| time(it.decision.times.queue)),
    ("BASELINE", |it| time(it.decision.baseline)),
    ("SIGNAL", |it| Signal::from(it.decision.signal).to_string()),
];

pub(super) fn run(path: &Path, options: Options, chart: Option<&Path>) -> Result<()> {
    let name = printable(&path.to_string_lossy()).into_owned();
    let (replays, outcome) = replay(path, options);
    let Some(busiest) = replays.iter().max_by_key(|it| it.requests) else {
        outcome.with_context(|| format!("cannot replay {name}"))?;
        bail!("{name} holds no window that a replay can begin at");
    };
    let sections: Vec<_> = replays.iter().map(describe).collect();
    output::line(sections.join("\n\n"))?;
    if let Some(path) = chart {
        chart::write(path, &panels(busiest), busiest.seconds())?;
    }
    outcome.with_context(|| format!("replayed only what is whole of {name}"))
}

fn describe(replay: &Replay) -> String {
    let Replay {
        port,
        began,
        requests,
        ..
    } = replay;
    let seconds = replay.seconds();
    let heading = format!("port {port}: {requests} requests in {seconds:.1} s, from {began:.0}");
    if *requests == 0 {
        return format!("{heading}\n{}", verdict(&replay.ticks));
    }
    let lines = replay.lines.iter().map(|it| {
        let cells = COLUMNS.map(|(_, cell)| cell(it));
        (it.tick.second, cells, reason(it))
    });
    let blank = COLUMNS.map(|_| "-".to_owned());
    let notes = (replay.notes.iter()).map(|(second, note)| (*second, blank.clone(), note.clone()));
    let mut rows: Vec<_> = lines.chain(notes).collect();
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let rows = (rows.into_iter())
        .map(|(second, cells, said)| [&[format!("{second:.2}")], &cells[..], &[said]].concat());
    let header = [&["SECOND"], &COLUMNS.map(|it| it.0)[..], &["REASON"]].concat();
    let table = output::table(&header, rows);
    format!("{heading}\n{table}\n{}", verdict(&replay.ticks))
}

fn reason(line: &Line) -> String {
    let (said, recorded) = (&line.reason.message, limit(line.tick.recorded_limit));
    match &*printable(&line.recorded_reason) {
        _ if !line.tick.has_other_limit() => said.to_string(),
        "" => format!("{said}  [recorded: {recorded}]"),
        reason => format!("{said}  [recorded: {recorded}; {reason}]"),
    }
}

fn whole(figure: Option<f64>) -> String {
    figure.map_or_else(|| "-".to_owned(), |it| format!("{it:.0}"))
}

fn time(time: Option<Duration>) -> String {
    milliseconds(time.map(|it| it.as_secs_f64() * 1e3))
}

fn limit(limit: Option<f64>) -> String {
    limit.map_or_else(|| "open".to_owned(), |it| format!("{it:.0}"))
}

fn verdict(ticks: &[Tick]) -> String {
    let all = ticks.len();
    let limits: Vec<_> = ticks.iter().filter(|it| it.has_other_limit()).collect();
    match (
        limits.first(),
        ticks.iter().filter(|it| !it.is_as_recorded).count(),
    ) {
        (_, 0) => format!("all {all} decisions are as recorded"),
        (None, figures) => {
            format!("all {all} limits are as recorded; other figures differ in {figures} decisions")
        }
        (Some(first), _) => format!(
            "{} of {all} limits differ from those recorded, the first at {:.2} s",
            limits.len(),
            first.second
        ),
    }
}

fn panels(replay: &Replay) -> [Panel; 3] {
    let line = |name, figure: fn(&Tick) -> Option<f64>| {
        let ticks = (replay.ticks.iter()).step_by(replay.ticks.len().div_ceil(MAX_POINTS));
        let points = ticks.map(|it| (it.second, figure(it).unwrap_or(f64::NAN)));
        (name, points.collect())
    };
    let limits = vec![
        line("in flight", |it| Some(it.in_flight.into())),
        line("recorded", |it| it.recorded_limit),
        line("replayed", |it| it.limit),
    ];
    let capacity = vec![line("replayed", |it| it.capacity_per_second)];
    let latency = vec![line("replayed", |it| Some(it.latency?.as_secs_f64() * 1e3))];
    [
        (chart::LIMIT_TITLE, limits),
        ("capacity, requests a second", capacity),
        ("mean latency, ms", latency),
    ]
}
