//! What a service's counters have shown lately.

use std::sync::Arc;
use std::time::Duration;

use crate::api::admission::{Connections, Pool, Service};
use crate::api::spoken::Spoken;
use crate::policy::Protocol;

/// Longer than the pause between health checks, so that those alone keep a service awake.
const IDLE_AFTER: Duration = Duration::from_mins(1);
/// Handshakes fade with time, or a server that was down would stay suspect until many came.
const HANDSHAKE_MEMORY: Duration = Duration::from_secs(10);
/// Calls that escaped fade with time too, since refusals may not come again.
const ESCAPE_MEMORY: Duration = Duration::from_secs(10);
/// Protocols fade as further traffic comes, and not with time, since connections stay open.
const PROTOCOL_MEMORY: f64 = 100.0;
/// The calls on an HTTP/2 connection that is left alone cannot be counted. It is taken for this many.
const REQUESTS_PER_MULTIPLEXED: f64 = 100.0;

pub struct Evidence {
    protocol: Arc<str>,
    port: u16,
    counts: ServiceCounters,
    /// None until there has been traffic.
    quiet_for: Option<Duration>,
    /// Whether there has been traffic since the last latency, where a probe or a report must give it.
    pub awaits_latency: bool,
    /// SYN-ACKs among SYNs.
    pub answered: Share,
    /// Each is a kind of connection, among those and the requests that were judged.
    pub http2: Share,
    pub foreign: Share,
    /// Calls on long-lived connections of HTTP/2 inside TLS, among all requests.
    pub long_lived_tls: Share,
    /// The latest protocol that a foreign connection was seen to speak.
    pub spoken_instead: Option<Protocol>,
    /// Among HTTP/2 calls.
    pub uncovered: Share,
    /// Among the calls that were to be refused.
    pub escaped: Share,
}

#[derive(Clone, Copy, PartialEq)]
struct ServiceCounters {
    requests: u64,
    covered_calls: u64,
    uncovered_calls: u64,
    escaped_calls: u64,
    refused: u64,
    connections: Connections,
}

/// A recent part of a recent whole.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub part: f64,
    pub whole: f64,
}

impl Evidence {
    /// Counts so far are left out: they may come from another config.
    pub fn new(service: &Service) -> Self {
        Self {
            protocol: Arc::clone(&service.protocol),
            port: service.port,
            counts: ServiceCounters::of(service),
            quiet_for: None,
            awaits_latency: false,
            answered: Share::default(),
            http2: Share::default(),
            long_lived_tls: Share::default(),
            foreign: Share::default(),
            spoken_instead: None,
            uncovered: Share::default(),
            escaped: Share::default(),
        }
    }

    pub fn is_about(&self, service: &Service) -> bool {
        self.protocol == service.protocol && self.port == service.port
    }

    pub fn update(&mut self, service: &Service, pool: &Pool, elapsed: Duration) {
        let (now, then) = (ServiceCounters::of(service), self.counts);
        self.counts = now;
        let is_at_work = pool.in_flight > 0 && self.has_seen_traffic();
        self.quiet_for = if now != then || is_at_work {
            Some(Duration::ZERO)
        } else {
            self.quiet_for.map(|it| it + elapsed)
        };
        self.awaits_latency = service.lacks_latency && (self.awaits_latency || now != then);

        let new =
            |count: fn(&ServiceCounters) -> u64| count(&now).saturating_sub(count(&then)) as f64;
        (self.answered).fade(elapsed.div_duration_f64(HANDSHAKE_MEMORY));
        self.answered.part += new(|it| it.connections.syn_acks);
        self.answered.whole += new(|it| it.connections.syns);

        let spoken =
            |it| now.connections.spoken[it].saturating_sub(then.connections.spoken[it]) as f64;
        let requests = new(|it| it.requests);
        let http2 = spoken(Protocol::Http2);
        (self.http2).displace(http2, requests / REQUESTS_PER_MULTIPLEXED);
        let long_lived = new(|it| it.connections.long_lived_tls_calls);
        (self.long_lived_tls).displace(long_lived, (requests - long_lived).max(0.0));
        let foreign = if self.is(Protocol::Auto) {
            new(|it| it.connections.unknown)
        } else {
            new(|it| it.connections.foreign)
        };
        self.foreign.displace(foreign, requests);
        // HTTP/2 has a finding of its own.
        let other = Spoken::protocols()
            .filter(|it| *it != Protocol::Http2 && !self.is(*it))
            .find(|it| spoken(*it) > 0.0);
        self.spoken_instead = other.or(self.spoken_instead);
        (self.uncovered).displace(new(|it| it.uncovered_calls), new(|it| it.covered_calls));
        (self.escaped).fade(elapsed.div_duration_f64(ESCAPE_MEMORY));
        (self.escaped).displace(new(|it| it.escaped_calls), new(|it| it.refused));
    }

    pub fn is(&self, protocol: Protocol) -> bool {
        &*self.protocol == protocol.as_str()
    }

    pub fn has_seen_traffic(&self) -> bool {
        self.quiet_for.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.quiet_for.is_none_or(|it| it >= IDLE_AFTER)
    }
}

impl ServiceCounters {
    fn of(service: &Service) -> Self {
        Self {
            requests: service.requests(),
            covered_calls: service.covered_calls,
            uncovered_calls: service.uncovered_calls,
            escaped_calls: service.escaped_calls,
            refused: service.refused.total(),
            connections: service.connections,
        }
    }
}

impl Share {
    /// From 0 to 1; 0 of nothing.
    pub fn fraction(&self) -> f64 {
        (self.part / self.whole.max(f64::MIN_POSITIVE)).min(1.0)
    }

    fn displace(&mut self, part: f64, rest: f64) {
        self.fade((part + rest) / PROTOCOL_MEMORY);
        self.part += part;
        self.whole += part + rest;
    }

    fn fade(&mut self, memories: f64) {
        let kept = (-memories).exp();
        self.part *= kept;
        self.whole *= kept;
    }
}
