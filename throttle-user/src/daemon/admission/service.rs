//! One service: where its latency comes from when turns cannot be timed, and what to say of it.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use throttle_common::admission::layout::records::{self, REASONS, Reason};
use throttle_common::atomic::Word;

use super::pool::{Calls, Pool};
use super::probe::{Prober, Target};
use crate::api::admission::{self as api, LatencyReport, Note, Refusals};
use crate::api::spoken::Spoken;
use crate::api::unix::Socket;
use crate::kernel::admission::Budgets;
use crate::policy::tables::admission::Ids;
use crate::policy::{self, Direction, Pod, Policy, Protocol};

/// As long as a rate outlasts its last latency.
const SILENCE_NS: u64 = 10_000_000_000;

/// Bounds the memory and the work of a tick, however often and much an application reports.
const MAX_REPORTED_PER_TICK: usize = 10_000;
const MAX_WEIGHT_OF_REPORT: u32 = 100;
const MAX_REPORTED_LATENCY: Duration = Duration::from_hours(1);

pub struct Service {
    pub name: Arc<str>,
    pub id: u16,
    pub pool_id: u16,
    pub port: u16,
    pub protocol: Protocol,
    /// Whether a server on this host may read requests of it.
    pub has_reads: bool,
    /// Shared with each report, as are `pod` and `socket`.
    protocol_name: Arc<str>,
    pod: Option<Arc<Pod>>,
    socket: Option<Arc<Socket>>,
    is_found: bool,
    off_at_level: Option<usize>,
    prober: Option<Prober>,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    reported: Vec<Duration>,
    measured_until_ns: u64,
    /// At the last tick.
    calls_inside_tls: Option<Calls>,
}

impl Service {
    /// `earlier` is the same service under the last policy.
    pub fn new(
        config: &policy::Service,
        policy: &Policy,
        ids: &Ids,
        earlier: Option<Self>,
    ) -> Self {
        let (prober, seen) = earlier.map(|it| (it.prober, it.seen)).unwrap_or_default();
        let off_at = config.off_at.as_deref();
        Self {
            name: config.name.as_str().into(),
            id: ids.services.id(&config.name),
            pool_id: ids.pools.id(&config.pool),
            port: config.port,
            protocol: config.protocol,
            has_reads: config.direction == Direction::Inbound && config.protocol.takes_turns(),
            protocol_name: config.protocol.as_str().into(),
            pod: config.pod.clone().map(Arc::new),
            socket: config.socket.as_deref().map(|it| Arc::new(Socket::at(it))),
            is_found: config.is_found,
            off_at_level: off_at
                .and_then(|name| policy.level_index(name))
                .map(|it| it + 1),
            prober: Target::of(config).map(|target| {
                (prober.filter(|it| it.target == target)).unwrap_or_else(|| Prober::spawn(target))
            }),
            seen,
        }
    }

    pub fn take_report(&mut self, report: &LatencyReport) -> Result<()> {
        ensure!(
            !self.protocol.takes_turns(),
            "the kernel times `{}` requests itself; reports are for opaque and udp services",
            self.protocol
        );
        let latency = Duration::try_from_secs_f64(report.latency_ms / 1000.0).ok();
        let latency = (latency.filter(|it| *it <= MAX_REPORTED_LATENCY))
            .context("the latency must be between 0 and an hour")?;
        let room = MAX_REPORTED_PER_TICK - self.seen.reported.len();
        let weight = report.calls.min(MAX_WEIGHT_OF_REPORT) as usize;
        (self.seen.reported).extend(iter::repeat_n(latency, weight.min(room)));
        Ok(())
    }

    /// Passes probed and reported latencies, and its calls inside TLS, on to its pool.
    pub fn observe(&mut self, budgets: &Budgets, pool: &mut Pool, now_ns: u64) {
        let calls = Calls::read(&self.counters(budgets).kept_tls);
        let earlier = self.seen.calls_inside_tls.replace(calls).unwrap_or(calls);
        pool.called_inside_tls(calls.plus(earlier, -1.0));
        if let Some(prober) = &self.prober {
            prober.pace(pool.request_capacity());
        }
        let probed = iter::from_fn(|| self.prober.as_mut()?.next_latency());
        for latency in self.seen.reported.drain(..).chain(probed) {
            pool.measured(latency);
            self.seen.measured_until_ns = now_ns + SILENCE_NS;
        }
    }

    pub fn counters<'a>(&self, budgets: &'a Budgets) -> &'a records::Service {
        &budgets.services[usize::from(self.id)]
    }

    pub fn report(
        &self,
        budgets: &Budgets,
        pool: &Pool,
        (level, is_paused): (u8, bool),
        now_ns: u64,
    ) -> api::Service {
        let counters = self.counters(budgets);
        let notes = [
            (
                Note::SwitchedOff,
                self.off_at_level.is_some_and(|it| usize::from(level) >= it),
            ),
            (Note::HonouringRetryAfter, is_paused),
        ];
        api::Service {
            name: Arc::clone(&self.name),
            pool: Arc::clone(&pool.name),
            port: self.port,
            socket: self.socket.clone(),
            protocol: Arc::clone(&self.protocol_name),
            found: self.is_found,
            pod: self.pod.clone(),
            outbound: pool.is_outbound(),
            protection: None,
            connections: api::Connections {
                syns: counters.syns.load(),
                syn_acks: counters.syn_acks.load(),
                foreign: counters.foreign.load(),
                spoken: Spoken::from_fn(|it| counters.spoken.of(it).load()),
                unknown: counters.spoken.unknown.load(),
                http2_in_tls: counters.multiplexed_tls.load(),
                long_lived_tls_calls: counters.kept_tls.long_lived_calls.load(),
            },
            admitted: counters.admitted.load(),
            refused: refusals(&counters.refused),
            would_refuse: refusals(&counters.would_refuse),
            exempt: counters.exempt.load(),
            deferred: counters.deferred.load(),
            queued: counters.parked.load(),
            replies_withheld: counters.replies_withheld.load(),
            unclassified: counters.unclassified.load(),
            covered_calls: counters.covered_calls.load(),
            uncovered_calls: counters.uncovered_calls.load(),
            escaped_calls: counters.escaped_calls.load(),
            obstacle: (counters.diversions).worst_obstacle(self.protocol != Protocol::Auto, now_ns),
            probe_error: self.prober.as_ref().and_then(Prober::error),
            lacks_latency: pool.needs_measurements() && now_ns >= self.seen.measured_until_ns,
            notes: (notes
                .into_iter()
                .filter_map(|(note, holds)| holds.then_some(note)))
            .collect(),
        }
    }
}

/// For an id that has passed to a new name.
pub fn clear(budgets: &mut Budgets, id: u16) {
    budgets.services.set(id.into(), records::Service::default());
}

fn refusals(counts: &[Word; REASONS]) -> Refusals {
    let count = |reason: Reason| counts[reason as usize].load();
    Refusals {
        busy: count(Reason::Busy),
        quota: count(Reason::OverQuota),
        degraded: count(Reason::SwitchedOff),
        connections: count(Reason::Connections),
        retry_after: count(Reason::Paused),
        blocked: count(Reason::Blocked),
    }
}
