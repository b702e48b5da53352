//! What the gate needs from its surroundings.

use super::buckets::{self, Charge, Line};
use super::connections::{self, Standing};
use super::known::{self, Evidence};
use super::listing::{self, Match, PrefixEntry, PrefixKey, Treatment};
use super::talkers::{self, Sighting, Talker};
use super::{Arrival, Counters, Rates, Rules, State, SynKey, SynLimit};
use crate::address::Address;
use crate::atomic::{HalfWord, Word};

/// The gate's memory and clock. A lookup that finds nothing never causes a drop.
pub trait Maps: Sized {
    /// Unless `precise`, it may lag by a timer tick.
    fn now_ns(&self, precise: bool) -> u64;

    fn state(&self) -> Option<&State>;
    fn rules(&self, generation: u32) -> Option<&Rules>;
    fn rates(&self, index: u32) -> Option<&Rates>;
    fn ports(&self, index: u32) -> Option<u64>;
    /// The entry of the longest prefix that holds `key`.
    fn prefix(&self, key: &PrefixKey) -> Option<&PrefixEntry>;
    fn file_word(&self, slot: u32, index: u32) -> Option<u64>;
    fn syn_limit(&self, key: &SynKey) -> Option<&SynLimit>;

    fn near_buckets(&self, index: u32) -> Option<&Line>;
    fn far_buckets(&self, index: u32) -> Option<&Line>;
    fn connections(&self, index: u32) -> Option<&connections::Line>;
    fn connection_summary(&self, index: u32) -> Option<&HalfWord>;
    fn known_sources(&self, index: u32) -> Option<&known::Line>;
    fn talker_tags(&self, index: u32) -> Option<&Word>;
    fn talker(&self, index: u32) -> Option<&Talker>;
    /// This CPU's own.
    fn counters(&self) -> Option<&Counters>;

    // The programs override each step below with a call of a global function that does the same,
    // so that the verifier walks it once, and not once for each way to reach it.

    #[inline(always)]
    fn treatment(&self, address: Address, generation: u32, now_ns: u64) -> Treatment {
        listing::treatment(self, address, generation, now_ns)
    }

    #[inline(always)]
    fn matches(&self, address: Address, generation: u32, now_ns: u64) -> [Match; 2] {
        listing::matches(self, address, generation, now_ns)
    }

    #[inline(always)]
    fn standing(&self, hash: u64, arrival: &Arrival, now_ns: u64) -> Standing {
        connections::verify(self, hash, arrival, now_ns)
    }

    #[inline(always)]
    fn is_known(&self, hash: u64, evidence: Evidence, now_ns: u64) -> bool {
        known::recall(self, hash, evidence, now_ns)
    }

    #[inline(always)]
    fn claim_talker(&self, sighting: &Sighting) -> Option<u32> {
        talkers::claim(self, sighting)
    }

    #[inline(always)]
    fn can_pay(&self, charge: &Charge) -> bool {
        buckets::can_pay(self, charge)
    }

    #[inline(always)]
    fn pay(&self, charge: &Charge) -> bool {
        buckets::pay(self, charge)
    }
}
