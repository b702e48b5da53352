//! The gate: whether a packet may go on to the stack. The programs and `replay` both run this.

pub mod buckets;
pub mod budgets;
mod charge;
pub mod connections;
pub mod filter;
mod frame;
pub mod known;
pub mod listing;
mod maps;
pub mod pace;
mod prefix_match;
pub mod ranges;
mod rules;
pub mod talkers;
mod verdict;

use core::hint::cold_path;

use self::budgets::Bill;
use self::connections::Standing;
pub use self::frame::{Arrival, Departure, Offload, Plain};
use self::frame::{Control, traits};
use self::listing::{Listed, Memo, Treatment};
pub use self::maps::{Cpu, Maps};
use self::pace::{Pace, Roll};
pub use self::rules::{
    Budget, GENERATIONS, MAX_SYN_LIMITS, PORT_EXEMPT, PORT_WORDS, RATE_SETS, Rates, Rules, State,
    SynKey, SynLimit, feature, port_position,
};
pub use self::verdict::{Counters, Tally, Verdict};
use crate::address::Address;

/// Judges and counts one packet, and returns whether it may go on.
#[inline(always)]
pub fn admit<M: Maps>(maps: &M, arrival: &Arrival) -> bool {
    let Some((gate, cpu)) = Gate::now(maps) else {
        return true;
    };
    let roll = cpu.pace.roll();
    let verdict = gate.judge(arrival, &cpu.pace, roll);
    cpu.counters.record(verdict, arrival);
    if talkers::is_sampled(roll) && arrival.has(traits::IP) {
        maps.count_talker(arrival, verdict, roll, gate.now_ns);
    }
    verdict == Verdict::Pass || gate.has(feature::DRY_RUN)
}

/// Whether [`observe`] has any use for what this host sends.
#[inline(always)]
pub fn observes<M: Maps>(maps: &M) -> bool {
    rules_have(maps, feature::VERIFY)
}

/// Notes a segment that this host sends, so that the peer's answers can be told from forgeries.
#[inline(always)]
pub fn observe<M: Maps>(maps: &M, departure: &Departure) {
    if let Some((gate, _)) = Gate::now(maps) {
        let hash = gate.connection_hash(departure.remote, departure.endpoints);
        connections::observe(maps, hash, departure, gate.now_ns);
    }
}

/// The time, up to a timer tick late. It is read once in each tick.
#[inline(always)]
pub fn coarse_now_ns<M: Maps>(maps: &M) -> u64 {
    match (maps.cpu(), maps.state()) {
        (Some(cpu), Some(state)) => cpu.pace.now_ns(maps, state, false),
        _ => maps.now_ns(),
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
    let (gate, _) = Gate::now(maps)?;
    if !gate.has(feature::COUNT_CONNECTIONS) || gate.port_class(traits::TCP, port) == PORT_EXEMPT {
        return None;
    }
    let treatment = gate.search(address);
    if treatment.listed() == Listed::Allow {
        return None;
    }
    let rates = gate.source_rates(treatment.rate_set());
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
    Gate::now(maps).is_some_and(|(gate, _)| {
        gate.has(feature::LISTS) && gate.search(address).listed() == Listed::Block
    })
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
}

impl<'a, M: Maps> Gate<'a, M> {
    #[inline(always)]
    fn now(maps: &'a M) -> Option<(Self, &'a Cpu)> {
        let (state, cpu) = (maps.state()?, maps.cpu()?);
        let generation = state.generation();
        let rules = maps.rules(generation)?;
        let now_ns = (cpu.pace).now_ns(maps, state, rules.has(feature::PRECISE_CLOCK));
        Some((
            Self {
                maps,
                state,
                rules,
                generation,
                now_ns,
            },
            cpu,
        ))
    }

    /// As an earlier step found it for the same packet.
    #[inline(always)]
    fn at(maps: &'a M, generation: u32, now_ns: u64) -> Option<Self> {
        Some(Self {
            maps,
            state: maps.state()?,
            rules: maps.rules(generation)?,
            generation,
            now_ns,
        })
    }

    #[inline(always)]
    fn has(&self, any_feature: u64) -> bool {
        self.rules.has(any_feature)
    }

    #[inline(always)]
    fn judge(&self, arrival: &Arrival, pace: &Pace, roll: Roll) -> Verdict {
        let mut treatment = Treatment::default();
        // An allow list under a block of everything must not cut the host off from its router.
        if self.has(feature::TRIE | feature::LIST_FILES)
            && arrival.has(traits::IP)
            && arrival.control != Control::Neighbour as u8
        {
            treatment = self.treatment(arrival, pace, roll);
            match treatment.listed() {
                // Until it has a lease, the host cannot know which network to spare.
                Listed::Block
                    if arrival.control == Control::Dhcp as u8 && treatment.is_from_file() => {}
                Listed::Block => return Verdict::Blocked,
                Listed::Allow => return Verdict::Pass,
                Listed::Neither => {}
            }
        }
        if arrival.control != Control::None as u8 {
            cold_path();
            return self.judge_control(arrival, roll);
        }
        if !self.has(feature::BUDGETS) && !self.is_syn_limited(arrival) {
            return Verdict::Pass;
        }
        let port_class = self.port_class(arrival.traits, arrival.port);
        if port_class == PORT_EXEMPT {
            return Verdict::Pass;
        }
        let standing = self.standing(arrival);
        if standing == Standing::Awaited {
            return Verdict::Pass;
        }
        let mut bill = Bill {
            source_hash: self.rules.source_hash(arrival),
            rate_set: treatment.rate_set(),
            port_class,
            is_verified: (standing == Standing::Verified).into(),
            ..self.blank_bill(roll)
        };
        let verdict = if self.has(feature::SEVERAL_BUDGETS) || self.is_syn_limited(arrival) {
            self.maps.ask_all(arrival, &mut bill)
        } else {
            budgets::ask_source(self, arrival, &mut bill)
        };
        if verdict == Verdict::Pass && bill.is_due != 0 {
            return self.maps.pay_all(arrival, &mut bill);
        }
        verdict
    }

    #[inline(always)]
    fn judge_control(&self, arrival: &Arrival, roll: Roll) -> Verdict {
        if arrival.control == Control::Foreign as u8 {
            Verdict::Pass
        } else if arrival.control != Control::Unreadable as u8 {
            self.maps
                .charge_control(arrival, &mut self.blank_bill(roll))
        } else if self.has(feature::STRICT) {
            Verdict::Unreadable
        } else {
            Verdict::Pass
        }
    }

    #[inline(always)]
    fn blank_bill(&self, roll: Roll) -> Bill {
        Bill {
            source_hash: 0,
            now_ns: self.now_ns,
            roll,
            generation: self.generation,
            rate_set: 0,
            port_class: 0,
            is_verified: 0,
            is_known: 0,
            is_due: 0,
        }
    }

    #[inline(always)]
    fn is_syn_limited(&self, arrival: &Arrival) -> bool {
        arrival.has(traits::SYN) && self.now_ns < self.state.syn_limits_until_ns.load()
    }

    /// [`Self::search`], unless the filter or a busy CPU's memo has the answer.
    #[inline(always)]
    fn treatment(&self, arrival: &Arrival, pace: &Pace, roll: Roll) -> Treatment {
        if !self.has(feature::LIST_FILES)
            && !arrival.with_remote(
                #[inline(always)]
                |it| it.is_nat64() || filter::may_hold(self.maps, self.generation, it),
            )
        {
            return Treatment::default();
        }
        let address = arrival.remote;
        let Some(memo) = self.maps.memo(Memo::index(address)) else {
            return Treatment::default();
        };
        let stamp = pace.tick() * u64::from(GENERATIONS) + u64::from(self.generation);
        if !roll.is_exact()
            && let Some(treatment) = memo.get(address, stamp)
        {
            return treatment;
        }
        let treatment = self.search(address);
        memo.set(address, stamp, treatment);
        treatment
    }

    #[inline(always)]
    fn search(&self, address: Address) -> Treatment {
        listing::treatment(self.maps, address, self.generation, self.now_ns)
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
    fn source_rates(&self, set: u16) -> &'a Rates {
        match set {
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
    fn connection_hash(&self, remote: Address, endpoints: u64) -> u64 {
        self.rules.key.hash(self.rules.hash(remote), endpoints)
    }
}
