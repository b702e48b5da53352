//! An incident as one web page, with no script and nothing to fetch.

use std::fmt::{self, Display, Formatter};

use super::chart::{Chart, Series};
use super::words;
use crate::api::admission::Unit;
use crate::api::incident::{Incident, Party, Summary};
use crate::text::html;

const STYLE: &str = include_str!("page.css");

/// The page's width, and that of each of two columns, in the style sheet's pixels.
const WIDE: f64 = 1006.0;
const NARROW: f64 = 478.0;

#[rustfmt::skip]
const LATENCY: [Series; 4] = [
    Series { name: "without a queue", style: "reference", value: |it| it.baseline_ms },
    Series { name: "admitted", style: "latency", value: |it| it.latency_ms },
    Series { name: "queue", style: "refused", value: |it| it.times.queue_ms },
    Series { name: "CPU", style: "demand", value: |it| it.times.cpu_ms },
];
#[rustfmt::skip]
const IN_FLIGHT: [Series; 2] = [
    Series { name: "in flight", style: "demand", value: |it| Some(it.in_flight) },
    Series { name: "limit", style: "limit", value: |it| it.limit },
];
#[rustfmt::skip]
const PER_SECOND: [Series; 2] = [
    Series { name: "admitted", style: "demand", value: |it| Some(it.goodput_per_second) },
    Series { name: "limit", style: "limit", value: |it| it.limit },
];

pub fn render(incident: &Incident) -> String {
    Page(incident).to_string()
}

struct Page<'a>(&'a Incident);

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let summary = &self.0.summary;
        let (title, when) = (html(&words::title(summary)), html(&words::when(summary)));
        let badge = if summary.dry_run {
            " <mark>dry run</mark>"
        } else {
            ""
        };
        writeln!(
            out,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{STYLE}</style>
<header><h1>{title}{badge}</h1><p>{when}</p></header>
<p class="findings">{}</p>"#,
            html(&words::findings(summary).join(" "))
        )?;
        headline_figures(out, summary)?;
        charts(out, self.0)?;
        writeln!(out, r#"<div class="tables">"#)?;
        for (kind, parties) in words::parties(self.0) {
            table(out, kind, parties, summary)?;
        }
        writeln!(
            out,
            "</div>
<footer>Times are UTC, and the overload is shaded. Demand, answers and capacity count a request for its route's cost.
The tables list what grew the most and what was refused the most; clients and tenants are those of the whole host.
Made by throttle {}.</footer>
</html>",
            env!("CARGO_PKG_VERSION")
        )
    }
}

fn headline_figures(out: &mut Formatter<'_>, it: &Summary) -> fmt::Result {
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
    write!(out, "<dl>")?;
    for (name, value, context) in figures {
        let context = context.unwrap_or_default();
        write!(
            out,
            "<div><dt>{name}</dt><dd>{value}<small>{context}</small></dd></div>"
        )?;
    }
    writeln!(out, "</dl>")
}

fn charts(out: &mut Formatter<'_>, incident: &Incident) -> fmt::Result {
    let refused = if incident.summary.dry_run {
        "would refuse"
    } else {
        "refused"
    };
    #[rustfmt::skip]
    let work = [
        Series { name: "demand", style: "demand", value: |it| Some(it.offered_per_second) },
        Series { name: refused, style: "refused", value: |it| Some(it.refused_per_second) },
        Series { name: "answered", style: "answered", value: |it| Some(it.goodput_per_second) },
        Series { name: "capacity", style: "reference", value: |it| it.capacity_per_second },
    ];
    let chart = |title, series, width, height| Chart {
        incident,
        title,
        series,
        width,
        height,
    };
    let limit = match incident.unit {
        Unit::InFlight => chart("Requests in flight", &IN_FLIGHT[..], NARROW, 170.0),
        Unit::PerSecond => chart("Limit, per second", &PER_SECOND[..], NARROW, 170.0),
    };
    writeln!(
        out,
        r#"{}<div class="columns">{}{limit}</div>"#,
        chart(
            "Demand against capacity, per second",
            &work[..],
            WIDE,
            230.0
        ),
        chart("Latency, ms", &LATENCY[..], NARROW, 170.0),
    )
}

fn table(out: &mut Formatter<'_>, kind: &str, parties: &[Party], summary: &Summary) -> fmt::Result {
    let times = words::time_columns(parties);
    let header = [
        &[kind, "Before", "During"],
        times,
        &[words::refused(summary)],
    ]
    .concat();
    let width = if times.is_empty() {
        ""
    } else {
        r#" class="wide""#
    };
    writeln!(
        out,
        "<section{width}><table><tr><th>{}<th>",
        header.join("<th>")
    )?;
    let most = parties.iter().map(|it| it.requests).fold(1, u64::max) as f64;
    for party in parties {
        let width = |requests: u64| 100.0 * requests as f64 / most;
        let has_doubled =
            (party.before_per_second).is_some_and(|before| party.during_per_second > 2.0 * before);
        let emphasis = if has_doubled { r#" class="grew""# } else { "" };
        let cells = [words::rate(Some(party.during_per_second))].into_iter();
        let cells = cells.chain(words::time_cells(party.times, times));
        writeln!(
            out,
            r#"<tr><td><bdi>{}</bdi><td>{}<td{emphasis}>{}<td title="{} of {}">{}<td class="bar"><i class="answered" style="width:{:.1}%"></i><i class="refused" style="width:{:.1}%"></i>"#,
            html(&party.name),
            words::rate(party.before_per_second),
            cells.collect::<Vec<_>>().join("<td>"),
            words::count(party.refused),
            words::count(party.requests),
            words::percent(party.refused as f64 / party.requests.max(1) as f64),
            width(party.requests.saturating_sub(party.refused)),
            width(party.refused),
        )?;
    }
    writeln!(out, "</table></section>")
}
