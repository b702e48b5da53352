//! The status as Prometheus series. Their names are a contract; docs/metrics.md lists them.

use std::collections::HashMap;
use std::fmt;

use jiff::Timestamp;

use super::sheet::{Labels, Metric, Sheet, label, with};
use crate::api::Status;
use crate::api::admission::{Class, Pool, Refusals, Report, Service, Tenant, Unit};
use crate::api::gate::Traffic;
use crate::kernel::Mode;
use crate::policy::{ListFault, Pod, Why};
use crate::text::printable;

/// Six series each, on every host of a fleet.
const MAX_TENANTS: usize = 200;

/// By the name of the pool.
type Pods<'a> = HashMap<&'a str, Option<&'a Pod>>;

#[rustfmt::skip]
const HOST_GAUGES: [Metric<Status, Option<f64>>; 11] = [
    ("start_time_seconds", "Unix time at which the daemon started", |it| Some(unix(it.started))),
    ("last_tick_time_seconds", "Unix time of the last control tick", |it| Some(unix(it.time))),
    ("tick_duration_seconds", "How long the last control tick took", |it| Some(it.admission.tick_us as f64 / 1e6)),
    ("dry_run", "1 while verdicts are only counted", |it| Some(it.dry_run.into())),
    ("level", "The degradation level; 0 is normal", |it| Some(it.admission.level.number.into())),
    ("warnings", "Warnings in the status", |it| Some(it.warnings.len() as f64)),
    ("run_time_changes", "Changes that lie over the config file", |it| Some(it.changes as f64)),
    ("gate_syn_limits", "Limits on SYNs that overload has put in the gate", |it| Some(it.gate.syn_limits as f64)),
    ("tenants_omitted", "Tenants that have no series", |it| Some(it.admission.tenants.len().saturating_sub(MAX_TENANTS) as f64)),
    ("fleet_connected", "1 while etcd answers", |it| Some(it.fleet.as_ref()?.connected.into())),
    ("fleet_stale_seconds", "Time since etcd last answered", |it| it.fleet.as_ref()?.stale_seconds),
];

#[rustfmt::skip]
const HOST_COUNTERS: [Metric<Status, u64>; 4] = [
    ("untracked_connections", "Connections passed unseen because their table was full", |it| it.admission.untracked_connections),
    ("gate_passed_packets", "Packets that the gate passed", |it| it.gate.passed.packets),
    ("gate_passed_bytes", "Bytes that the gate passed", |it| it.gate.passed.bytes),
    ("gate_overflows", "Times that a source had to share a bucket", |it| it.gate.overflows),
];

#[rustfmt::skip]
const INTERFACE_GAUGES: [Metric<Mode, Option<f64>>; 2] = [
    ("interface_attached", "1 if the interface has the programs", |it| Some((*it != Mode::Missing).into())),
    ("interface_xdp", "1 if its gate runs in the driver", |it| Some((*it == Mode::Xdp).into())),
];

#[rustfmt::skip]
const DROP_COUNTERS: [Metric<Traffic, u64>; 2] = [
    ("gate_dropped_packets", "Packets that the gate dropped, or in a dry run would have", |it| it.packets),
    ("gate_dropped_bytes", "Bytes that the gate dropped, or in a dry run would have", |it| it.bytes),
];

#[rustfmt::skip]
const POOL_GAUGES: [Metric<Pool, Option<f64>>; 25] = [
    ("pool_limit", "Requests allowed in flight", |it| it.limit.filter(|_| it.unit == Unit::InFlight)),
    ("pool_limit_per_second", "New connections or packets allowed", |it| it.limit.filter(|_| it.unit == Unit::PerSecond)),
    ("pool_in_flight", "Requests in flight", |it| Some(it.in_flight as f64)),
    ("pool_latency_seconds", "Recent mean latency", |it| Some(it.latency_ms? / 1e3)),
    ("pool_baseline_seconds", "Latency without queueing", |it| Some(it.baseline_ms? / 1e3)),
    ("pool_queue_time_seconds", "Recent mean time until the server reads a request", |it| Some(it.times.queue_ms? / 1e3)),
    ("pool_work_time_seconds", "Recent mean time from then until the request ends", |it| Some(it.times.work_ms? / 1e3)),
    ("pool_cpu_time_seconds", "Recent mean CPU time of a request", |it| Some(it.times.cpu_ms? / 1e3)),
    ("pool_first_byte_seconds", "Recent mean time to a response's first byte", |it| Some(it.first_byte_ms? / 1e3)),
    ("pool_last_byte_seconds", "Recent mean time to a response's last byte", |it| Some(it.last_byte_ms? / 1e3)),
    ("pool_offered_per_second", "Work offered", |it| Some(it.offered_per_second)),
    ("pool_admitted_per_second", "Work admitted", |it| Some(it.admitted_per_second)),
    ("pool_goodput_per_second", "Work answered", |it| Some(it.goodput_per_second)),
    ("pool_capacity_per_second", "Work that the pool can answer", |it| it.capacity_per_second),
    ("pool_workers", "Requests that the server works on at once", |it| it.workers.map(f64::from)),
    ("pool_utilisation", "The share of capacity in use", |it| it.utilisation),
    ("pool_capacity_confidence", "0 unknown or an upper bound, 1 low, 2 high, 3 measured", |it| Some((it.confidence as u8).saturating_sub(1).into())),
    ("pool_fair_share_per_second", "What a client of weight 1 may have while the pool sheds", |it| it.fair_share_per_second),
    ("pool_demand_over_capacity", "At 2, twice the servers are needed", |it| Some(it.demand_over_capacity)),
    ("pool_soft_limit", "The demand over capacity at which hooks are told", |it| Some(it.soft_limit)),
    ("pool_over_soft_limit", "1 while demand is over the soft limit", |it| Some(it.over_soft_limit.into())),
    ("pool_shedding", "1 while the limit refuses, or in a dry run would", |it| Some(it.shedding.into())),
    ("pool_overload_unrelieved", "1 during an overload that no limit relieves", |it| Some(it.overload_unrelieved.into())),
    ("pool_queue_waiting", "Requests in the holding queue", |it| Some(it.queue?.waiting as f64)),
    ("pool_queue_length", "The most that the holding queue takes", |it| Some(it.queue?.length as f64)),
];

#[rustfmt::skip]
const POOL_COUNTERS: [Metric<Pool, u64>; 3] = [
    ("pool_visits_admitted", "Visits whose first request was admitted under a limit", |it| it.visits.admitted),
    ("pool_visits_cut_short", "Admitted visits that had a later request refused", |it| it.visits.cut_short),
    ("pool_visits_turned_away", "Visits whose first request was refused", |it| it.visits.turned_away),
];

#[rustfmt::skip]
const SERVICE_COUNTERS: [Metric<Service, u64>; 9] = [
    ("service_admitted", "Requests, connections or packets admitted", |it| it.admitted),
    ("service_exempt", "Requests on exempt routes", |it| it.exempt),
    ("service_queued", "Requests that waited in the holding queue", |it| it.queued),
    ("service_deferred", "Requests left to their own retransmission", |it| it.deferred),
    ("service_replies_withheld", "Refusals that the reply budget turned into drops", |it| it.replies_withheld),
    ("service_unclassified", "Requests whose route or tenant could not be read", |it| it.unclassified),
    ("service_covered_calls", "HTTP/2 calls that could have been refused", |it| it.covered_calls),
    ("service_uncovered_calls", "HTTP/2 calls that could not have been refused", |it| it.uncovered_calls),
    ("service_escaped_calls", "HTTP/2 calls that were to be refused, and passed", |it| it.escaped_calls),
];

#[rustfmt::skip]
const CLASS_GAUGES: [Metric<Class, Option<f64>>; 5] = [
    ("class_latency_seconds", "Recent mean latency", |it| Some(it.latency_ms? / 1e3)),
    ("class_baseline_seconds", "Latency without queueing", |it| Some(it.baseline_ms? / 1e3)),
    ("class_queue_time_seconds", "Recent mean time until the server reads a request", |it| Some(it.times.queue_ms? / 1e3)),
    ("class_work_time_seconds", "Recent mean time from then until the request ends", |it| Some(it.times.work_ms? / 1e3)),
    ("class_cpu_time_seconds", "Recent mean CPU time of a request", |it| Some(it.times.cpu_ms? / 1e3)),
];

#[rustfmt::skip]
const CLASS_COUNTERS: [Metric<Class, u64>; 2] = [
    ("class_admitted", "Requests admitted", |it| it.admitted),
    ("class_refused", "Requests refused, or that a dry run would have refused", |it| it.refused),
];

#[rustfmt::skip]
const SERVICE_REFUSALS: [Metric<Service, Refusals>; 2] = [
    ("service_refused", "Requests, connections or packets refused", |it| it.refused),
    ("service_would_refuse", "What a dry run passed that would have been refused", |it| it.would_refuse),
];

#[rustfmt::skip]
const TENANT_COUNTERS: [Metric<Tenant, u64>; 3] = [
    ("tenant_offered_cost", "Work offered", |it| it.offered_cost),
    ("tenant_admitted_cost", "Work admitted", |it| it.admitted_cost),
    ("tenant_bytes", "Payload in both directions", |it| it.bytes),
];

pub fn render(status: &Status, classes: &[(&Pool, &Class)]) -> Result<String, fmt::Error> {
    let mut sheet = Sheet::default();
    host(&mut sheet, status);
    let pods = pods(&status.admission);
    pools(&mut sheet, &status.admission.pools, &pods);
    services(&mut sheet, &status.admission.services);
    self::classes(&mut sheet, classes, &pods);
    tenants(&mut sheet, &status.admission.tenants);
    sheet.text()
}

fn host(sheet: &mut Sheet, status: &Status) {
    let version = [(label("version", &status.version), 1.0)];
    sheet.gauge("build_info", "Always 1", version);
    sheet.gauges(&HOST_GAUGES, &[(Labels::new(), status)]);
    sheet.counters(&HOST_COUNTERS, &[(Labels::new(), status)]);
    let interfaces = (status.interfaces.iter()).map(|it| (label("interface", &it.name), &it.mode));
    sheet.gauges(&INTERFACE_GAUGES, &interfaces.collect::<Vec<_>>());
    let drops = (status.gate.reasons.iter()).map(|(reason, it)| (label("reason", reason), it));
    sheet.counters(&DROP_COUNTERS, &drops.collect::<Vec<_>>());
    list_faults(sheet, &status.list_faults);
    let left_alone = Why::ALL.iter().map(|&why| {
        let ports = status.left_alone.iter().filter(|it| it.reason == why);
        (label("reason", why), ports.count() as f64)
    });
    sheet.gauge(
        "ports_left_alone",
        "Ports that were found, and are not protected",
        left_alone,
    );
}

fn list_faults(sheet: &mut Sheet, faults: &[ListFault]) {
    let series = faults.iter().map(|it| {
        let line = it.line.map(|line| line.to_string()).unwrap_or_default();
        (with(&label("file", &it.file), "line", line), 1.0)
    });
    let none = faults.is_empty().then(|| (Labels::new(), 0.0));
    let help = "1 for each list file that is bad, cut, empty or missing";
    sheet.gauge("list_file_fault", help, series.chain(none));
}

fn pools(sheet: &mut Sheet, pools: &[Pool], pods: &Pods<'_>) {
    let names = |it: &Pool| {
        in_pod(
            label("pool", &it.name),
            pods.get(&*it.name).copied().flatten(),
        )
    };
    let pools: Vec<_> = pools.iter().map(|it| (names(it), it)).collect();
    sheet.gauges(&POOL_GAUGES, &pools);
    sheet.counters(&POOL_COUNTERS, &pools);
    let reasons = pools.iter().map(|(labels, it)| {
        let labels = with(labels, "state", &it.reason.state);
        (with(&labels, "signal", it.signal), 1.0)
    });
    sheet.gauge("pool_reason", "1 for the state of its limit", reasons);
}

fn services(sheet: &mut Sheet, all: &[Service]) {
    let names = |it: &Service| in_pod(of_service(&it.name, &it.pool), it.pod.as_deref());
    let services: Vec<_> = all.iter().map(|it| (names(it), it)).collect();
    sheet.counters(&SERVICE_COUNTERS, &services);
    let protections = services.iter().filter_map(|(labels, service)| {
        let protection = service.protection.as_ref()?;
        let reason = protection.reason().map(|it| it.to_string());
        let labels = with(labels, "state", protection.state);
        Some((with(&labels, "reason", reason.unwrap_or_default()), 1.0))
    });
    sheet.gauge("service_protection", "1 for its state", protections);
    for (name, help, read) in SERVICE_REFUSALS {
        let series = services.iter().flat_map(|(labels, service)| {
            (read(service).by_reason())
                .map(|(reason, count)| (with(labels, "reason", reason.label()), count))
        });
        sheet.counter(name, help, series);
    }
}

fn classes(sheet: &mut Sheet, chosen: &[(&Pool, &Class)], pods: &Pods<'_>) {
    let names = |pool: &Pool, it: &Class| {
        let service = in_pod(
            of_service(&it.service, &pool.name),
            pods.get(&*pool.name).copied().flatten(),
        );
        with(&service, "class", printable(&it.name))
    };
    let classes: Vec<_> = (chosen.iter().map(|&(pool, it)| (names(pool, it), it))).collect();
    sheet.gauges(&CLASS_GAUGES, &classes);
    sheet.counters(&CLASS_COUNTERS, &classes);
    let treatments =
        (classes.iter()).map(|(labels, it)| (with(labels, "treatment", it.treatment), 1.0));
    sheet.gauge("class_treatment", "1 for its treatment", treatments);
}

fn tenants(sheet: &mut Sheet, all: &[Tenant]) {
    let tenants: Vec<_> = (all.iter().take(MAX_TENANTS))
        .map(|it| (label("tenant", &it.name), it))
        .collect();
    sheet.counters(&TENANT_COUNTERS, &tenants);
    let in_flight = (tenants.iter()).map(|(labels, it)| (labels.clone(), it.in_flight as f64));
    sheet.gauge("tenant_in_flight", "Requests that hold a slot", in_flight);
    let refused = tenants.iter().flat_map(|(labels, it)| {
        [("quota", it.over_quota), ("shed", it.shed)]
            .map(|(reason, count)| (with(labels, "reason", reason), count))
    });
    sheet.counter("tenant_refused", "Requests refused", refused);
}

/// A pool has a pod only if all its services are that pod's.
fn pods(report: &Report) -> Pods<'_> {
    let mut pods = Pods::new();
    for service in &report.services {
        let pod = service.pod.as_deref();
        let shared = pods.entry(&service.pool).or_insert(pod);
        *shared = shared.filter(|it| Some(*it) == pod);
    }
    pods
}

fn of_service(service: &str, pool: &str) -> Labels {
    with(&label("service", service), "pool", pool)
}

fn in_pod(labels: Labels, pod: Option<&Pod>) -> Labels {
    match pod {
        Some(pod) => with(
            &with(&labels, "namespace", &pod.namespace),
            "pod",
            &pod.name,
        ),
        None => labels,
    }
}

fn unix(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_in_seconds_by_pool_and_by_class() {
        let (mut status, mut pool, mut class) = <(Status, Pool, Class)>::default();
        pool.times = [1500.0, 250.0, 125.0].map(Some).into();
        class.times = [Some(500.0), Some(750.0), None].into();
        status.admission.pools.push(pool);
        let text = render(&status, &[(&status.admission.pools[0], &class)]).unwrap();
        let times = text.lines().filter_map(|line| {
            let (name, rest) = line
                .strip_prefix("throttle_")?
                .split_once("_time_seconds{")?;
            Some(format!("{name} {}", rest.rsplit_once(' ')?.1))
        });
        assert_eq!(
            times.collect::<Vec<_>>().join(", "),
            "pool_queue 1.5, pool_work 0.25, pool_cpu 0.125, class_queue 0.5, class_work 0.75"
        );
    }

    #[test]
    fn a_pods_series_carry_its_name_and_a_clients_text_stays_in_its_label() {
        let mut status = Status::default();
        status.admission.services.push(Service {
            pod: Some(
                Pod {
                    namespace: "shop".into(),
                    name: "web-1".into(),
                }
                .into(),
            ),
            ..Service::default()
        });
        status.admission.pools.push(Pool::default());
        let class = Class {
            name: "GET /\"} 1\nup".into(),
            ..Class::default()
        };
        let text = render(&status, &[(&status.admission.pools[0], &class)]).unwrap();
        for kind in ["pool", "service", "class"] {
            let prefix = format!("throttle_{kind}_");
            let series: Vec<_> = text.lines().filter(|it| it.starts_with(&prefix)).collect();
            let has_pod = |it: &&str| it.contains(r#"namespace="shop",pod="web-1""#);
            assert!(!series.is_empty() && series.iter().all(has_pod), "{text}");
        }
        assert!(text.contains(r#"class="GET /\"} 1\\nup"}"#), "{text}");
    }
}
