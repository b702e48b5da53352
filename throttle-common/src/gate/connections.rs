//! Tells the segments of real TCP connections from forgeries that bear the same address.
//!
//! A peer is verified when it acknowledges exactly what this host sent, which a sender that cannot
//! see the reply does once in 2³² tries. Until then it has only a lossy place, so a flood of SYNs
//! displaces no verified connection. From then on its numbers must stay near those of this host.

use bytemuck::Zeroable;

use super::frame::traits;
use super::{Arrival, Departure, Maps};
use crate::atomic::{HalfWord, Word};
use crate::packet::tcp_flags::{FIN, RST, SYN};

/// 4 MiB: 196,608 connections.
pub const LINES: u32 = 1 << 16;

/// Sequence numbers are kept in steps of 64 KiB.
const STEP_BITS: u32 = 16;
/// 32 MiB in flight fill 2.5 Gbit/s over 100 ms. A forger who knows both ports still gets only
/// one packet in 16,000 through both windows.
const WINDOW_STEPS: u16 = 512;
/// Retransmissions and keep-alive probes lie behind what was acknowledged.
const BEHIND_STEPS: u16 = 16;
/// More segments than fit in the window.
const MAX_AWAITED_ACKS: u32 = 32_768;
/// Times of 32 bits count in about a second.
const TIME_SHIFT: u32 = 30;
const CLOSED: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Standing {
    Unverified,
    Verified,
    /// A verified bare ACK of data that this host chose to send. Each segment earns one.
    Awaited,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Line {
    established: [Connection; 3],
    /// A tag, and below it the acknowledgment that would verify the peer.
    half_open: [Word; 2],
}

/// The two directions write without a lock; a lost update misjudges a segment or two.
#[derive(Zeroable)]
#[repr(C)]
struct Connection {
    tag: HalfWord,
    /// The step that this host has sent up to, and below it the step that it has received up to.
    steps: HalfWord,
    /// When this host last sent, or [`CLOSED`].
    active_at: HalfWord,
    awaited_acks: HalfWord,
}

/// False for nearly every connection that is not in the table. It reads only a line's summary,
/// and those fit in a CPU's cache, so a flood of forged ACKs does not wait for memory.
#[inline(always)]
pub fn may_hold<M: Maps>(maps: &M, hash: u64) -> bool {
    let bits = summary_bits(tag(hash));
    (maps.connection_summary(hash as u32 % LINES)).is_some_and(|it| it.load() & bits == bits)
}

#[inline(always)]
pub fn verify<M: Maps>(maps: &M, hash: u64, arrival: &Arrival, now_ns: u64) -> Standing {
    let Some(line) = maps.connections(hash as u32 % LINES) else {
        return Standing::Unverified;
    };
    if let Some(connection) = line.find(hash) {
        return connection.verify(arrival);
    }
    let half_open = line.half_open(hash);
    if half_open.load() != half_open_word(hash, arrival.acknowledgment) {
        return Standing::Unverified;
    }
    let connection = line.stalest();
    connection.set_steps(step(arrival.acknowledgment), step(arrival.sequence));
    connection.active_at.store(time(now_ns));
    connection.awaited_acks.store(0);
    connection.tag.store(tag(hash));
    half_open.store(0);
    Standing::Verified
}

#[inline(always)]
pub fn observe<M: Maps>(maps: &M, hash: u64, departure: &Departure, now_ns: u64) {
    let Some(line) = maps.connections(hash as u32 % LINES) else {
        return;
    };
    line.observe(hash, departure, now_ns);
    // This also mends a summary that two CPUs wrote at once.
    if !may_hold(maps, hash)
        && let Some(summary) = maps.connection_summary(hash as u32 % LINES)
    {
        summary.store(line.summary());
    }
}

impl Line {
    #[inline(always)]
    fn observe(&self, hash: u64, departure: &Departure, now_ns: u64) {
        if let Some(connection) = self.find(hash) {
            if !departure.has(SYN) {
                return connection.observe(departure, now_ns);
            }
            connection.tag.store(0);
            connection.active_at.store(CLOSED);
        }
        // Any segment will do, which adopts connections that are older than the gate.
        if !departure.has(RST) {
            (self.half_open(hash)).store(half_open_word(hash, departure.end));
        }
    }

    #[inline(always)]
    fn summary(&self) -> u32 {
        let mut summary = 0;
        for connection in &self.established {
            summary |= summary_bits(connection.tag.load());
        }
        for word in &self.half_open {
            summary |= summary_bits((word.load() >> 32) as u32);
        }
        summary
    }

    #[inline(always)]
    fn find(&self, hash: u64) -> Option<&Connection> {
        (self.established.iter()).find(|connection| connection.tag.load() == tag(hash))
    }

    #[inline(always)]
    fn half_open(&self, hash: u64) -> &Word {
        &self.half_open[(hash >> LINES.ilog2()) as usize % 2]
    }

    #[inline(always)]
    fn stalest(&self) -> &Connection {
        let mut stalest = &self.established[0];
        for connection in &self.established[1..] {
            if connection.active_at.load() < stalest.active_at.load() {
                stalest = connection;
            }
        }
        stalest
    }
}

impl Connection {
    #[inline(always)]
    fn verify(&self, arrival: &Arrival) -> Standing {
        let (sent, received) = self.steps();
        let unacknowledged = sent.wrapping_sub(step(arrival.acknowledgment));
        let ahead = step(arrival.sequence).wrapping_sub(received.wrapping_sub(BEHIND_STEPS));
        if unacknowledged > WINDOW_STEPS || ahead > WINDOW_STEPS {
            return Standing::Unverified;
        }
        if arrival.has(traits::RESET) {
            self.active_at.store(CLOSED);
        }
        let awaited = self.awaited_acks.load();
        if awaited == 0 || !arrival.has(traits::BARE_ACK) {
            return Standing::Verified;
        }
        self.awaited_acks.store(awaited - 1);
        Standing::Awaited
    }

    #[inline(always)]
    fn observe(&self, departure: &Departure, now_ns: u64) {
        if departure.has(FIN | RST) {
            self.active_at.store(CLOSED);
        } else if self.active_at.load() != CLOSED {
            self.active_at.store(time(now_ns));
        }
        // A reset echoes the numbers of whatever provoked it.
        if departure.has(RST) {
            return;
        }
        let (sent, _) = self.steps();
        let is_retransmission = sent.wrapping_sub(step(departure.end)) <= WINDOW_STEPS;
        let sent = if is_retransmission {
            sent
        } else {
            step(departure.end)
        };
        self.set_steps(sent, step(departure.acknowledgment));
        let awaited = self.awaited_acks.load() + departure.data_segments;
        self.awaited_acks.store(awaited.min(MAX_AWAITED_ACKS));
    }

    #[inline(always)]
    fn steps(&self) -> (u16, u16) {
        let steps = self.steps.load();
        ((steps >> 16) as u16, steps as u16)
    }

    #[inline(always)]
    fn set_steps(&self, sent: u16, received: u16) {
        (self.steps).store(u32::from(sent) << 16 | u32::from(received));
    }
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32 | 1
}

/// Two of 32, as in a Bloom filter.
#[inline(always)]
fn summary_bits(tag: u32) -> u32 {
    1 << (tag >> 27) | 1 << (tag >> 22 & 31)
}

#[inline(always)]
fn half_open_word(hash: u64, acknowledgment: u32) -> u64 {
    u64::from(tag(hash)) << 32 | u64::from(acknowledgment)
}

#[inline(always)]
fn step(number: u32) -> u16 {
    (number >> STEP_BITS) as u16
}

#[inline(always)]
fn time(now_ns: u64) -> u32 {
    (now_ns >> TIME_SHIFT) as u32 + 1
}
