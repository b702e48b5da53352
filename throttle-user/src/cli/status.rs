//! `throttle status`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Global, output};
use crate::api::Status;
use crate::api::admission::{Class, Confidence, Pool, Refusals, Report, Service, Unit};
use crate::api::protection::{Reason, State};
use crate::text::{excerpt, printable};

/// Of each pool. `top` and the JSON have the rest.
const CLASSES_SHOWN: usize = 5;
const SERVICES_NAMED: usize = 3;
/// Enough for any shape of path that the kernel keeps.
const MAX_CLASS_CHARACTERS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let status = global.client()?.status()?;
    if args.json {
        output::json(&status)?;
    } else {
        output::line(describe(&status))?;
    }
    ensure!(status.is_attached(), "no interface is attached");
    Ok(())
}

fn describe(status: &Status) -> String {
    let sections = [
        headline(status),
        interfaces(status),
        services(status),
        all_service_remarks(status).join("\n"),
        left_alone(status).join("\n"),
        classes(&status.admission),
        gate(status).join("\n"),
        spared(status).join("\n"),
        remarks(status).join("\n"),
    ];
    let present: Vec<_> = sections.into_iter().filter(|it| !it.is_empty()).collect();
    present.join("\n\n")
}

pub(super) fn headline(status: &Status) -> String {
    let seconds = status.time.duration_since(status.started).as_secs().max(0);
    let uptime = humantime::format_duration(Duration::from_secs(seconds as u64));
    let mode = if status.dry_run {
        "DRY RUN: everything passes, until `throttle set dry_run false`"
    } else {
        "enforcing"
    };
    format!("throttle {}, up {uptime}, {mode}", status.version)
}

fn interfaces(status: &Status) -> String {
    if status.interfaces.is_empty() {
        return String::new();
    }
    let rows = status.interfaces.iter().map(|interface| {
        vec![
            printable(&interface.name).into_owned(),
            interface.mode.to_string(),
            interface.reason.clone().unwrap_or_default(),
        ]
    });
    output::table(&["INTERFACE", "MODE", ""], rows)
}

fn services(status: &Status) -> String {
    let report = &status.admission;
    if report.services.is_empty() {
        return String::new();
    }
    let refused = if status.dry_run {
        "WOULD REFUSE"
    } else {
        "REFUSED"
    };
    let header = [
        "SERVICE",
        "PORT",
        "STATE",
        "LIMIT",
        "IN FLIGHT",
        "LATENCY",
        "BASELINE",
        "ADMITTED",
        refused,
        "PROTECTION",
    ];
    let rows = report.services.iter().filter_map(|service| {
        let pool = report.pool(&service.pool)?;
        Some(vec![
            printable(&service.name).into_owned(),
            match &service.socket {
                Some(socket) => printable(&socket.path).into_owned(),
                None => format!("{}/{}", service.port, service.protocol),
            },
            state(pool).to_owned(),
            limit(pool),
            pool.in_flight.to_string(),
            milliseconds(pool.latency_ms),
            milliseconds(pool.baseline_ms),
            service.admitted.to_string(),
            refusals(service, status.dry_run).total().to_string(),
            protection(service).map_or_else(|| "-".to_owned(), |it| it.to_string()),
        ])
    });
    output::table(&header, rows)
}

pub(super) fn protection(service: &Service) -> Option<State> {
    Some(service.protection.as_ref()?.state)
}

/// The headline tells of a dry run.
pub(super) fn gap(service: &Service) -> Option<String> {
    let protection = service.protection.as_ref()?;
    let gap = (protection.gap.as_ref()).filter(|it| it.reason != Reason::DryRun)?;
    Some(match protection.state {
        State::Unprotected => format!("UNPROTECTED: {gap}"),
        _ => gap.to_string(),
    })
}

fn classes(report: &Report) -> String {
    let rows = report.pools.iter().flat_map(|pool| {
        let busy = (pool.busiest_classes().into_iter()).filter(|it| it.per_second > 0.0);
        busy.take(CLASSES_SHOWN).map(class_row)
    });
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    let header = [
        "SERVICE",
        "RATE",
        "LATENCY",
        "QUEUE",
        "WORK",
        "CPU",
        "BASELINE",
        "TREATMENT",
        "CLASS",
    ];
    output::table(&header, rows)
}

fn class_row(class: &Class) -> Vec<String> {
    let [queue, work, cpu] = class.times.each().map(milliseconds);
    vec![
        printable(&class.service).into_owned(),
        format!("{:.1}/s", class.per_second),
        milliseconds(class.latency_ms),
        queue,
        work,
        cpu,
        milliseconds(class.baseline_ms),
        class.treatment.to_string(),
        excerpt(&class.name, MAX_CLASS_CHARACTERS).into_owned(),
    ]
}

/// What a request's time is made of, and how the queue is seen, in a sentence.
pub(super) fn queueing(pool: &Pool) -> String {
    let times = pool.times.each().into_iter().zip(["queue", "work", "CPU"]);
    let known = times.filter_map(|(ms, name)| Some(format!("{name} {}", milliseconds(Some(ms?)))));
    match known.collect::<Vec<_>>().join(", ").as_str() {
        "" => pool.signal.sentence().to_owned(),
        times => format!("{times}; {}", pool.signal.sentence()),
    }
}

/// What is known of the pool's capacity, in a sentence.
pub(super) fn capacity(pool: &Pool) -> Option<String> {
    let (most, ground) = match pool.confidence {
        Confidence::AtMost => ("at most ", "what its CPU would allow".into()),
        confidence => ("", format!("confidence: {confidence}")),
    };
    let parts = [
        Some(format!("capacity {most}{:.1}/s", pool.capacity_per_second?)),
        pool.workers.map(|count| format!("{count} at once")),
        (pool.utilisation).map(|share| format!("{most}{:.0}% in use", share * 100.0)),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    Some(format!("{} ({ground})", parts.join(", ")))
}

pub(super) fn response_times(pool: &Pool) -> Option<String> {
    let [first, last] = [pool.first_byte_ms?, pool.last_byte_ms?].map(|it| milliseconds(Some(it)));
    Some(format!("first byte after {first}, last after {last}"))
}

pub(super) fn state(pool: &Pool) -> &'static str {
    if pool.shedding {
        "shedding"
    } else if pool.overload_unrelieved {
        "overloaded"
    } else if pool.over_soft_limit {
        "busy"
    } else {
        "ok"
    }
}

pub(super) fn limit(pool: &Pool) -> String {
    match (pool.limit, pool.unit) {
        (None, _) => "open".to_owned(),
        (Some(limit), Unit::InFlight) => format!("{limit:.0}"),
        (Some(limit), Unit::PerSecond) => format!("{limit:.0}/s"),
    }
}

pub(super) fn milliseconds(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(ms) if ms < 1.0 => format!("{ms:.3}ms"),
        Some(ms) => format!("{ms:.1}ms"),
    }
}

fn refusals(service: &Service, dry_run: bool) -> Refusals {
    if dry_run {
        service.would_refuse
    } else {
        service.refused
    }
}

fn gate(status: &Status) -> Vec<String> {
    let report = &status.gate;
    let verb = if status.dry_run {
        "would have dropped"
    } else {
        "dropped"
    };
    let (dropped, seen) = (
        report.dropped.packets,
        report.dropped.packets + report.passed.packets,
    );
    let mut lines = vec![format!("gate: {verb} {dropped} of {seen} packets")];
    let reasons = report.reasons.iter().filter(|(_, it)| it.packets > 0);
    lines.extend(reasons.map(|(reason, it)| format!("  {reason}: {}", it.packets)));
    if report.syn_limits > 0 {
        let count = report.syn_limits;
        lines.push(format!(
            "  limits on SYNs in force: {count} (see `throttle events`)"
        ));
    }
    if report.overflows > 0 {
        let count = report.overflows;
        lines.push(format!(
            "  {count} packets shared a bucket, since the table was full"
        ));
    }
    lines
}

/// About the host as a whole, a line each.
/// A line for each reason, since a host may have hundreds of such ports.
fn left_alone(status: &Status) -> Vec<String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for port in &status.left_alone {
        (names.entry(port.explanation()).or_default()).push(printable(&port.name));
    }
    let line = |(why, names): (_, Vec<_>)| format!("left alone: {} ({why})", names.join(", "));
    names.into_iter().map(line).collect()
}

fn spared(status: &Status) -> Vec<String> {
    status.spared.iter().map(ToString::to_string).collect()
}

pub(super) fn remarks(status: &Status) -> Vec<String> {
    let report = &status.admission;
    let mut lines = Vec::new();
    if let Some(name) = &report.level.name {
        let number = report.level.number;
        lines.push(format!("degraded to level {number}, {}", printable(name)));
    }
    if report.untracked_connections > 0 {
        let count = report.untracked_connections;
        lines.push(format!(
            "{count} connections passed unseen, since the table of flows was full"
        ));
    }
    lines.extend(status.fleet.iter().map(|fleet| format!("fleet: {fleet}")));
    if status.changes > 0 {
        let count = status.changes;
        lines.push(format!(
            "run-time changes: {count} (see `throttle changes`)"
        ));
    }
    let warnings = status.warnings.iter();
    lines.extend(warnings.map(|warning| format!("warning: {}", printable(warning))));
    lines
}

/// What does not fit a column, a line each.
fn all_service_remarks(status: &Status) -> Vec<String> {
    let mut lines = Vec::new();
    for service in &status.admission.services {
        let name = printable(&service.name);
        let said = service_remarks(service, &status.admission, status.dry_run);
        lines.extend(said.iter().map(|remark| format!("{name}: {remark}")));
    }
    lines.extend(without_traffic(&status.admission));
    lines
}

/// One line for them all, since a host may have hundreds.
fn without_traffic(report: &Report) -> Option<String> {
    let services: Vec<_> = report
        .services
        .iter()
        .filter(|it| has_no_traffic(it))
        .collect();
    let first = services.iter().take(SERVICES_NAMED);
    let names: Vec<_> = first.map(|it| printable(&it.name)).collect();
    let rest = match services.len() - names.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "{}{rest}: {}",
        names.join(", "),
        gap(services.first()?)?
    ))
}

fn has_no_traffic(service: &Service) -> bool {
    service.protection.as_ref().and_then(|it| it.reason()) == Some(Reason::NoTraffic)
}

fn service_remarks(service: &Service, report: &Report, dry_run: bool) -> Vec<String> {
    let verb = if dry_run {
        "would have refused"
    } else {
        "refused"
    };
    let pool = report.pool(&service.pool);
    let mut lines: Vec<_> = gap(service)
        .into_iter()
        .filter(|_| !has_no_traffic(service))
        .collect();
    let refused = refusals(service, dry_run).by_reason().into_iter();
    lines.extend(
        (refused.filter(|(_, count)| *count > 0))
            .map(|(reason, count)| format!("{verb} {count} because {reason}")),
    );
    if let Some(pool) = pool.filter(|_| service.requests() > 0) {
        lines.extend([printable(&pool.reason.message).into_owned(), queueing(pool)]);
    }
    lines.extend(pool.and_then(capacity));
    // Where responses come in one piece, `LATENCY` says it all.
    let streams = |it: &&Pool| it.last_byte_ms > it.first_byte_ms.map(|first| first * 2.0);
    lines.extend(pool.filter(streams).and_then(response_times));
    if service.pool != service.name {
        lines.push(format!("shares the pool {}", printable(&service.pool)));
    }
    if let Some(queue) = pool.and_then(|pool| pool.queue) {
        lines.push(format!(
            "{} waiting in a queue of {}",
            queue.waiting, queue.length
        ));
    }
    let counts = [
        (service.queued, "requests have waited in the queue"),
        (
            service.deferred,
            "requests were deferred, where no refusal could be written",
        ),
        (
            service.replies_withheld,
            "refusals were silent, since the budget of `replies` was spent",
        ),
        (service.unclassified, "requests were too long to classify"),
    ];
    let counted = counts.into_iter().filter(|(count, _)| *count > 0);
    lines.extend(counted.map(|(count, what)| format!("{count} {what}")));
    lines.extend(service.notes.iter().map(ToString::to_string));
    lines
}
