//! The gate's maps.

mod files;
mod prefixes;
mod stager;
mod talkers;

use std::collections::HashMap;

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use throttle_common::address::Address;
use throttle_common::atomic::Word;
use throttle_common::gate::known::{self, Evidence};
use throttle_common::gate::{Counters, Cpu, GENERATIONS, Rules, State, SynKey, SynLimit, Verdict};
use throttle_common::hash::Key;

pub use self::stager::Stager;
pub use self::talkers::Talkers;
use super::{Kernel, SharedArray, Table, monotonic_ns};

const CPU_WORDS: usize = size_of::<Cpu>() / size_of::<u64>();
const COUNTER_WORDS: usize = size_of::<Counters>() / size_of::<u64>();

/// Sums over all CPUs.
pub struct GateCounters {
    /// Packets and bytes.
    pub verdicts: Vec<(Verdict, [u64; 2])>,
    pub overflows: u64,
    /// When any CPU last counted a talker by a sample, or zero.
    pub sampled_at_ns: u64,
}

pub struct GateMaps {
    key: Key,
    state: SharedArray<State>,
    rules: SharedArray<Rules>,
    stager: Stager,
    syn_table: Table<SynKey, SynLimit>,
    syn_limits: HashMap<SynKey, SynLimit>,
    known: Table<u32, [u64; 4]>,
    cpus: PerCpuArray<MapData, [u64; CPU_WORDS]>,
    talkers: Talkers,
}

impl GateMaps {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        let state = kernel.shared_array::<State>("GATE_STATE")?;
        let rules = kernel.shared_array::<Rules>("GATE_RULES")?;
        let syn_table = kernel.table("GATE_SYN_LIMITS")?;
        Ok(Self {
            key: kernel.secret(),
            stager: Stager::open(kernel)?,
            state,
            rules,
            syn_limits: syn_table.entries()?.into_iter().collect(),
            syn_table,
            known: kernel.table("GATE_KNOWN")?,
            cpus: kernel.map("GATE_CPUS")?.try_into()?,
            talkers: Talkers::open(kernel)?,
        })
    }

    pub fn key(&self) -> Key {
        self.key
    }

    /// Those in force.
    pub fn rules(&self) -> &Rules {
        &self.rules[self.state[0].generation() as usize]
    }

    pub fn talkers(&self) -> &Talkers {
        &self.talkers
    }

    pub fn stager(&self) -> &Stager {
        &self.stager
    }

    /// Puts the staged generation in force.
    pub fn flip(&mut self) {
        let masks = self.rules().source_masks;
        (self.state[0].generation).store(self.spare_generation().into());
        if self.rules().source_masks != masks {
            self.talkers.forget(|_| true);
        }
    }

    pub fn syn_limits(&self) -> impl Iterator<Item = (&SynKey, &SynLimit)> {
        let now_ns = self.now_ns();
        (self.syn_limits.iter()).filter(move |(_, limit)| now_ns < limit.expires_ns)
    }

    pub fn replace_syn_limits(&mut self, limits: HashMap<SynKey, SynLimit>) -> Result<()> {
        for key in (self.syn_limits.keys()).filter(|key| !limits.contains_key(key)) {
            self.syn_table.remove(key)?;
        }
        self.syn_limits = limits;
        let until_ns = self.syn_limits.values().map(|limit| limit.expires_ns).max();
        (self.state[0].syn_limits_until_ns).store(until_ns.unwrap_or(0));
        for (key, limit) in &self.syn_limits {
            self.syn_table.insert(key, limit)?;
        }
        Ok(())
    }

    pub fn counts(&self) -> Result<GateCounters> {
        let (mut sums, mut sampled_at_ns) = ([0u64; COUNTER_WORDS - 1], 0);
        for of_cpu in self.cpus.get(&0, 0)?.iter() {
            for (sum, count) in sums.iter_mut().zip(of_cpu) {
                *sum += count;
            }
            sampled_at_ns = of_cpu[COUNTER_WORDS - 1].max(sampled_at_ns);
        }
        let [tallies @ .., overflows] = sums;
        let tallies = tallies.as_chunks().0.iter().copied();
        Ok(GateCounters {
            verdicts: Verdict::ALL.iter().copied().zip(tallies).collect(),
            overflows,
            sampled_at_ns,
        })
    }

    pub fn is_known(&self, source: Address) -> Result<bool> {
        let hash = self.rules().hash(source);
        let words = self.known.get(&known::line_of(hash))?.unwrap_or_default();
        Ok(known::Line(words.map(Word::new)).recall(hash, Evidence::None, self.now_ns()))
    }

    /// The time as the gate has it.
    pub fn now_ns(&self) -> u64 {
        match self.state[0].stopped_clock_ns.load() {
            0 => monotonic_ns(),
            stopped_ns => stopped_ns,
        }
    }

    /// Makes the gate take `now_ns` for the time, until the next call; zero starts its clock again.
    pub fn stop_clock(&self, now_ns: u64) {
        self.state[0].stopped_clock_ns.store(now_ns);
    }

    fn spare_generation(&self) -> u32 {
        (self.state[0].generation() + 1) % GENERATIONS
    }
}
