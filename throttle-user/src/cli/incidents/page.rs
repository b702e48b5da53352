//! An incident as one web page, with no script and nothing to fetch.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{Ink, Series, figure};
use super::words;
use crate::api::admission::Unit;
use crate::api::incident::{Incident, Party, Summary};
use crate::text::printable;

const STYLE: &str = include_str!("page.css");

/// A chart as wide as the page, and one in each of two columns, in the style sheet's pixels.
const WIDE: (u32, u32) = (1006, 230);
const NARROW: (u32, u32) = (478, 170);

#[rustfmt::skip]
const LATENCY: [Series; 4] = [
    Series { name: "without a queue", ink: Ink::REFERENCE, value: |it| it.baseline_ms },
    Series { name: "admitted", ink: Ink::LATENCY, value: |it| it.latency_ms },
    Series { name: "queue", ink: Ink::REFUSED, value: |it| it.times.queue_ms },
    Series { name: "CPU", ink: Ink::DEMAND, value: |it| it.times.cpu_ms },
];
#[rustfmt::skip]
const IN_FLIGHT: [Series; 2] = [
    Series { name: "in flight", ink: Ink::DEMAND, value: |it| Some(it.in_flight) },
    Series { name: "limit", ink: Ink::LIMIT, value: |it| it.limit },
];
#[rustfmt::skip]
const PER_SECOND: [Series; 2] = [
    Series { name: "admitted", ink: Ink::DEMAND, value: |it| Some(it.goodput_per_second) },
    Series { name: "limit", ink: Ink::LIMIT, value: |it| it.limit },
];

pub fn render(incident: &Incident) -> Result<String> {
    let summary = &incident.summary;
    let title = printable(&words::title(summary)).into_owned();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { (title) }
            style { (PreEscaped(STYLE)) }
            header {
                h1 { (title) @if summary.dry_run { " " mark { "dry run" } } }
                p { (printable(&words::when(summary))) }
            }
            p.findings { (printable(&words::findings(summary).join(" "))) }
            (headline_figures(summary))
            (charts(incident)?)
            .tables { @for (kind, parties) in words::parties(incident) { (table(kind, parties, summary)) } }
            footer {
                "Times are UTC, and the overload is shaded. Demand, answers and capacity count a request for its route's cost. "
                "The tables list what grew the most and what was refused the most; clients and tenants are those of the whole host. "
                "Made by throttle " (env!("CARGO_PKG_VERSION")) "."
            }
        }
    };
    Ok(page.into_string())
}

fn headline_figures(it: &Summary) -> Markup {
    let unknown = || "unknown".to_owned();
    let figures = [
        (
            "Peak demand",
            words::rate(Some(it.peak_demand_per_second)),
            (it.demand_over_capacity()).map(|ratio| format!("{ratio:.1} × capacity")),
        ),
        (
            words::refused(it),
            words::percent(it.refused_share()),
            Some(format!("{} requests", words::count(it.refused))),
        ),
        (
            "Latency",
            it.latency_ms.map_or_else(unknown, words::milliseconds),
            (it.baseline_ms).map(|ms| format!("{} without a queue", words::milliseconds(ms))),
        ),
        (
            "Instances needed",
            (it.more_instances).map_or_else(unknown, |more| format!("+{more}")),
            (it.capacity_per_second).map(|rate| format!("of {} each", words::rate(Some(rate)))),
        ),
    ];
    html! {
        dl {
            @for (name, value, context) in figures {
                div { dt { (name) } dd { (value) small { (context.unwrap_or_default()) } } }
            }
        }
    }
}

fn charts(incident: &Incident) -> Result<Markup> {
    let refused = if incident.summary.dry_run {
        "would refuse"
    } else {
        "refused"
    };
    #[rustfmt::skip]
    let work = [
        Series { name: "demand", ink: Ink::DEMAND, value: |it| Some(it.offered_per_second) },
        Series { name: refused, ink: Ink::REFUSED, value: |it| Some(it.refused_per_second) },
        Series { name: "answered", ink: Ink::ANSWERED, value: |it| Some(it.goodput_per_second) },
        Series { name: "capacity", ink: Ink::REFERENCE, value: |it| it.capacity_per_second },
    ];
    let (limit_title, limit) = match incident.unit {
        Unit::InFlight => ("Requests in flight", &IN_FLIGHT),
        Unit::PerSecond => ("Limit, per second", &PER_SECOND),
    };
    Ok(html! {
        (figure(incident, "Demand against capacity, per second", &work, WIDE)?)
        .columns {
            (figure(incident, "Latency, ms", &LATENCY, NARROW)?)
            (figure(incident, limit_title, limit, NARROW)?)
        }
    })
}

fn table(kind: &str, parties: &[Party], summary: &Summary) -> Markup {
    let times = words::time_columns(parties);
    let header = [
        &[kind, "Before", "During"],
        times,
        &[words::refused(summary), ""],
    ]
    .concat();
    let most = parties.iter().map(|it| it.requests).fold(1, u64::max) as f64;
    let width = |requests: u64| format!("width:{:.1}%", 100.0 * requests as f64 / most);
    let has_doubled = |it: &Party| {
        it.before_per_second
            .is_some_and(|before| it.during_per_second > 2.0 * before)
    };
    html! {
        section.wide[!times.is_empty()] {
            table {
                tr { @for name in header { th { (name) } } }
                @for party in parties {
                    tr {
                        td { bdi { (printable(&party.name)) } }
                        td { (words::rate(party.before_per_second)) }
                        td.grew[has_doubled(party)] { (words::rate(Some(party.during_per_second))) }
                        @for cell in words::time_cells(party.times, times) { td { (cell) } }
                        td title={ (words::count(party.refused)) " of " (words::count(party.requests)) } {
                            (words::percent(party.refused as f64 / party.requests.max(1) as f64))
                        }
                        td.bar {
                            i.answered style=(width(party.requests.saturating_sub(party.refused))) {}
                            i.refused style=(width(party.refused)) {}
                        }
                    }
                }
            }
        }
    }
}
