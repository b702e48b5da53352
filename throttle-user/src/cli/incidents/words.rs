//! An incident in plain text, for the terminal and the page alike. Nothing here is escaped.

use std::time::Duration;

use crate::api::admission::Times;
use crate::api::incident::{Incident, Party, Summary};

pub fn title(it: &Summary) -> String {
    format!("Incident {}: {} was overloaded", it.id, it.pool)
}

pub fn when(it: &Summary) -> String {
    let (started, lasted) = (it.started.strftime("%F %T UTC"), duration(it.seconds));
    let unfinished = if it.ended.is_some() { "" } else { " so far" };
    format!("On {}, from {started}, for {lasted}{unfinished}", it.host)
}

/// What a post-mortem would say, a sentence each.
pub fn findings(it: &Summary) -> Vec<String> {
    let demand = rate(Some(it.peak_demand_per_second));
    let mut sentences = vec![match it.demand_over_capacity() {
        Some(ratio) => format!(
            "Demand peaked at {demand}, {ratio:.1} times the capacity of {}.",
            rate(it.capacity_per_second)
        ),
        None => format!("Demand peaked at {demand}; the capacity is not known."),
    }];
    let share = format!(
        "{} of {} requests ({})",
        count(it.refused),
        count(it.requests),
        percent(it.refused_share())
    );
    sentences.push(if it.dry_run {
        format!("This was a dry run, and everything passed: enforcing would have refused {share}.")
    } else {
        format!("The host refused {share}.")
    });
    sentences.extend(it.visits.map(|visits| {
        let [whole, cut, away] =
            [visits.served_wholly(), visits.cut_short, visits.turned_away].map(count);
        let verb = if it.dry_run {
            "would have been"
        } else {
            "were"
        };
        format!(
            "Of its visitors, {whole} {verb} served wholly, {cut} cut short and {away} turned away."
        )
    }));
    if let Some((cause, signal)) = it.cause.as_ref().zip(it.signal) {
        let (cause, seen) = (&cause.message, signal.sentence());
        sentences.push(format!("What set the limit: {cause} ({seen})."));
    }
    if let (Some(latency), Some(baseline)) = (it.latency_ms, it.baseline_ms) {
        let [latency, baseline] = [latency, baseline].map(milliseconds);
        sentences.push(format!(
            "Admitted requests took {latency}, against {baseline} without a queue."
        ));
    }
    let parts = it
        .times
        .each()
        .into_iter()
        .zip(["in the queue", "at work", "of CPU"]);
    let parts: Vec<_> =
        (parts.filter_map(|(ms, what)| Some(format!("{} {what}", milliseconds(ms?))))).collect();
    if !parts.is_empty() {
        sentences.push(format!("Each spent {}.", parts.join(", ")));
    }
    if it.overload_unrelieved {
        sentences.push("For some of that time, no limit relieved the server.".to_owned());
    }
    sentences.extend(it.more_instances.map(|more| match more {
        0 => "It was a burst: on average, this instance was enough.".to_owned(),
        1 => "1 more instance like this one would have carried it.".to_owned(),
        _ => format!("{more} more instances like this one would have carried it."),
    }));
    sentences
}

/// The lists that have anything in them, each with the word for one of its rows.
pub fn parties(it: &Incident) -> impl Iterator<Item = (&'static str, &[Party])> {
    let all = [
        ("Class", &it.classes[..]),
        ("Tenant", &it.tenants[..]),
        ("Client", &it.clients[..]),
    ];
    all.into_iter().filter(|(_, parties)| !parties.is_empty())
}

/// The headings of further columns, if any of `parties` has a time to show.
pub fn time_columns(parties: &[Party]) -> &'static [&'static str] {
    if parties.iter().any(|it| it.times.is_known()) {
        &["Queue", "Work", "CPU"]
    } else {
        &[]
    }
}

pub fn time_cells(times: Times, columns: &[&str]) -> impl Iterator<Item = String> + use<> {
    let cells = times.each().into_iter().take(columns.len());
    cells.map(|ms| ms.map_or_else(|| "-".to_owned(), milliseconds))
}

pub fn refused(it: &Summary) -> &'static str {
    if it.dry_run {
        "Would refuse"
    } else {
        "Refused"
    }
}

pub fn duration(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds.round().max(1.0) as u64)).to_string()
}

pub fn rate(per_second: Option<f64>) -> String {
    per_second.map_or_else(|| "-".to_owned(), |it| format!("{}/s", number(it)))
}

pub fn milliseconds(ms: f64) -> String {
    if ms < 1e3 {
        format!("{} ms", number(ms))
    } else {
        format!("{} s", number(ms / 1e3))
    }
}

pub fn percent(share: f64) -> String {
    format!("{}%", number(share * 100.0))
}

/// Whole from 10 up, with no trailing zeros below.
pub fn number(value: f64) -> String {
    match value {
        ..1.0 => ((value * 100.0).round() / 100.0).to_string(),
        ..10.0 => ((value * 10.0).round() / 10.0).to_string(),
        _ => count(value.round() as u64),
    }
}

pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}
