//! What a policy would have dropped of a capture, by the logic that the kernel runs.

pub mod capture;
mod memory;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;
use throttle_common::address::Address;
use throttle_common::gate::{self, Arrival, Departure, Offload, Verdict, feature};
use throttle_common::hash::Key;
use throttle_common::packet::Link;

use self::memory::Memory;
use crate::policy::Policy;
use crate::policy::tables::gate::source_name;

/// Digits of π: a fixed key makes every run of a capture give the same answer.
pub const KEY: Key = Key([
    0x243f_6a88_85a3_08d3,
    0x1319_8a2e_0370_7344,
    0xa409_3822_299f_31d0,
    0x082e_fa98_ec4e_6c89,
]);

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PacketCounts {
    pub packets: u64,
    pub dropped: u64,
    /// From the IP header on.
    pub bytes: u64,
    pub dropped_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Source {
    pub source: String,
    #[serde(flatten)]
    pub counts: PacketCounts,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// Of every frame that arrived, IP or not.
    #[serde(flatten)]
    pub total: PacketCounts,
    /// Packets from the host's own addresses, which are not judged.
    pub sent: u64,
    /// Dropped packets, by the rule that did it.
    pub reasons: BTreeMap<&'static str, u64>,
    pub overflows: u64,
    /// Those with the most drops first, then those with the most packets.
    pub sources: Vec<Source>,
}

pub struct Replay {
    memory: Memory,
    host: Vec<IpNet>,
    total: PacketCounts,
    sent: u64,
    sources: HashMap<Address, PacketCounts>,
}

impl Replay {
    /// Packets from an address in `host` count as leaving, and all others as arriving.
    pub fn new(policy: &Policy, key: Key, host: &[IpNet]) -> Self {
        let mut memory = Memory::new(policy, key);
        memory.rules.features &= !feature::DRY_RUN;
        Self {
            memory,
            host: host.to_vec(),
            total: PacketCounts::default(),
            sent: 0,
            sources: HashMap::new(),
        }
    }

    /// Returns whether the frame passes. `now_ns` must be positive, and never fall.
    pub fn offer(&mut self, now_ns: u64, link: Link, frame: &[u8]) -> bool {
        self.memory.state.stopped_clock_ns.store(now_ns);
        let arrival = Arrival::read(frame, link, Offload::default());
        let sender = IpAddr::from(arrival.remote);
        if arrival.is_ip() && self.host.iter().any(|prefix| prefix.contains(&sender)) {
            self.sent += 1;
            if gate::observes(&self.memory)
                && let Some(departure) = Departure::read(frame, link, Offload::default())
            {
                gate::observe(&self.memory, &departure);
            }
            return true;
        }
        let passes = gate::admit(&self.memory, &arrival);
        self.total.add(&arrival, passes);
        if arrival.is_ip() {
            let source = self.memory.rules.source_of(arrival.remote);
            self.sources
                .entry(source)
                .or_default()
                .add(&arrival, passes);
        }
        passes
    }

    pub fn finish(self) -> Report {
        let mut sources: Vec<_> = self.sources.into_iter().collect();
        sources.sort_unstable_by_key(|(source, counts)| {
            (Reverse((counts.dropped, counts.packets)), source.octets())
        });
        let named = sources.into_iter().map(|(source, counts)| Source {
            source: source_name(&self.memory.rules, source),
            counts,
        });
        let counters = &self.memory.cpu.counters;
        let reasons = (Verdict::ALL.iter().zip(&counters.verdicts))
            .filter(|(verdict, tally)| **verdict != Verdict::Pass && tally.packets.load() > 0)
            .map(|(verdict, tally)| (verdict.name(), tally.packets.load()));
        Report {
            total: self.total,
            sent: self.sent,
            reasons: reasons.collect(),
            overflows: counters.overflows.load(),
            sources: named.collect(),
        }
    }
}

impl PacketCounts {
    fn add(&mut self, arrival: &Arrival, passes: bool) {
        self.packets += 1;
        self.bytes += u64::from(arrival.bytes);
        if !passes {
            self.dropped += 1;
            self.dropped_bytes += u64::from(arrival.bytes);
        }
    }
}
