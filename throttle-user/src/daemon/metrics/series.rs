//! The status as Prometheus series. Their names are a contract; docs/monitoring.md lists them.

use std::fmt;
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::Status;
use crate::api::admission::{Pool, Refusals, Service, Tenant, Unit};
use crate::api::gate::Traffic;
use crate::kernel::Mode;

/// Six series each, on every host of a fleet.
const MAX_TENANTS: usize = 200;

type Labels = Vec<(&'static str, String)>;

/// A metric's name, its help, and how to read it from a `T`.
type Metric<T, Value> = (&'static str, &'static str, fn(&T) -> Value);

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
const POOL_GAUGES: [Metric<Pool, Option<f64>>; 16] = [
    ("pool_limit", "Requests allowed in flight", |it| it.limit.filter(|_| it.unit == Unit::InFlight)),
    ("pool_limit_per_second", "New connections or packets allowed", |it| it.limit.filter(|_| it.unit == Unit::PerSecond)),
    ("pool_in_flight", "Requests in flight", |it| Some(it.in_flight as f64)),
    ("pool_latency_seconds", "Recent mean latency", |it| Some(it.latency_ms? / 1e3)),
    ("pool_baseline_seconds", "Latency without queueing", |it| Some(it.baseline_ms? / 1e3)),
    ("pool_offered_per_second", "Work offered", |it| Some(it.offered_per_second)),
    ("pool_admitted_per_second", "Work admitted", |it| Some(it.admitted_per_second)),
    ("pool_goodput_per_second", "Work answered", |it| Some(it.goodput_per_second)),
    ("pool_capacity_per_second", "Work that the pool can answer", |it| it.capacity_per_second),
    ("pool_fair_share_per_second", "What a client of weight 1 may have while the pool sheds", |it| it.fair_share_per_second),
    ("pool_demand_over_capacity", "At 2, twice the servers are needed", |it| Some(it.demand_over_capacity)),
    ("pool_soft_limit", "The demand over capacity at which hooks are told", |it| Some(it.soft_limit)),
    ("pool_over_soft_limit", "1 while demand is over the soft limit", |it| Some(it.over_soft_limit.into())),
    ("pool_shedding", "1 while the limit refuses, or in a dry run would", |it| Some(it.shedding.into())),
    ("pool_queue_waiting", "Requests in the holding queue", |it| Some(it.queue?.waiting as f64)),
    ("pool_queue_length", "The most that the holding queue takes", |it| Some(it.queue?.length as f64)),
];

#[rustfmt::skip]
const SERVICE_COUNTERS: [Metric<Service, u64>; 6] = [
    ("service_admitted", "Requests, connections or packets admitted", |it| it.admitted),
    ("service_exempt", "Requests on exempt routes", |it| it.exempt),
    ("service_queued", "Requests that waited in the holding queue", |it| it.queued),
    ("service_deferred", "Requests left to their own retransmission", |it| it.deferred),
    ("service_replies_withheld", "Refusals that the reply budget turned into drops", |it| it.replies_withheld),
    ("service_unclassified", "Requests whose route or tenant could not be read", |it| it.unclassified),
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

pub fn render(status: &Status) -> Result<String, fmt::Error> {
    let mut sheet = Sheet(Registry::with_prefix("throttle"));
    host(&mut sheet, status);
    services(&mut sheet, status);
    tenants(&mut sheet, &status.admission.tenants);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &sheet.0)?;
    Ok(text)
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
}

fn services(sheet: &mut Sheet, status: &Status) {
    let pools = (status.admission.pools.iter()).map(|it| (label("pool", &it.name), it));
    sheet.gauges(&POOL_GAUGES, &pools.collect::<Vec<_>>());
    let names = |it: &Service| [label("service", &it.name), label("pool", &it.pool)].concat();
    let services: Vec<_> = (status.admission.services.iter())
        .map(|it| (names(it), it))
        .collect();
    sheet.counters(&SERVICE_COUNTERS, &services);
    for (name, help, read) in SERVICE_REFUSALS {
        let series = services.iter().flat_map(|(labels, service)| {
            (read(service).by_reason())
                .map(|(reason, count)| (with_reason(labels, reason.label()), count))
        });
        sheet.counter(name, help, series);
    }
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
            .map(|(reason, count)| (with_reason(labels, reason), count))
    });
    sheet.counter("tenant_refused", "Requests refused", refused);
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

fn with_reason(labels: &Labels, reason: &str) -> Labels {
    [labels.clone(), label("reason", reason)].concat()
}

fn unix(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

struct Sheet(Registry);

impl Sheet {
    fn gauges<T>(&mut self, metrics: &[Metric<T, Option<f64>>], subjects: &[(Labels, &T)]) {
        for (name, help, read) in metrics {
            let known = |(labels, it): &(Labels, &T)| Some((labels.clone(), read(it)?));
            self.gauge(name, help, subjects.iter().filter_map(known));
        }
    }

    fn counters<T>(&mut self, metrics: &[Metric<T, u64>], subjects: &[(Labels, &T)]) {
        for (name, help, read) in metrics {
            let series = (subjects.iter()).map(|(labels, it)| (labels.clone(), read(it)));
            self.counter(name, help, series);
        }
    }

    fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, count) in series {
            family.get_or_create(&labels).inc_by(count);
        }
        self.0.register(name, help, family);
    }
}
