//! What the daemon writes for the gate to follow.

use bytemuck::{Pod, Zeroable};

use super::frame::{Arrival, traits};
use super::ranges::FileIndex;
use crate::address::Address;
use crate::atomic::Word;
use crate::gcra::Rate;
use crate::hash::Key;

/// Rules, rates, ports and prefixes are kept twice: one generation in force, one to write.
pub const GENERATIONS: u32 = 2;
/// Per generation: set zero is unused. Then come 256 port rules, one set for proxies, and 256
/// overrides, each once for clients and once for proxies.
pub const RATE_SETS: u32 = 2 + 3 * 256;
/// Per generation: sixteen bits for each TCP and each UDP port.
pub const PORT_WORDS: u32 = 2 * 65_536 / 4;
/// The class of a management port.
pub const PORT_EXEMPT: u16 = u16::MAX;
pub const MAX_SYN_LIMITS: u32 = 4096;

/// The word that holds the class of a port, and the shift that brings it down.
#[inline(always)]
pub fn port_position(is_udp: bool, port: u16) -> (u32, u32) {
    let position = u32::from(is_udp) << 16 | u32::from(port);
    (position / 4, position % 4 * 16)
}

/// Bits of [`Rules::features`]. Each spares the packet path a step that the policy has no use for.
pub mod feature {
    pub const DRY_RUN: u64 = 1 << 0;
    /// Some burst is too short for the clock that advances by timer ticks.
    pub const PRECISE_CLOCK: u64 = 1 << 1;
    /// There is a rule to evade, so a frame that hides its source is dropped.
    pub const STRICT: u64 = 1 << 2;
    /// The trie holds blocks or allows.
    pub const LISTED_PREFIXES: u64 = 1 << 3;
    pub const LIST_FILES: u64 = 1 << 4;
    pub const LISTS: u64 = LISTED_PREFIXES | LIST_FILES;
    /// The trie holds overrides or proxies.
    pub const OVERRIDES: u64 = 1 << 5;
    pub const TRIE: u64 = LISTED_PREFIXES | OVERRIDES;
    /// TCP connections are followed, to tell their segments from forgeries.
    pub const VERIFY: u64 = 1 << 6;
    /// Some budget is shared between sources, so it matters which of them are known.
    pub const SHARED_BUDGETS: u64 = 1 << 7;
    /// There is a budget besides the packets of a source.
    pub const SEVERAL_BUDGETS: u64 = 1 << 8;
    pub const COUNT_CONNECTIONS: u64 = 1 << 9;
    /// An allow beats every block inside it.
    pub const ALLOW_WINS: u64 = 1 << 10;
    /// There is a budget, besides those of control traffic and the daemon's on SYNs.
    pub const BUDGETS: u64 = 1 << 11;
    pub const NETWORK_BUDGETS: u64 = 1 << 12;
}

/// What changes without a new generation.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct State {
    pub generation: Word,
    /// Unless zero, the time. It lets the gate run on a capture's clock.
    pub stopped_clock_ns: Word,
    /// When the last [`SynLimit`] lapses.
    pub syn_limits_until_ns: Word,
    /// Until when a shared budget counts as flooded.
    pub wary_until_ns: Word,
}

impl State {
    #[inline(always)]
    pub fn generation(&self) -> u32 {
        self.generation.load() as u32 % GENERATIONS
    }
}

/// All zeros passes everything.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Rules {
    pub features: u64,
    /// See [`Rules::classify_ports`].
    pub(super) classified_transports: u64,
    pub key: Key,
    /// For IPv4, then IPv6.
    pub source_masks: [Address; 2],
    pub source: Rates,
    pub network_masks: [Address; 2],
    pub network: Rates,
    pub unknown_sources: Budget,
    pub new_connections: Budget,
    pub verified: Budget,
    /// For each kind of control traffic.
    pub control: Budget,
    /// The part of [`Self::control`] that one sender may take.
    pub control_sender: Budget,
    pub files: FileIndex,
}

impl Rules {
    #[inline(always)]
    pub fn has(&self, any_feature: u64) -> bool {
        self.features & any_feature != 0
    }

    /// Makes the gate look up the ports of this transport.
    pub fn classify_ports(&mut self, is_udp: bool) {
        self.classified_transports |= u64::from(if is_udp { traits::UDP } else { traits::TCP });
    }

    #[inline(always)]
    pub fn source_of(&self, address: Address) -> Address {
        masked(address, &self.source_masks)
    }

    #[inline(always)]
    pub(super) fn source_hash(&self, arrival: &Arrival) -> u64 {
        arrival.with_remote(
            #[inline(always)]
            |address| self.hash(self.source_of(address)),
        )
    }

    #[inline(always)]
    pub(super) fn network_hash(&self, arrival: &Arrival) -> u64 {
        arrival.with_remote(
            #[inline(always)]
            |address| self.hash(masked(address, &self.network_masks)),
        )
    }

    #[inline(always)]
    pub fn hash(&self, address: Address) -> u64 {
        self.key.hash(address.words[0], address.words[1])
    }
}

#[inline(always)]
fn masked(address: Address, [ipv4, ipv6]: &[Address; 2]) -> Address {
    let address = address.without_nat64();
    address.and(if address.is_ipv4() { *ipv4 } else { *ipv6 })
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rates {
    pub packets: Budget,
    pub bytes: Budget,
    pub new_connections: Budget,
    /// Zero is unlimited.
    pub connections: u32,
    /// Unless zero, the source speaks for many clients, so port and network rates spare it.
    pub is_proxy: u32,
}

/// All zeros is unlimited.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Budget {
    pub rate: Rate,
    /// Part of the name of each of its buckets.
    pub salt: u64,
    /// A busy CPU pays a smaller cost as this much or as nothing, at odds that keep the mean.
    pub(super) lump_ns: u32,
    /// A busy CPU lets a sender use this much on average before it opens a bucket for it.
    pub(super) grace_ns: u32,
}

impl Budget {
    /// Another rate has other buckets, so a debt run up at one an hour does not outlive that rate.
    pub fn new(rate: Rate) -> Self {
        /// All CPUs together write a bucket at most 62,500 times a second.
        const LUMP_NS: u64 = 16_000;
        /// So many lumps to a burst keep their noise from refusing a sender within its rate.
        const LUMPS_PER_BURST: u64 = 1024;
        /// A flood of strangers with 1,000 packets a second each opens a bucket for one in 50.
        const GRACE_NS: u64 = 50_000_000;
        Self {
            rate,
            salt: rate.fingerprint(),
            lump_ns: LUMP_NS.min(rate.tolerance_ns / LUMPS_PER_BURST) as u32,
            grace_ns: GRACE_NS.min(rate.tolerance_ns / 4) as u32,
        }
    }

    /// Keeps its buckets when the rate changes, for a rate that the daemon adjusts all the time.
    pub fn adjustable(rate: Rate) -> Self {
        Self {
            salt: 0,
            ..Self::new(rate)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct SynKey {
    pub source: Address,
    port_and_scope: u64,
}

impl SynKey {
    const WHOLE_PORT: u64 = 1 << 16;

    #[inline(always)]
    pub fn of_source(source: Address, port: u16) -> Self {
        Self {
            source,
            port_and_scope: port.into(),
        }
    }

    #[inline(always)]
    pub fn of_port(port: u16) -> Self {
        Self {
            source: Address::default(),
            port_and_scope: Self::WHOLE_PORT | u64::from(port),
        }
    }

    pub fn port(&self) -> u16 {
        self.port_and_scope as u16
    }

    pub fn is_whole_port(&self) -> bool {
        self.port_and_scope & Self::WHOLE_PORT != 0
    }
}

/// A limit that the daemon sets on SYNs while refusing them costs too much.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SynLimit {
    pub budget: Budget,
    pub expires_ns: u64,
}
