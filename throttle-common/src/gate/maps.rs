//! What the gate needs from its surroundings.

use bytemuck::Zeroable;

use super::buckets::{self, Bucket, Line, Payment};
use super::budgets::{self, Bill};
use super::connections::{self, Standing};
use super::listing::{self, Match, Memo, PrefixEntry, PrefixKey};
use super::pace::{Pace, Roll};
use super::talkers::{self, Talker};
use super::{Arrival, Counters, Rates, Rules, State, SynKey, SynLimit, Verdict, known};
use crate::address::Address;
use crate::atomic::{HalfWord, Word};

/// What each CPU has for itself.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Cpu {
    pub counters: Counters,
    pub(super) pace: Pace,
}

/// The gate's memory and clock. A lookup that finds nothing never causes a drop.
pub trait Maps: Sized {
    fn now_ns(&self) -> u64;
    /// The count of timer ticks, which is never zero and far cheaper to read.
    fn tick(&self) -> u64;

    fn state(&self) -> Option<&State>;
    fn rules(&self, generation: u32) -> Option<&Rules>;
    fn rates(&self, index: u32) -> Option<&Rates>;
    fn ports(&self, index: u32) -> Option<u64>;
    /// The entry of the longest prefix that holds `key`.
    fn prefix(&self, key: &PrefixKey) -> Option<&PrefixEntry>;
    fn filter_word(&self, index: u32) -> Option<u64>;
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
    fn cpu(&self) -> Option<&Cpu>;
    /// This CPU's own.
    fn memo(&self, index: u32) -> Option<&Memo>;

    // The programs override each step below with a call of a global function that does the same,
    // so that the verifier walks it once, and not once for each way to reach it.

    #[inline(always)]
    fn matches(&self, address: Address, generation: u32, now_ns: u64) -> [Match; 2] {
        listing::matches(self, address, generation, now_ns)
    }

    #[inline(always)]
    fn standing(&self, hash: u64, arrival: &Arrival, now_ns: u64) -> Standing {
        connections::verify(self, hash, arrival, now_ns)
    }

    #[inline(always)]
    fn ask_all(&self, arrival: &Arrival, bill: &mut Bill) -> Verdict {
        budgets::ask_all(self, arrival, bill).unwrap_or(Verdict::Pass)
    }

    #[inline(always)]
    fn pay_all(&self, arrival: &Arrival, bill: &mut Bill) -> Verdict {
        budgets::pay_all(self, arrival, bill).unwrap_or(Verdict::Pass)
    }

    #[inline(always)]
    fn charge_control(&self, arrival: &Arrival, bill: &mut Bill) -> Verdict {
        budgets::charge_control(self, arrival, bill).unwrap_or(Verdict::Pass)
    }

    #[inline(always)]
    fn pay(&self, bucket: Bucket, payment: &Payment) -> bool {
        buckets::pay(self, bucket, payment)
    }

    #[inline(always)]
    fn count_talker(&self, arrival: &Arrival, verdict: Verdict, roll: Roll, now_ns: u64) {
        talkers::count(self, arrival, verdict, roll, now_ns);
    }
}
