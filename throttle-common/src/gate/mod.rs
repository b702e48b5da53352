//! The gate: whether a packet may go on to the stack. The programs and `replay` both run this.

pub mod buckets;
mod budgets;
pub mod connections;
mod frame;
pub mod known;
pub mod listing;
mod maps;
mod rules;
pub mod talkers;
mod verdict;

use self::budgets::Budgets;
use self::connections::Standing;
pub use self::frame::{Arrival, Departure, Offload};
use self::frame::{Control, traits};
use self::known::Evidence;
use self::listing::{Listed, Treatment};
pub use self::maps::Maps;
pub use self::rules::{
    Budget, GENERATIONS, MAX_SYN_LIMITS, PORT_EXEMPT, PORT_WORDS, RATE_SETS, Rates, Rules, State,
    SynKey, SynLimit, feature, port_position,
};
pub use self::verdict::{Counters, Tally, Verdict};
use crate::address::Address;
use crate::packet::{Bytes, Packet};

/// How long after a flood no new source is trusted merely for coming back.
const WARINESS_NS: u64 = 10_000_000_000;

/// The features that [`admit_lean`] is compiled without.
const HEAVY: u64 = feature::SEVERAL_BUDGETS | feature::SHARED_BUDGETS;

/// Judges and counts one packet, and returns whether it may go on.
#[inline(always)]
pub fn admit<M: Maps>(maps: &M, arrival: &Arrival) -> bool {
    let Some(gate) = Gate::new(maps, 0) else {
        return true;
    };
    gate.admit(arrival)
}

/// [`admit`] for the commonest case: a plain TCP or UDP packet under at most one rate. It is the
/// same code, less what the compiler can then rule out. `None` leaves the packet to [`admit`].
#[inline(always)]
pub fn admit_lean<M: Maps, B: Bytes + ?Sized>(
    maps: &M,
    bytes: &B,
    packet: Option<Packet>,
) -> Option<bool> {
    let packet = &packet?;
    let gate = Gate::new(maps, HEAVY)?;
    let arrival = Arrival::of(bytes, packet);
    if arrival.control != Control::None as u8 || gate.is_syn_limited(&arrival) {
        return None;
    }
    Some(gate.admit(&arrival))
}

/// Whether [`observe`] has any use for what this host sends.
#[inline(always)]
pub fn observes<M: Maps>(maps: &M) -> bool {
    rules_have(maps, feature::VERIFY)
}

/// Notes a segment that this host sends, so that the peer's answers can be told from forgeries.
#[inline(always)]
pub fn observe<M: Maps>(maps: &M, departure: &Departure) {
    if let Some(gate) = Gate::new(maps, 0) {
        let hash = gate.connection_hash(departure.remote, departure.endpoints);
        connections::observe(maps, hash, departure, gate.now_ns);
    }
}

/// Whether the open connections of each source are to be counted.
#[inline(always)]
pub fn counts_connections<M: Maps>(maps: &M) -> bool {
    rules_have(maps, feature::COUNT_CONNECTIONS)
}

/// The source that a connection from `address` to `port` counts against, and its limit; zero
/// counts without limiting. `None` if the connection is not counted.
#[inline(always)]
pub fn connection_budget<M: Maps>(maps: &M, address: Address, port: u16) -> Option<(Address, u32)> {
    let gate = Gate::new(maps, 0)?;
    if !gate.has(feature::COUNT_CONNECTIONS) || gate.port_class(traits::TCP, port) == PORT_EXEMPT {
        return None;
    }
    let treatment = gate.treatment(address);
    if treatment.listed() == Listed::Allow {
        return None;
    }
    let rates = gate.source_rates(treatment);
    // A proxy must not use up the connections of clients that share its prefix.
    let source = match rates.is_proxy {
        0 => gate.rules.source_of(address),
        _ => address.without_nat64(),
    };
    Some((source, rates.connections))
}

/// Whether the lists block `address`, in a dry run too.
#[inline(always)]
pub fn is_blocked<M: Maps>(maps: &M, address: Address) -> bool {
    rules_have(maps, feature::LISTS)
        && Gate::new(maps, 0).is_some_and(|gate| gate.treatment(address).listed() == Listed::Block)
}

#[inline(always)]
fn rules_have<M: Maps>(maps: &M, feature: u64) -> bool {
    let rules = (maps.state()).and_then(|state| maps.rules(state.generation()));
    rules.is_some_and(|rules| rules.has(feature))
}

/// The rules in force, and the time, for the span of one packet.
struct Gate<'a, M> {
    maps: &'a M,
    state: &'a State,
    rules: &'a Rules,
    generation: u32,
    now_ns: u64,
    /// Features that are known to be off when compiling.
    ruled_out: u64,
}

impl<'a, M: Maps> Gate<'a, M> {
    /// `None` if the rules have a feature that is `ruled_out`.
    #[inline(always)]
    fn new(maps: &'a M, ruled_out: u64) -> Option<Self> {
        let state = maps.state()?;
        let generation = state.generation();
        let rules = maps.rules(generation).filter(|it| !it.has(ruled_out))?;
        let now_ns = match state.stopped_clock_ns.load() {
            0 => maps.now_ns(rules.has(feature::PRECISE_CLOCK)),
            stopped_ns => stopped_ns,
        };
        Some(Self {
            maps,
            state,
            rules,
            generation,
            now_ns,
            ruled_out,
        })
    }

    #[inline(always)]
    fn has(&self, any_feature: u64) -> bool {
        self.rules.has(any_feature & !self.ruled_out)
    }

    #[inline(always)]
    fn admit(&self, arrival: &Arrival) -> bool {
        let source = self.rules.source_of(arrival.remote);
        let source_hash = self.rules.hash(source);
        let verdict = self.judge(arrival, source_hash);
        let count = (self.maps.counters()).map_or(0, |it| it.record(verdict, arrival));
        if arrival.has(traits::IP) {
            let sighting = talkers::Sighting {
                source,
                hash: source_hash,
                now_ns: self.now_ns,
                count,
            };
            if let Some(talker) = talkers::entry(self.maps, &sighting) {
                talker.record(verdict, arrival, self.now_ns);
            }
        }
        verdict == Verdict::Pass || self.has(feature::DRY_RUN)
    }

    #[inline(always)]
    fn is_syn_limited(&self, arrival: &Arrival) -> bool {
        arrival.has(traits::SYN) && self.now_ns < self.state.syn_limits_until_ns.load()
    }

    #[inline(always)]
    fn judge(&self, arrival: &Arrival, source_hash: u64) -> Verdict {
        let mut treatment = Treatment::default();
        // An allow list under a block of everything must not cut the host off from its router.
        if arrival.has(traits::IP) && arrival.control != Control::Neighbour as u8 {
            treatment = self.treatment(arrival.remote);
            match treatment.listed() {
                Listed::Block => return Verdict::Blocked,
                Listed::Allow => return Verdict::Pass,
                Listed::Neither => {}
            }
        }
        if arrival.control != Control::None as u8 {
            return self.judge_control(arrival);
        }
        let port_class = self.port_class(arrival.traits, arrival.port);
        if port_class == PORT_EXEMPT {
            return Verdict::Pass;
        }
        let standing = self.standing(arrival);
        if standing == Standing::Awaited {
            return Verdict::Pass;
        }
        let verified = standing == Standing::Verified;
        let budgets = Budgets {
            gate: self,
            arrival,
            source_hash,
            source: self.source_rates(treatment),
            port_class,
            verified,
            known: self.is_known(source_hash, verified),
        };
        budgets.charge()
    }

    #[inline(always)]
    fn judge_control(&self, arrival: &Arrival) -> Verdict {
        if arrival.control == Control::Foreign as u8 {
            Verdict::Pass
        } else if arrival.control != Control::Unreadable as u8 {
            budgets::charge_control(self, arrival)
        } else if self.has(feature::STRICT) {
            Verdict::Unreadable
        } else {
            Verdict::Pass
        }
    }

    #[inline(always)]
    fn treatment(&self, address: Address) -> Treatment {
        if self.has(feature::LISTS | feature::OVERRIDES) {
            self.maps.treatment(address, self.generation, self.now_ns)
        } else {
            Treatment::default()
        }
    }

    /// Zero, [`PORT_EXEMPT`] or the number of a set of rates.
    #[inline(always)]
    fn port_class(&self, traits: u8, port: u16) -> u16 {
        if traits & self.rules.classified_transports as u8 == 0 {
            return 0;
        }
        let (index, shift) = port_position(traits & traits::UDP != 0, port);
        let word = self.maps.ports(self.generation * PORT_WORDS + index);
        (word.unwrap_or(0) >> shift) as u16
    }

    #[inline(always)]
    fn source_rates(&self, treatment: Treatment) -> &'a Rates {
        match treatment.rate_set() {
            0 => &self.rules.source,
            set => self.rates(set).unwrap_or(&self.rules.source),
        }
    }

    #[inline(always)]
    fn rates(&self, set: u16) -> Option<&'a Rates> {
        (self.maps).rates(self.generation * RATE_SETS + u32::from(set))
    }

    #[inline(always)]
    fn standing(&self, arrival: &Arrival) -> Standing {
        if !arrival.has(traits::ACK) || !self.has(feature::VERIFY) {
            return Standing::Unverified;
        }
        let hash = self.connection_hash(arrival.remote, arrival.endpoints);
        if !connections::may_hold(self.maps, hash) {
            return Standing::Unverified;
        }
        self.maps.standing(hash, arrival, self.now_ns)
    }

    #[inline(always)]
    fn is_known(&self, source_hash: u64, verified: bool) -> bool {
        if !self.has(feature::SHARED_BUDGETS) {
            return false;
        }
        let evidence = if verified {
            Evidence::Handshake
        } else if self.now_ns >= self.state.wary_until_ns.load() {
            Evidence::CalmPacket
        } else {
            Evidence::None
        };
        self.maps.is_known(source_hash, evidence, self.now_ns)
    }

    #[inline(always)]
    fn grow_wary(&self) {
        // Written once a second and not for each packet, so that CPUs keep sharing the line.
        if self.state.wary_until_ns.load() < self.now_ns + WARINESS_NS / 10 * 9 {
            self.state.wary_until_ns.store(self.now_ns + WARINESS_NS);
        }
    }

    #[inline(always)]
    fn connection_hash(&self, remote: Address, endpoints: u64) -> u64 {
        self.rules.key.hash(self.rules.hash(remote), endpoints)
    }
}
