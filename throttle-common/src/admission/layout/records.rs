//! What the programs tell the daemon.

use bytemuck::{Pod, Zeroable};

use super::diversions::Diversions;
use crate::admission::protocol::Side;
use crate::{address::Address, atomic::Word, hash::Key};

/// The sizes of the ring buffers `SAMPLES`, of [`Sample`], which never wakes its reader, and
/// `QUEUE_WAKES`, of `u32` pool ids.
pub const SAMPLE_RING_BYTES: usize = 1 << 21;
pub const WAKE_RING_BYTES: usize = 1 << 14;

/// Values of [`Sample::outcome`].
pub mod outcome {
    pub const ANSWERED: u8 = 0;
    /// Answered with 429 or 5xx.
    pub const FAILED: u8 = 1;
    /// Closed unanswered after more than the short lease. The latency is a lower bound.
    pub const ABANDONED: u8 = 2;
}

/// One finished request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    /// When the server finished making the response. A slow reader does not move it.
    pub finished_ns: u64,
    /// From the request's last byte to `finished_ns`.
    pub latency_ns: u64,
    /// From the request's last byte to the response's first, and to its last; 0 if it had none.
    pub first_byte_ns: u64,
    pub last_byte_ns: u64,
    /// When the server was last seen to read a request of its connection; 0 if it never was.
    pub read_ns: u64,
    /// In its pool when it was admitted, itself included.
    pub in_flight: u16,
    pub pool: u16,
    /// An index into `CLASSES`.
    pub class: u16,
    pub outcome: u8,
    pub flags: u8,
}

impl Sample {
    /// It had given up its slot.
    pub const OUTLIVED_LEASE: u8 = 1 << 0;
    /// It was the first turn of a plain TCP connection, and so may be a login.
    pub const OPENING: u8 = 1 << 1;
    /// Its response came in several segments.
    pub const STREAMED: u8 = 1 << 2;
    /// The server has answered a request that was reported as abandoned. Its pool and class do not
    /// count it as completed again.
    pub const LATE: u8 = 1 << 3;
    /// It was timed in place of requests that were only counted.
    pub const STANDS_FOR_OTHERS: u8 = 1 << 4;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// When the request's last byte came.
    pub fn asked_ns(&self) -> u64 {
        self.finished_ns.saturating_sub(self.latency_ns)
    }

    /// From then until the server read it, if that was seen.
    pub fn unread_ns(&self) -> Option<u64> {
        let is_seen = self.read_ns != 0 && self.read_ns <= self.finished_ns;
        self.read_ns
            .checked_sub(self.asked_ns())
            .filter(|_| is_seen)
    }
}

/// Why work is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Reason {
    /// The pool is full.
    #[default]
    Busy = 0,
    OverQuota,
    /// By a degradation level.
    SwitchedOff,
    /// A third party asked for a pause.
    Paused,
    /// The source has all its connections.
    Connections,
    /// The client behind a proxy is on the block list.
    Blocked,
}

pub const REASONS: usize = 6;

impl Reason {
    pub const ALL: [Self; REASONS] = [
        Self::Busy,
        Self::OverQuota,
        Self::SwitchedOff,
        Self::Paused,
        Self::Connections,
        Self::Blocked,
    ];
}

/// What a refused client is told.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Refusal {
    pub retry_after_s: u32,
    pub reason: Reason,
    /// The answer to a `HEAD`.
    pub is_bodiless: bool,
    pub allows_any_origin: bool,
}

/// Stands for a service in counters and records of ports that have none.
pub const NO_SERVICE: u16 = super::rules::MAX_SERVICES as u16;

/// The mmapped array `SERVICES`, indexed by id up to and with [`NO_SERVICE`].
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Service {
    pub admitted: Word,
    pub exempt: Word,
    /// By [`Reason`]; in a dry run, `would_refuse` counts instead.
    pub refused: [Word; REASONS],
    pub would_refuse: [Word; REASONS],
    /// Requests that could not be refused aloud, and were dropped so that TCP sends them again.
    pub deferred: Word,
    pub parked: Word,
    /// Refusals that the reply budget turned into drops.
    pub replies_withheld: Word,
    /// Requests whose path or tenant lay beyond their first segment, or could not be read.
    pub unclassified: Word,
    /// Connections that spoke another protocol than the declared one, and were left alone.
    pub foreign: Word,
    /// SYNs let through and SYN-ACKs seen. Only the first rises when replies take another way.
    pub syns: Word,
    pub syn_acks: Word,
    /// Of TLS session tickets, as last seen.
    pub ticket_length: Word,
    /// Connections by what their first bytes showed, whatever is declared.
    pub spoken: Spoken,
    /// Connections with HTTP/2 inside TLS.
    pub multiplexed_tls: Word,
    /// 1 while that is what the server was last seen to choose.
    pub chooses_http2: Word,
    pub kept_tls: KeptTls,
    /// HTTP/2 calls that could have been refused, and those that could not.
    pub covered_calls: Word,
    pub uncovered_calls: Word,
    /// Those of the latter that were to be refused, and passed.
    pub escaped_calls: Word,
    /// By how many the recent calls that opened a connection, and could not be diverted, outnumber
    /// the others, up to a bound.
    pub first_calls_lead: Word,
    pub diversions: Diversions,
    /// 1 once a listed proxy has sent a PROXY header.
    pub has_proxy_headers: Word,
    /// Under direct server return: where the latest connection came in, and where replies left.
    pub detour: [[Word; 2]; 2],
}

/// Bursts of records on the connections of HTTP/2 inside TLS that are past their first few calls.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct KeptTls {
    /// The clients' that may be calls, and those of them on connections that have had very many.
    pub calls: Word,
    pub long_lived_calls: Word,
    /// The server's, and their bytes.
    pub answers: Word,
    pub answer_bytes: Word,
}

/// A power of two.
pub const MAX_PROTOCOLS: usize = 16;

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Spoken {
    pub(in crate::admission) by_protocol: [Word; MAX_PROTOCOLS],
    pub unknown: Word,
}

/// The capacity of the hash map `METERS`.
pub const MAX_METERS: usize = 1 << 17;

/// The key of `METERS`. Tenant 0 is metered too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct MeterKey {
    pub tenant: u16,
    pub service: u16,
}

/// The value of `METERS`. Its counters only rise, and the programs never remove it.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Meter {
    /// Admitted.
    pub requests: Word,
    pub cost: Word,
    /// Payload from the client, and from the server.
    pub request_bytes: Word,
    pub response_bytes: Word,
    pub over_quota: Word,
    pub shed: Word,
}

impl Meter {
    #[inline(always)]
    pub fn add_bytes(&self, sender: Side, bytes: u32) {
        let count = match sender {
            Side::Client => &self.request_bytes,
            Side::Server => &self.response_bytes,
        };
        if bytes != 0 {
            count.add(bytes.into());
        }
    }
}

/// The length of the mmapped array `REFUSED`.
pub const REFUSED_ENTRIES: usize = 1 << 12;

/// A client that made requests lately: behind a proxy, the forwarded one. Clients compete for an
/// entry, and the busiest keeps it; the counts start again when it changes hands.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Refused {
    source: [Word; 2],
    score: Word,
    /// With those that a dry run only counted, which are `would_refuse`.
    pub refused: Word,
    pub would_refuse: Word,
    pub admitted: Word,
    /// Of its latest request; 0 in an entry that was never used.
    pub seen_ns: Word,
    /// Of its latest refusal; 0 if it has had none.
    pub last_ns: Word,
    last: Word,
    /// When a pool would be done with its requests that were refused as busy.
    pub refused_until_ns: Word,
}

/// The latest refusal of a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct LastRefusal {
    pub service: u16,
    pub tenant: u16,
    /// An index into [`Reason::ALL`].
    pub reason: u8,
    /// Set for [`Reason::Busy`].
    pub rank: u8,
    /// 1 if the source is a proxy, or lies behind one: a SYN limit would hit others.
    pub is_proxied: u8,
    /// 1 if it was only counted.
    pub is_dry_run: u8,
}

impl Refused {
    /// `source` is from [`HostRules::source_of`](super::settings::HostRules::source_of).
    #[inline(always)]
    pub fn index(secret: &Key, source: Address) -> u32 {
        (secret.hash(source.words[0], source.words[1]) % REFUSED_ENTRIES as u64) as u32
    }

    #[inline(always)]
    pub fn source(&self) -> Address {
        Address {
            words: [self.source[0].load(), self.source[1].load()],
        }
    }

    pub fn last(&self) -> LastRefusal {
        bytemuck::cast(self.last.load())
    }

    #[inline(always)]
    pub fn record(&self, source: Address, refusal: LastRefusal, now_ns: u64) {
        if self.contend(source, now_ns) {
            self.refused.add(1);
            self.would_refuse.add(refusal.is_dry_run.into());
            self.last_ns.store(now_ns);
            self.last.store(bytemuck::cast(refusal));
        }
    }

    #[inline(always)]
    pub fn record_admission(&self, source: Address, requests: u64, now_ns: u64) {
        if self.contend(source, now_ns) {
            self.admitted.add(requests);
        }
    }

    /// Whether the entry is now this source's. CPUs that race to take it from another may lose a count.
    #[inline(always)]
    fn contend(&self, source: Address, now_ns: u64) -> bool {
        /// Bounds how long a source that has calmed down can keep a louder one out.
        const MAX_SCORE: u64 = 1024;
        const STALE_NS: u64 = 2_000_000_000;

        // Read before the source, so that another CPU's first request for the same one is no rival.
        let (mut score, seen_ns) = (self.score.load(), self.seen_ns.load());
        if self.source() != source {
            if score > 1 && now_ns < seen_ns.wrapping_add(STALE_NS) {
                self.score.store(score - 1);
                return false;
            }
            self.source[0].store(source.words[0]);
            self.source[1].store(source.words[1]);
            // Clearing an unused entry could wipe the first count of another CPU that has taken it too.
            if seen_ns != 0 {
                self.refused.store(0);
                self.would_refuse.store(0);
                self.admitted.store(0);
                self.last_ns.store(0);
                self.refused_until_ns.store(0);
            }
            score = 0;
        }
        self.score.store(score.wrapping_add(1).min(MAX_SCORE));
        self.seen_ns.store(now_ns);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn cpus_that_meet_a_client_at_once_lose_none_of_its_requests() {
        const REQUESTS: u64 = 100;
        let entries: Vec<_> = (0..1000).map(|_| Refused::default()).collect();
        let (source, start) = (Address { words: [1, 2] }, Barrier::new(2));
        let cpu = || {
            start.wait();
            for entry in &entries {
                for now_ns in 1..=REQUESTS {
                    entry.record(source, LastRefusal::default(), now_ns);
                    entry.record_admission(source, 1, now_ns);
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(cpu);
            cpu();
        });
        for entry in &entries {
            assert_eq!(
                [entry.refused.load(), entry.admitted.load()],
                [2 * REQUESTS; 2]
            );
        }
    }
}
