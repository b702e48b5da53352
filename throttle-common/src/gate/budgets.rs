//! The list of budgets that a packet is charged to.
//!
//! Every budget is asked before any is paid. So a refused packet costs no budget anything, and a
//! flood only reads: no CPU takes a cache line from another.

use bytemuck::{Pod, Zeroable};

use super::buckets::{self, Bucket};
use super::charge::{Charge, Quote};
use super::frame::traits;
use super::known::{self, Evidence};
use super::pace::Roll;
use super::{Arrival, Budget, Gate, Maps, SynKey, Verdict, feature};

/// Sets the buckets of verified segments apart from those that forged packets can reach.
const VERIFIED_SALT: u64 = 1 << 8;
const PORT_SALT_SHIFT: u32 = 16;

/// How long after a flood no new source is trusted merely for coming back.
const WARINESS_NS: u64 = 10_000_000_000;

/// What has been found out about a packet by the time that it is charged.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Bill {
    pub(super) source_hash: u64,
    pub(super) now_ns: u64,
    pub(super) roll: Roll,
    pub(super) generation: u32,
    pub(super) rate_set: u16,
    pub(super) port_class: u16,
    pub(super) is_verified: u16,
    pub(super) is_known: u8,
    pub(super) is_due: u8,
}

/// [`ask_all`] while the only budget is that of a source's packets.
#[inline(always)]
pub(super) fn ask_source<M: Maps>(gate: &Gate<M>, arrival: &Arrival, bill: &mut Bill) -> Verdict {
    let mut walk = Walk::<M, false>::new(gate, arrival, bill);
    let (source, budget) = (
        walk.payer(bill.source_hash, false),
        &gate.source_rates(bill.rate_set).packets,
    );
    let refusal = walk.one(Verdict::SourcePackets, source, budget).err();
    bill.is_due = walk.is_due.into();
    refusal.unwrap_or(Verdict::Pass)
}

/// Returns the first refusal, and notes in `bill` whether there is anything to pay.
#[inline(always)]
pub fn ask_all<M: Maps>(maps: &M, arrival: &Arrival, bill: &mut Bill) -> Option<Verdict> {
    let gate = Gate::at(maps, bill.generation, bill.now_ns)?;
    if gate.has(feature::SHARED_BUDGETS) {
        let evidence = if bill.is_verified != 0 {
            Evidence::Handshake
        } else if bill.now_ns >= gate.state.wary_until_ns.load() {
            Evidence::CalmPacket
        } else {
            Evidence::None
        };
        bill.is_known = known::recall(maps, bill.source_hash, evidence, bill.now_ns).into();
    }
    let mut walk = Walk::<M, false>::new(&gate, arrival, bill);
    let refusal = walk.each().err();
    bill.is_due = walk.is_due.into();
    refusal
}

/// A race for the last token can end in a refusal here, with some budgets paid.
#[inline(always)]
pub fn pay_all<M: Maps>(maps: &M, arrival: &Arrival, bill: &Bill) -> Option<Verdict> {
    let gate = Gate::at(maps, bill.generation, bill.now_ns)?;
    Walk::<M, true>::new(&gate, arrival, bill).each().err()
}

/// Each kind of control traffic has its own cap, and no one sender can use it up.
#[inline(always)]
pub fn charge_control<M: Maps>(maps: &M, arrival: &Arrival, bill: &Bill) -> Option<Verdict> {
    let gate = Gate::at(maps, bill.generation, bill.now_ns)?;
    (Walk::<M, false>::new(&gate, arrival, bill).control())
        .and_then(|()| Walk::<M, true>::new(&gate, arrival, bill).control())
        .err()
}

/// One pass over the budgets, to ask them or to pay them.
struct Walk<'a, M, const PAY: bool> {
    gate: &'a Gate<'a, M>,
    arrival: &'a Arrival,
    bill: &'a Bill,
    is_due: bool,
}

/// Whose bucket pays.
#[derive(Clone, Copy)]
struct Payer {
    hash: u64,
    privileged: bool,
}

impl<'a, M: Maps, const PAY: bool> Walk<'a, M, PAY> {
    #[inline(always)]
    fn new(gate: &'a Gate<'a, M>, arrival: &'a Arrival, bill: &'a Bill) -> Self {
        Self {
            gate,
            arrival,
            bill,
            is_due: false,
        }
    }

    #[inline(always)]
    fn each(&mut self) -> Result<(), Verdict> {
        let (gate, bill) = (self.gate, self.bill);
        let (source, own) = (
            self.payer(bill.source_hash, false),
            gate.source_rates(bill.rate_set),
        );
        self.one(Verdict::SourcePackets, source, &own.packets)?;
        self.one(Verdict::SourceBytes, source, &own.bytes)?;
        if self.arrival.has(traits::SYN) {
            self.one(Verdict::SourceNewConnections, source, &own.new_connections)?;
        }
        if bill.port_class != 0
            && own.is_proxy == 0
            && let Some(rates) = gate.rates(bill.port_class)
        {
            let port = self.payer(bill.source_hash ^ self.port_salt(), false);
            self.one(Verdict::PortPackets, port, &rates.packets)?;
            self.one(Verdict::PortBytes, port, &rates.bytes)?;
        }
        if gate.is_syn_limited(self.arrival) {
            self.syn_limits()?;
        }
        if gate.has(feature::SHARED_BUDGETS) {
            (self.shared(own.is_proxy != 0)).inspect_err(|_| self.grow_wary())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn shared(&mut self, is_proxy: bool) -> Result<(), Verdict> {
        let (rules, bill) = (self.gate.rules, self.bill);
        let privileged = bill.is_known != 0 && bill.is_verified == 0;
        if self.gate.has(feature::NETWORK_BUDGETS) && !is_proxy {
            let hash = rules.network_hash(self.arrival);
            let (network, rates) = (self.payer(hash, privileged), &rules.network);
            self.one(Verdict::NetworkPackets, network, &rates.packets)?;
            self.one(Verdict::NetworkBytes, network, &rates.bytes)?;
            if self.arrival.has(traits::SYN) {
                self.one(
                    Verdict::NetworkNewConnections,
                    network,
                    &rates.new_connections,
                )?;
            }
        }
        let everyone = self.payer(rules.key.0[0], privileged);
        if self.arrival.has(traits::SYN) {
            self.one(Verdict::NewConnections, everyone, &rules.new_connections)?;
        }
        if bill.is_verified != 0 {
            self.one(Verdict::Verified, everyone, &rules.verified)
        } else if bill.is_known != 0 {
            Ok(())
        } else {
            self.one(Verdict::UnknownSources, everyone, &rules.unknown_sources)
        }
    }

    #[inline(always)]
    fn syn_limits(&mut self) -> Result<(), Verdict> {
        let (rules, port) = (self.gate.rules, self.arrival.port);
        let key = SynKey::of_source(rules.source_of(self.arrival.remote), port);
        if let Some(budget) = self.syn_limit(&key) {
            let source = self.payer(self.bill.source_hash ^ self.port_salt(), false);
            self.one(Verdict::SourceSynLimit, source, budget)?;
        }
        if let Some(budget) = self.syn_limit(&SynKey::of_port(port)) {
            let everyone = self.payer(rules.key.0[0] ^ self.port_salt(), self.bill.is_known != 0);
            self.one(Verdict::ServiceSynLimit, everyone, budget)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn control(&mut self) -> Result<(), Verdict> {
        let (rules, salt) = (
            self.gate.rules,
            u64::from(self.arrival.control) << PORT_SALT_SHIFT,
        );
        let sender = self.payer(rules.hash(self.arrival.remote) ^ salt, false);
        self.one(Verdict::Control, sender, &rules.control_sender)?;
        self.one(
            Verdict::Control,
            self.payer(rules.key.0[0] ^ salt, false),
            &rules.control,
        )
    }

    #[inline(always)]
    fn syn_limit(&self, key: &SynKey) -> Option<&'a Budget> {
        let limit = self.gate.maps.syn_limit(key)?;
        (self.bill.now_ns < limit.expires_ns).then_some(&limit.budget)
    }

    #[inline(always)]
    fn grow_wary(&self) {
        let (until_ns, now_ns) = (&self.gate.state.wary_until_ns, self.bill.now_ns);
        // Written once a second and not for each packet, so that CPUs keep sharing the line.
        if until_ns.load() < now_ns + WARINESS_NS / 10 * 9 {
            until_ns.store(now_ns + WARINESS_NS);
        }
    }

    #[inline(always)]
    fn port_salt(&self) -> u64 {
        let transport = u64::from(self.arrival.traits & traits::UDP);
        (transport << 16 | u64::from(self.arrival.port)) << PORT_SALT_SHIFT
    }

    #[inline(always)]
    fn payer(&self, hash: u64, privileged: bool) -> Payer {
        Payer {
            hash: hash ^ (u64::from(self.bill.is_verified) * VERIFIED_SALT),
            privileged,
        }
    }

    #[inline(always)]
    fn one(&mut self, refusal: Verdict, payer: Payer, budget: &Budget) -> Result<(), Verdict> {
        if !budget.rate.is_limited() {
            return Ok(());
        }
        let (maps, now_ns) = (self.gate.maps, self.bill.now_ns);
        let bucket = Bucket::of(payer.hash ^ budget.salt, refusal as u64);
        let charge = Charge {
            budget,
            units: match refusal {
                Verdict::SourceBytes | Verdict::PortBytes | Verdict::NetworkBytes => {
                    self.arrival.bytes
                }
                _ => self.arrival.segments,
            },
            privileged: payer.privileged,
            now_ns,
            roll: self.bill.roll,
        };
        let passes = if PAY {
            charge
                .payment()
                .is_none_or(|payment| maps.pay(bucket, &payment))
        } else {
            let quote = charge.quote(buckets::debt(maps, bucket, now_ns));
            self.is_due |= quote == Quote::Due;
            quote != Quote::Refused
        };
        if passes { Ok(()) } else { Err(refusal) }
    }
}
