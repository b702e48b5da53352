//! `throttle usage`: what each tenant used of each service.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use comfy_table::{CellAlignment, Table, presets};
use jiff::tz::Offset;
use jiff::{Timestamp, civil};

use crate::api::NoDaemon;
use crate::api::usage::{Flushed, Period, Query, Row, UsageCounts};
use crate::{store, text};

pub(super) const DEFAULT_STATE_DIR: &str = "/var/lib/throttle";

const COLUMNS: [&str; 7] = [
    "period", "tenant", "service", "requests", "cost", "bytes", "refused",
];

#[derive(clap::Args)]
pub struct Args {
    /// The period of a row, in UTC
    #[arg(long, value_name = "PERIOD", default_value = "day", ignore_case = true)]
    by: Period,
    /// Begin at a month (2026-03), a day (2026-03-14), a time (2026-03-14T09:00Z) or an age (7d)
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    since: Option<When>,
    /// End with this month, day, time or age
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    until: Option<When>,
    /// Show only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Show only this service
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    format: Format,
    /// Read this state directory [default: the running daemon's, else /var/lib/throttle]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Format {
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, global: &super::Global) -> Result<()> {
    let query = Query {
        by: args.by,
        since: args.since.map(|it| it.start),
        until: args.until.map(|it| it.end),
        tenant: args.tenant,
        service: args.service,
    };
    if let (Some(since), Some(until)) = (query.since, query.until) {
        ensure!(since <= until, "--since is later than --until");
    }
    let state_dir = match (args.state_dir, flush(global)) {
        (Some(named), _) => named,
        (None, Ok(daemons)) => daemons,
        (None, Err(error)) if error.is::<NoDaemon>() => DEFAULT_STATE_DIR.into(),
        (None, Err(error)) => return Err(error),
    };
    args.format.print(&store::usage::read(&state_dir, &query)?)
}

/// Has the daemon store its latest counts, and says where.
fn flush(global: &super::Global) -> Result<PathBuf> {
    let flushed: Flushed = global.client()?.post("/v1/usage/flush", &())?;
    if let Some(warning) = flushed.warning {
        eprintln!("throttle: {warning}");
    }
    Ok(flushed.state_dir)
}

impl Format {
    pub fn print(&self, rows: &[Row]) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut out, rows).map_err(io::Error::from)?;
            writeln!(out)?;
        } else if self.csv {
            out.write_all(&csv(rows)?)?;
        } else if rows.is_empty() {
            writeln!(out, "No usage is recorded for this selection.")?;
        } else {
            writeln!(out, "{}", table(rows).trim_fmt())?;
        }
        Ok(out.flush()?)
    }
}

fn csv(rows: &[Row]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS)?;
    for row in rows {
        let (tenant, service) = (text::csv_cell(&row.tenant), text::csv_cell(&row.service));
        writer.write_record(cells([&row.period, &tenant, &service], row.counts))?;
    }
    Ok(writer.into_inner()?)
}

fn table(rows: &[Row]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(COLUMNS.map(str::to_uppercase));
    let mut total = UsageCounts::default();
    for row in rows {
        let tenant = match text::printable(&row.tenant) {
            name if name.is_empty() => "(no tenant)".into(),
            name => name,
        };
        let service = text::printable(&row.service);
        table.add_row(cells([&row.period, &tenant, &service], row.counts));
        total += row.counts;
    }
    if rows.len() > 1 {
        table.add_row(cells(["total", "", ""], total));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    for column in table.column_iter_mut().skip(3) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

fn cells(names: [&str; 3], counts: UsageCounts) -> Vec<String> {
    let figures = [counts.requests, counts.cost, counts.bytes, counts.refused];
    let figures = figures.map(|figure| figure.to_string());
    names
        .map(str::to_owned)
        .into_iter()
        .chain(figures)
        .collect()
}

/// A month, a day or an instant, as typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct When {
    start: Timestamp,
    end: Timestamp,
}

impl When {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let instant = |start| Self { start, end: start };
        if let Ok(time) = text.parse() {
            return Ok(instant(time));
        }
        if let Ok(age) = humantime::parse_duration(text) {
            let time = Timestamp::now().checked_sub(age);
            return Ok(instant(time.context("that is too long ago")?));
        }
        let whole = |period: Period, time: civil::DateTime| {
            let start = Offset::UTC.to_timestamp(time)?;
            let end = period.end(start);
            Ok(Self { start, end })
        };
        match (text.parse(), format!("{text}-01").parse()) {
            (Ok(time), _) if text.contains(['T', 't', ' ']) => whole(Period::Hour, time),
            (Ok(day), _) => whole(Period::Day, day),
            (_, Ok(month)) => whole(Period::Month, month),
            _ => Err(anyhow!(
                "write a month (2026-03), a day (2026-03-14), a time (2026-03-14T09:00Z) or an age (7d)"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_a_day_or_a_printed_hour_is_taken_whole() {
        for (text, start, end) in [
            ("2026-02", "2026-02-01T00:00Z", "2026-03-01T00:00Z"),
            (" 2026-02-28 ", "2026-02-28T00:00Z", "2026-03-01T00:00Z"),
            ("2026-02-28 09:00", "2026-02-28T09:00Z", "2026-02-28T10:00Z"),
            (
                "2026-02-28T09:00+01:00",
                "2026-02-28T08:00Z",
                "2026-02-28T08:00Z",
            ),
        ] {
            let (start, end) = (start.parse().unwrap(), end.parse().unwrap());
            assert_eq!(When::parse(text).unwrap(), When { start, end }, "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in [
            "",
            "2026",
            "2026-13",
            "2026-02-30",
            "14/03/2026",
            "99999999y",
        ] {
            assert!(When::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn names_stay_text_in_a_spreadsheet_and_a_terminal() {
        let rows = [Row {
            period: "2026-02".into(),
            tenant: "=SUM(1,2)".into(),
            service: "\x1b[2J".into(),
            counts: UsageCounts::default(),
        }];
        let csv = String::from_utf8(csv(&rows).unwrap()).unwrap();
        assert_eq!(
            csv.lines().nth(1),
            Some(r#"2026-02,"'=SUM(1,2)",\u{1b}[2J,0,0,0,0"#)
        );
        assert!(!table(&rows).to_string().contains('\x1b'));
    }
}
