//! The list of budgets that a packet is charged to.

use super::buckets::Charge;
use super::frame::traits;
use super::{Arrival, Budget, Gate, Maps, Rates, SynKey, Verdict, feature};

/// Sets the buckets of verified segments apart from those that forged packets can reach.
const VERIFIED_SALT: u64 = 1 << 8;
const PORT_SALT_SHIFT: u32 = 16;

pub(super) struct Budgets<'a, M> {
    pub gate: &'a Gate<'a, M>,
    pub arrival: &'a Arrival,
    pub source_hash: u64,
    pub source: &'a Rates,
    pub port_class: u16,
    pub verified: bool,
    pub known: bool,
}

/// Whose bucket pays.
#[derive(Clone, Copy)]
struct Payer {
    hash: u64,
    /// May draw a second burst, which keeps it going while strangers hold the bucket empty.
    privileged: bool,
}

impl<M: Maps> Budgets<'_, M> {
    /// Charges every budget, or none. A race for the last token can leave some charged.
    #[inline(always)]
    pub fn charge(&self) -> Verdict {
        let refusal = if self.gate.has(feature::SEVERAL_BUDGETS) || self.is_syn_limited() {
            // Asking first means that a flood only reads, and no CPU takes a line from another.
            if let Err(refusal) = self.each::<false>() {
                return refusal;
            }
            self.each::<true>()
        } else {
            let source = self.payer(self.source_hash, false);
            self.one::<true>(Verdict::SourcePackets, source, &self.source.packets)
        };
        refusal.err().unwrap_or(Verdict::Pass)
    }

    #[inline(always)]
    fn each<const PAY: bool>(&self) -> Result<(), Verdict> {
        let source = self.payer(self.source_hash, false);
        self.one::<PAY>(Verdict::SourcePackets, source, &self.source.packets)?;
        self.one::<PAY>(Verdict::SourceBytes, source, &self.source.bytes)?;
        if self.arrival.has(traits::SYN) {
            let budget = &self.source.new_connections;
            self.one::<PAY>(Verdict::SourceNewConnections, source, budget)?;
        }
        if self.port_class != 0
            && self.source.is_proxy == 0
            && let Some(rates) = self.gate.rates(self.port_class)
        {
            let port = self.payer(self.source_hash ^ self.port_salt(), false);
            self.one::<PAY>(Verdict::PortPackets, port, &rates.packets)?;
            self.one::<PAY>(Verdict::PortBytes, port, &rates.bytes)?;
        }
        if self.is_syn_limited() {
            self.syn_limits::<PAY>()?;
        }
        if self.gate.has(feature::SHARED_BUDGETS) {
            self.shared::<PAY>()
                .inspect_err(|_| self.gate.grow_wary())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn shared<const PAY: bool>(&self) -> Result<(), Verdict> {
        let rules = self.gate.rules;
        let privileged = self.known && !self.verified;
        if self.source.is_proxy == 0 {
            let hash = rules.hash(rules.network_of(self.arrival.remote));
            let (network, rates) = (self.payer(hash, privileged), &rules.network);
            self.one::<PAY>(Verdict::NetworkPackets, network, &rates.packets)?;
            self.one::<PAY>(Verdict::NetworkBytes, network, &rates.bytes)?;
            if self.arrival.has(traits::SYN) {
                self.one::<PAY>(
                    Verdict::NetworkNewConnections,
                    network,
                    &rates.new_connections,
                )?;
            }
        }
        let everyone = self.payer(rules.key.0[0], privileged);
        if self.arrival.has(traits::SYN) {
            self.one::<PAY>(Verdict::NewConnections, everyone, &rules.new_connections)?;
        }
        if self.verified {
            self.one::<PAY>(Verdict::Verified, everyone, &rules.verified)
        } else if self.known {
            Ok(())
        } else {
            self.one::<PAY>(Verdict::UnknownSources, everyone, &rules.unknown_sources)
        }
    }

    #[inline(always)]
    fn syn_limits<const PAY: bool>(&self) -> Result<(), Verdict> {
        let (rules, port) = (self.gate.rules, self.arrival.port);
        let key = SynKey::of_source(rules.source_of(self.arrival.remote), port);
        if let Some(budget) = self.syn_limit(&key) {
            let source = self.payer(self.source_hash ^ self.port_salt(), false);
            self.one::<PAY>(Verdict::SourceSynLimit, source, budget)?;
        }
        if let Some(budget) = self.syn_limit(&SynKey::of_port(port)) {
            let everyone = self.payer(rules.key.0[0] ^ self.port_salt(), self.known);
            self.one::<PAY>(Verdict::ServiceSynLimit, everyone, budget)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn is_syn_limited(&self) -> bool {
        self.gate.ruled_out == 0 && self.gate.is_syn_limited(self.arrival)
    }

    #[inline(always)]
    fn syn_limit(&self, key: &SynKey) -> Option<&Budget> {
        let limit = self.gate.maps.syn_limit(key)?;
        (self.gate.now_ns < limit.expires_ns).then_some(&limit.budget)
    }

    #[inline(always)]
    fn port_salt(&self) -> u64 {
        let transport = u64::from(self.arrival.traits & traits::UDP);
        (transport << 16 | u64::from(self.arrival.port)) << PORT_SALT_SHIFT
    }

    #[inline(always)]
    fn payer(&self, hash: u64, privileged: bool) -> Payer {
        Payer {
            hash: hash ^ (u64::from(self.verified) * VERIFIED_SALT),
            privileged,
        }
    }

    #[inline(always)]
    fn one<const PAY: bool>(
        &self,
        refusal: Verdict,
        payer: Payer,
        budget: &Budget,
    ) -> Result<(), Verdict> {
        let units = match refusal {
            Verdict::SourceBytes | Verdict::PortBytes | Verdict::NetworkBytes => self.arrival.bytes,
            _ => self.arrival.segments,
        };
        charge::<M, PAY>(self.gate, refusal, payer, budget, units)
    }
}

/// Each kind of control traffic has its own cap, and no one sender can use it up.
#[inline(always)]
pub(super) fn charge_control<M: Maps>(gate: &Gate<M>, arrival: &Arrival) -> Verdict {
    let payer = |hash| Payer {
        hash: hash ^ u64::from(arrival.control) << PORT_SALT_SHIFT,
        privileged: false,
    };
    let rules = gate.rules;
    let (sender, kind) = (payer(rules.hash(arrival.remote)), payer(rules.key.0[0]));
    let (refusal, units) = (Verdict::Control, arrival.segments);
    charge::<M, false>(gate, refusal, kind, &rules.control, units)
        .and_then(|()| charge::<M, true>(gate, refusal, sender, &rules.control_sender, units))
        .and_then(|()| charge::<M, true>(gate, refusal, kind, &rules.control, units))
        .err()
        .unwrap_or(Verdict::Pass)
}

#[inline(always)]
fn charge<M: Maps, const PAY: bool>(
    gate: &Gate<M>,
    refusal: Verdict,
    payer: Payer,
    budget: &Budget,
    units: u32,
) -> Result<(), Verdict> {
    if !budget.rate.is_limited() {
        return Ok(());
    }
    let charge = Charge {
        bucket: Charge::bucket(payer.hash ^ budget.salt, refusal as u64),
        now_ns: gate.now_ns,
        cost_ns: budget.rate.cost_ns(units.into()),
        tolerance_ns: budget.rate.tolerance_ns << u32::from(payer.privileged),
    };
    let affordable = if PAY {
        gate.maps.pay(&charge)
    } else {
        gate.maps.can_pay(&charge)
    };
    if affordable { Ok(()) } else { Err(refusal) }
}
