//! The gate's maps, in this process.

use std::collections::{BTreeSet, HashMap};
use std::iter::repeat_with;

use bytemuck::Zeroable;
use throttle_common::atomic::{HalfWord, Word};
use throttle_common::gate::listing::{Memo, PrefixEntry, PrefixKey};
use throttle_common::gate::talkers::Talker;
use throttle_common::gate::{
    Cpu, Maps, Rates, Rules, State, SynKey, SynLimit, buckets, connections, known,
};
use throttle_common::hash::Key;

use crate::policy::Policy;
use crate::policy::tables::gate::{Ranges, Tables};

/// It has generation zero alone.
pub(super) struct Memory {
    pub rules: Rules,
    pub cpu: Cpu,
    /// Its clock is stopped at the time of each packet, so nothing is sampled.
    pub state: State,
    memo: Memo,
    rates: Vec<Rates>,
    ports: Vec<u64>,
    filter: Vec<u64>,
    prefixes: HashMap<PrefixKey, PrefixEntry>,
    prefix_lengths: BTreeSet<u32>,
    file_words: Vec<u64>,
    near: Vec<buckets::Line>,
    far: Vec<buckets::Line>,
    connections: Vec<connections::Line>,
    connection_summaries: Vec<HalfWord>,
    known: Vec<known::Line>,
}

impl Memory {
    pub fn new(policy: &Policy, key: Key) -> Self {
        let mut tables = Tables::compile(policy, key);
        let ranges = Ranges::flatten(&policy.lists);
        tables.rules.files = ranges.index;
        // Only commands set an expiry, and a replay has none.
        let prefixes: HashMap<_, _> = tables.prefixes(0, |_| u64::MAX).collect();
        Self {
            rules: tables.rules,
            cpu: Cpu::default(),
            memo: Memo::default(),
            state: State::default(),
            rates: tables.rates,
            ports: tables.ports,
            filter: tables.filter,
            prefix_lengths: prefixes.keys().filter_map(PrefixKey::bits).collect(),
            prefixes,
            file_words: ranges.words,
            near: zeroed(buckets::NEAR_LINES),
            far: zeroed(buckets::FAR_LINES),
            connections: zeroed(connections::LINES),
            connection_summaries: zeroed(connections::LINES),
            known: zeroed(known::LINES),
        }
    }
}

fn zeroed<T: Zeroable>(length: u32) -> Vec<T> {
    repeat_with(T::zeroed).take(length as usize).collect()
}

impl Maps for Memory {
    fn now_ns(&self) -> u64 {
        self.state.stopped_clock_ns.load()
    }

    fn tick(&self) -> u64 {
        self.now_ns()
    }

    fn state(&self) -> Option<&State> {
        Some(&self.state)
    }

    fn rules(&self, _generation: u32) -> Option<&Rules> {
        Some(&self.rules)
    }

    fn rates(&self, index: u32) -> Option<&Rates> {
        self.rates.get(index as usize)
    }

    fn ports(&self, index: u32) -> Option<u64> {
        self.ports.get(index as usize).copied()
    }

    fn prefix(&self, key: &PrefixKey) -> Option<&PrefixEntry> {
        let mut longest_first = self.prefix_lengths.range(..=key.bits()?).rev();
        longest_first.find_map(|&bits| self.prefixes.get(&key.widened(bits)))
    }

    fn filter_word(&self, index: u32) -> Option<u64> {
        self.filter.get(index as usize).copied()
    }

    fn file_word(&self, _slot: u32, index: u32) -> Option<u64> {
        self.file_words.get(index as usize).copied()
    }

    fn syn_limit(&self, _key: &SynKey) -> Option<&SynLimit> {
        None
    }

    fn near_buckets(&self, index: u32) -> Option<&buckets::Line> {
        self.near.get(index as usize)
    }

    fn far_buckets(&self, index: u32) -> Option<&buckets::Line> {
        self.far.get(index as usize)
    }

    fn connections(&self, index: u32) -> Option<&connections::Line> {
        self.connections.get(index as usize)
    }

    fn connection_summary(&self, index: u32) -> Option<&HalfWord> {
        self.connection_summaries.get(index as usize)
    }

    fn known_sources(&self, index: u32) -> Option<&known::Line> {
        self.known.get(index as usize)
    }

    // A replay counts every source, and not only the top talkers.
    fn talker_tags(&self, _index: u32) -> Option<&Word> {
        None
    }

    fn talker(&self, _index: u32) -> Option<&Talker> {
        None
    }

    fn cpu(&self) -> Option<&Cpu> {
        Some(&self.cpu)
    }

    fn memo(&self, _index: u32) -> Option<&Memo> {
        Some(&self.memo)
    }
}
