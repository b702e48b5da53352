//! What admission is doing: per pool, service and tenant.
//!
//! Counts are cumulative since the maps were made, so they outlive the daemon. Rates and
//! latencies are recent.

use std::{fmt, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::diversions::Obstacle;

use super::protection::Protection;
use super::spoken::Spoken;
use super::unix::Socket;
use crate::control;
use crate::policy::Pod;

/// Admission's part of the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub level: Level,
    pub pools: Vec<Pool>,
    pub services: Vec<Service>,
    /// In the policy's order. Read a few times a second and shared between reports, since there may be thousands.
    pub tenants: Arc<[Tenant]>,
    /// When `tenants` was read, on the monotonic clock.
    pub tenants_read_at_ns: u64,
    /// Connections that passed unseen because the table of flows was full.
    pub untracked_connections: u64,
    /// How long the last control tick took.
    pub tick_us: u64,
}

impl Report {
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| &*pool.name == name)
    }

    pub fn service(&self, name: &str) -> Option<&Service> {
        self.services.iter().find(|service| &*service.name == name)
    }
}

/// A degradation level. Number 0, with no name, is normal service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub number: u8,
    pub name: Option<Arc<str>>,
}

/// One budget. A service outside any `[[pool]]` has its own, under its own name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: Arc<str>,
    /// The algorithm that moves the limit, or `fixed`.
    pub algorithm: Arc<str>,
    pub unit: Unit,
    /// None while the pool is wide open.
    pub limit: Option<f64>,
    /// Why the limit is what it is.
    #[serde(default)]
    pub reason: Grounds,
    /// The reason with which the latest limit began, which may have been lifted since.
    pub cause: Option<Grounds>,
    #[serde(default)]
    pub signal: Signal,
    pub in_flight: u64,
    pub latency_ms: Option<f64>,
    /// The latency without queueing.
    pub baseline_ms: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
    /// Recent mean times from a request's last byte to its response's first and last.
    pub first_byte_ms: Option<f64>,
    pub last_byte_ms: Option<f64>,
    /// Work offered, admitted and answered, each request counting for its route's cost.
    pub offered_per_second: f64,
    pub admitted_per_second: f64,
    pub goodput_per_second: f64,
    /// What the pool can answer. None until there has been enough load to tell.
    pub capacity_per_second: Option<f64>,
    /// How many requests the server works on at once, if that can be told.
    pub workers: Option<u32>,
    /// The share of its capacity that is in use, from 0 to 1.
    pub utilisation: Option<f64>,
    /// In `capacity_per_second`, `workers` and `utilisation`.
    pub confidence: Confidence,
    /// The gauge for autoscalers: at 2, twice the servers are needed. 0 while capacity is unknown.
    pub demand_over_capacity: f64,
    /// The value of `demand_over_capacity` at which `over_soft_limit` turns on.
    pub soft_limit: f64,
    pub over_soft_limit: bool,
    /// Whether the limit is refusing work, or would be but for a dry run.
    pub shedding: bool,
    /// Whether the server is overloaded by work that no limit can refuse, or refusing does not help.
    pub overload_unrelieved: bool,
    /// What a principal of weight 1 may have while the pool is shedding.
    pub fair_share_per_second: Option<f64>,
    #[serde(default)]
    pub visits: Visits,
    /// None unless a holding queue is configured.
    pub queue: Option<Queue>,
    /// Those of all its services, in no order. Shared between reports, since there may be hundreds.
    pub classes: Arc<[Class]>,
}

impl Pool {
    pub fn busiest_classes(&self) -> Vec<&Class> {
        let mut classes: Vec<_> = self.classes.iter().collect();
        classes.sort_by(|a, b| (b.per_second.total_cmp(&a.per_second)).then(a.name.cmp(&b.name)));
        classes
    }
}

/// The visits that began while a pool had a limit. A dry run counts what would have happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visits {
    /// Their first request was admitted.
    pub admitted: u64,
    /// Those of them that had a later one refused.
    pub cut_short: u64,
    /// Their first request was refused.
    pub turned_away: u64,
}

impl Visits {
    pub fn served_wholly(self) -> u64 {
        self.admitted.saturating_sub(self.cut_short)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combined(other, u64::saturating_add)
    }

    /// Counts start again after a detach, which reads as none.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.combined(earlier, u64::saturating_sub)
    }

    fn combined(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            admitted: combine(self.admitted, other.admitted),
            cut_short: combine(self.cut_short, other.cut_short),
            turned_away: combine(self.turned_away, other.turned_away),
        }
    }
}

/// The reason for a limit, or for there being none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grounds {
    /// A word for programs, such as `draining`.
    pub state: Arc<str>,
    /// A sentence for people, with its figures.
    pub message: Arc<str>,
}

/// What tells of a server's queue and its workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    #[default]
    Inferred,
    Socket,
    Cpu,
}

impl From<control::Signal> for Signal {
    fn from(signal: control::Signal) -> Self {
        match signal {
            control::Signal::Inferred => Self::Inferred,
            control::Signal::Socket => Self::Socket,
            control::Signal::Cpu => Self::Cpu,
        }
    }
}

impl Signal {
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Inferred => "load is inferred from latency",
            Self::Socket => "load is measured in the socket",
            Self::Cpu => "load is measured by CPU use",
        }
    }
}

/// Means for one request. Each is None where it cannot be measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    /// Until the server read it.
    pub queue_ms: Option<f64>,
    /// From then until its end.
    pub work_ms: Option<f64>,
    pub cpu_ms: Option<f64>,
}

impl Times {
    /// In the order of the fields, as `from` takes them.
    pub fn each(self) -> [Option<f64>; 3] {
        [self.queue_ms, self.work_ms, self.cpu_ms]
    }

    pub fn is_known(self) -> bool {
        self != Self::default()
    }
}

impl From<[Option<f64>; 3]> for Times {
    fn from([queue_ms, work_ms, cpu_ms]: [Option<f64>; 3]) -> Self {
        Self {
            queue_ms,
            work_ms,
            cpu_ms,
        }
    }
}

/// How far a pool's capacity can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    #[default]
    Unknown,
    /// What the processor would allow. The work mostly sleeps, so something else may run out first.
    AtMost,
    /// A first estimate, from a server that has not been overloaded.
    Low,
    /// An estimate that further traffic has borne out.
    High,
    /// The server was seen working at its capacity, or at a configured limit.
    Measured,
}

/// Requests of one service with the same method and shape of path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub service: Arc<str>,
    /// Such as `GET /items/*`. It is unique within its service, and holds no private text.
    pub name: Arc<str>,
    pub treatment: Treatment,
    /// Requests that arrive, refused ones included.
    pub per_second: f64,
    pub latency_ms: Option<f64>,
    pub baseline_ms: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
    /// Requests counted under this name. What a dry run would have refused is in both.
    pub admitted: u64,
    pub refused: u64,
}

impl Class {
    /// A name that is unique in `pool`, which several services may share.
    pub fn name_in(&self, pool: &Pool) -> Arc<str> {
        if self.service == pool.name {
            Arc::clone(&self.name)
        } else {
            format!("{}: {}", self.service, self.name).into()
        }
    }
}

/// What a limit does with the requests of a class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Treatment {
    /// They need a worker, so they take a slot and may be refused.
    #[default]
    Queues,
    /// They wait for an event, as long polls do, so they take no slot.
    Waits,
    /// They are quick and rare, as health checks are, so they pass over the limit.
    Cheap,
}

display_as_in_json!(Confidence, Signal, Treatment);

/// What a limit counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    InFlight,
    /// New connections or packets a second, where turns cannot be timed.
    PerSecond,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    pub waiting: u64,
    pub length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: Arc<str>,
    /// Its limit and latency are this pool's.
    pub pool: Arc<str>,
    /// 0 on a Unix socket.
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<Arc<Socket>>,
    pub protocol: Arc<str>,
    pub outbound: bool,
    /// By `--auto`, and not named in the config.
    pub found: bool,
    /// In Kubernetes.
    pub pod: Option<Arc<Pod>>,
    /// None until the daemon has assessed it.
    pub protection: Option<Arc<Protection>>,
    pub connections: Connections,
    pub admitted: u64,
    pub refused: Refusals,
    /// What a dry run passed that enforcement would have refused.
    pub would_refuse: Refusals,
    /// Requests on exempt routes.
    pub exempt: u64,
    /// Requests that could not be refused aloud, and wait for their own retransmission.
    pub deferred: u64,
    /// Requests that waited in the holding queue.
    pub queued: u64,
    /// Refusals that were dropped, not written, because the budget of replies was spent.
    pub replies_withheld: u64,
    /// Requests whose route or tenant lay beyond the bytes that the kernel reads.
    pub unclassified: u64,
    /// HTTP/2 calls that could have been refused in an overload, and those that could not.
    pub covered_calls: u64,
    pub uncovered_calls: u64,
    /// Those of the latter that were to be refused, and passed.
    #[serde(default)]
    pub escaped_calls: u64,
    /// Why calls of a kind that it gets are not diverted. `protection` tells others of it.
    #[serde(skip)]
    pub obstacle: Obstacle,
    /// Why its latest probe failed.
    pub probe_error: Option<Arc<str>>,
    /// It needs a probe or reports, and has had none lately. `protection` tells others of it.
    #[serde(skip)]
    pub lacks_latency: bool,
    pub notes: Vec<Note>,
}

impl Service {
    /// All that arrived. What a dry run would have refused is among the admitted.
    pub fn requests(&self) -> u64 {
        self.admitted + self.exempt + self.refused.total()
    }

    pub fn has_had_traffic(&self) -> bool {
        self.requests() > 0 || self.connections != Connections::default()
    }
}

/// What was seen of a service's connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connections {
    /// SYNs that were let through, and the server's answers to them.
    pub syns: u64,
    pub syn_acks: u64,
    /// Those that did not speak the service's protocol, and were left alone.
    pub foreign: u64,
    /// By what their first bytes showed, whatever the service's protocol is.
    #[serde(flatten)]
    pub spoken: Spoken,
    pub unknown: u64,
    /// Those of `tls` that carry HTTP/2, and the calls on those of them that have had over a thousand.
    pub http2_in_tls: u64,
    #[serde(default)]
    pub long_lived_tls_calls: u64,
}

/// Why work was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The pool was at its limit.
    Busy,
    /// The tenant was over a quota.
    Quota,
    /// A degradation level had switched the route or service off.
    Degraded,
    /// The source had all the connections that it may.
    Connections,
    /// The third party had asked, with `Retry-After`, to be left alone.
    RetryAfter,
    /// The client, which came through a listed proxy, was on the block list.
    Blocked,
}

impl Reason {
    /// The name in JSON and in metric labels.
    pub fn label(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Quota => "quota",
            Self::Degraded => "degraded",
            Self::Connections => "connections",
            Self::RetryAfter => "retry_after",
            Self::Blocked => "blocked",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Busy => "the server was busy",
            Self::Quota => "its tenant was over a quota",
            Self::Degraded => "a degradation level had switched the route or service off",
            Self::Connections => "its source had too many connections",
            Self::RetryAfter => "the third party had sent Retry-After",
            Self::Blocked => "its address, which a proxy passed on, was blocked",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusals {
    pub busy: u64,
    pub quota: u64,
    pub degraded: u64,
    pub connections: u64,
    pub retry_after: u64,
    pub blocked: u64,
}

impl Refusals {
    pub fn by_reason(&self) -> [(Reason, u64); 6] {
        [
            (Reason::Busy, self.busy),
            (Reason::Quota, self.quota),
            (Reason::Degraded, self.degraded),
            (Reason::Connections, self.connections),
            (Reason::RetryAfter, self.retry_after),
            (Reason::Blocked, self.blocked),
        ]
    }

    pub fn total(&self) -> u64 {
        self.by_reason().iter().map(|(_, count)| count).sum()
    }
}

/// Why a service refuses work although it has room. `Display` gives the sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    SwitchedOff,
    HonouringRetryAfter,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SwitchedOff => "switched off at the current degradation level",
            Self::HonouringRetryAfter => {
                "calls to a host that sent Retry-After fail locally until that has passed"
            }
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: Arc<str>,
    pub in_flight: u64,
    /// Requests, each counting for its route's cost.
    pub offered_cost: u64,
    pub admitted_cost: u64,
    pub bytes: u64,
    /// Requests refused for a quota.
    pub over_quota: u64,
    /// Requests refused for any other reason.
    pub shed: u64,
}

/// A client's requests to all services, since it took its place among the busiest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientRequests {
    /// Such as `192.0.2.1` or `2001:db8::/64`. Behind a listed proxy, the forwarded address.
    pub client: Arc<str>,
    /// Refused ones included.
    pub requests: u64,
    pub refused: u64,
    /// What a dry run only counted.
    pub would_refuse: u64,
    pub idle_seconds: u64,
}

/// An application's own measurement, for a service whose turns cannot be timed. It is the
/// body of `POST /v1/report`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LatencyReport {
    pub service: String,
    /// The mean latency of the calls since the last report.
    pub latency_ms: f64,
    /// How many calls that is.
    #[serde(default = "one_call")]
    pub calls: u32,
}

fn one_call() -> u32 {
    1
}

/// Admission's half of `throttle explain`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub address: IpAddr,
    /// Sentences: the tenant, priority, weight and quotas that apply to the address.
    pub applies: Vec<String>,
    /// None unless it is among the busiest clients.
    pub requests: Option<ClientRequests>,
    /// None if it was never refused, or if other sources have since taken its place in the table.
    pub last_refusal: Option<LastRefusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRefusal {
    pub service: Arc<str>,
    pub reason: Reason,
    pub seconds_ago: f64,
    /// Whether it was only counted.
    pub dry_run: bool,
}

/// This host's parts of a tenant's quotas, where 1 is the whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuotaPart {
    pub tenant: Arc<str>,
    pub requests: f64,
    pub bytes: f64,
    pub concurrency: f64,
}
