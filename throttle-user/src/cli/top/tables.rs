//! The tables of pools, classes, clients, sources and tenants.

use ratatui::style::{Style, Stylize};
use ratatui::text::Span;
use ratatui::widgets::{Row, Table};

use super::history::History;
use crate::api::admission::{Class, Pool};
use crate::api::protection::State;
use crate::cli::status::{limit, milliseconds, protection, state};
use crate::text::excerpt;

/// Fits an IPv6 /64.
const MAX_NAME_CHARACTERS: usize = 24;
/// More than any terminal shows.
const MAX_ROWS: usize = 100;
const GAP: u16 = 2;

pub fn pools(history: &History, width: u16) -> Table<'static> {
    let header = [
        "POOL",
        "STATE",
        "PROTECTION",
        "LIMIT",
        "HELD",
        "LATENCY",
        "BASELINE",
        "GOOD/s",
        "REFUSED/s",
        "OFFERED/s",
        "LOAD",
    ];
    let rows = history.status().admission.pools.iter().map(|pool| {
        let latest = history.points(pool).next_back();
        [
            name(&pool.name),
            state(pool).to_owned(),
            weakest_protection(history, pool),
            limit(pool),
            pool.in_flight.to_string(),
            milliseconds(pool.latency_ms),
            milliseconds(pool.baseline_ms),
            short(pool.goodput_per_second),
            short(latest.map_or(0.0, |it| it.refused_per_second)),
            short(pool.offered_per_second),
            format!("{:.0}%", pool.demand_over_capacity * 100.0),
        ]
    });
    table(header, rows.collect(), width).row_highlight_style(Style::new().reversed())
}

/// A pool's services may differ, and the one that needs attention must not hide.
fn weakest_protection(history: &History, pool: &Pool) -> String {
    let services = history.status().admission.services.iter();
    let states = services
        .filter(|it| it.pool == pool.name)
        .filter_map(protection);
    let weakest = states.max_by_key(|state| match state {
        State::Idle | State::Watched => 0,
        State::Protected => 1,
        State::Learning => 2,
        State::Unprotected => 3,
    });
    weakest.map_or_else(|| "-".to_owned(), |it| it.to_string())
}

pub fn classes(pool: &Pool, width: u16) -> Table<'static> {
    let classes = pool.busiest_classes().into_iter().take(MAX_ROWS);
    let name = |it: &Class| {
        excerpt(&it.name_in(pool), usize::from(width.saturating_sub(2)) / 3).into_owned()
    };
    // The latency is the sum of the first two, and 80 columns have no room for it as well.
    if pool.times.queue_ms.is_some() {
        let header = [
            "CLASS",
            "RATE/s",
            "QUEUE",
            "WORK",
            "CPU",
            "BASELINE",
            "TREATMENT",
        ];
        let rows = classes.map(|it| {
            let [queue, work, cpu] = it.times.each().map(brief);
            let (rate, baseline) = (short(it.per_second), brief(it.baseline_ms));
            [
                name(it),
                rate,
                queue,
                work,
                cpu,
                baseline,
                it.treatment.to_string(),
            ]
        });
        return table(header, rows.collect(), width);
    }
    let header = ["CLASS", "RATE/s", "LATENCY", "CPU", "BASELINE", "TREATMENT"];
    let rows = classes.map(|it| {
        let [latency, cpu, baseline] = [it.latency_ms, it.times.cpu_ms, it.baseline_ms].map(brief);
        [
            name(it),
            short(it.per_second),
            latency,
            cpu,
            baseline,
            it.treatment.to_string(),
        ]
    });
    table(header, rows.collect(), width)
}

pub fn clients(history: &History, width: u16) -> Table<'static> {
    let header = ["CLIENT", "REQUESTS/s", "REFUSED/s"];
    let rows = history.clients().into_iter().map(|(client, rates)| {
        let [requests, refused] = rates.map(short);
        [name(&client.client), requests, refused]
    });
    table(header, rows.take(MAX_ROWS).collect(), width)
}

pub fn sources(history: &History, width: u16) -> Table<'static> {
    let header = ["SOURCE", "PACKETS/s", "DROPPED/s", "BYTES/s"];
    let rows = history.sources().into_iter().map(|(source, rates)| {
        let [packets, dropped, bytes] = rates.map(short);
        [name(&source.source), packets, dropped, bytes]
    });
    table(header, rows.take(MAX_ROWS).collect(), width)
}

pub fn tenants(history: &History, width: u16) -> Table<'static> {
    let header = ["TENANT", "OFFERED/s", "ADMITTED/s", "SHED/s", "QUOTA/s"];
    let rows = history.tenants().into_iter().map(|(tenant, rates)| {
        let [offered, admitted, shed, over_quota] = rates.map(short);
        [name(&tenant.name), offered, admitted, shed, over_quota]
    });
    table(header, rows.take(MAX_ROWS).collect(), width)
}

/// At most five characters, below a trillion.
pub fn short(value: f64) -> String {
    match value {
        ..=0.0 => "0".to_owned(),
        ..10.0 => format!("{value:.1}"),
        ..1e4 => format!("{value:.0}"),
        ..1e7 => format!("{:.0}k", value / 1e3),
        ..1e10 => format!("{:.0}M", value / 1e6),
        _ => format!("{:.0}G", value / 1e9),
    }
}

/// At most six characters, below a day.
fn brief(ms: Option<f64>) -> String {
    match ms {
        None => "-".to_owned(),
        Some(ms @ ..9.99) => format!("{ms:.2}ms"),
        Some(ms @ ..99.9) => format!("{ms:.1}ms"),
        Some(ms @ ..9999.0) => format!("{ms:.0}ms"),
        Some(ms) => format!("{:.0}s", ms / 1e3),
    }
}

fn name(text: &str) -> String {
    excerpt(text, MAX_NAME_CHARACTERS).into_owned()
}

/// Leaves out the columns that do not fit, since a number cut short would mislead.
fn table<const N: usize>(
    header: [&'static str; N],
    rows: Vec<[String; N]>,
    width: u16,
) -> Table<'static> {
    let widths = header.iter().enumerate().map(|(column, title)| {
        let cells = rows.iter().map(|row| Span::raw(&row[column]).width());
        cells.fold(title.len(), usize::max) as u16
    });
    let fitting = widths.scan(width + GAP, |room, width| {
        *room = room.checked_sub(width + GAP)?;
        Some(width)
    });
    let widths: Vec<_> = fitting.collect();
    Table::new(rows.into_iter().map(Row::new), widths)
        .header(Row::new(header).bold())
        .column_spacing(GAP)
}
