//! The trie of blocks, allows and overrides, written by difference.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use throttle_common::gate::GENERATIONS;
use throttle_common::gate::listing::{PrefixEntry, PrefixKey};

use crate::kernel::{Kernel, Table, monotonic_ns};
use crate::policy::tables::gate::Tables;

/// A smaller change of the wall clock is not worth writing every timed entry again.
const CLOCK_JUMP: Duration = Duration::from_millis(20);

pub(super) struct Prefixes {
    trie: Table<PrefixKey, PrefixEntry>,
    written: [BTreeMap<PrefixKey, PrefixEntry>; GENERATIONS as usize],
    /// When the gate's clock read zero.
    boot: SystemTime,
}

impl Prefixes {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        let trie: Table<PrefixKey, _> = kernel.table("GATE_PREFIXES")?;
        let mut written = <[BTreeMap<_, _>; GENERATIONS as usize]>::default();
        for (key, entry) in trie.entries()? {
            written[key.generation() as usize].insert(key, entry);
        }
        Ok(Self {
            written,
            trie,
            boot: boot_time(),
        })
    }

    pub fn stage(&mut self, tables: &Tables, generation: u32) -> Result<()> {
        let boot = boot_time();
        let drift = boot.duration_since(self.boot);
        if drift.unwrap_or_else(|backwards| backwards.duration()) > CLOCK_JUMP {
            self.boot = boot;
        }
        let to_clock = |time: SystemTime| {
            let since_boot = time.duration_since(self.boot).unwrap_or_default();
            since_boot.as_nanos().try_into().unwrap_or(u64::MAX)
        };
        let mut wanted: Vec<_> = tables.prefixes(generation, to_clock).collect();
        wanted.sort_by_key(|(key, _)| *key);
        let written = &mut self.written[generation as usize];
        let (mut stale, mut fresh) = (Vec::new(), Vec::new());
        let mut old = written.iter().peekable();
        for (key, entry) in wanted {
            while let Some((gone, _)) = old.next_if(|it| *it.0 < key) {
                stale.push(*gone);
            }
            if old.next_if(|it| *it.0 == key) != Some((&key, &entry)) {
                fresh.push((key, entry));
            }
        }
        stale.extend(old.map(|it| *it.0));
        for key in stale {
            self.trie.remove(&key)?;
            written.remove(&key);
        }
        for (key, entry) in fresh {
            self.trie.insert(&key, &entry)?;
            written.insert(key, entry);
        }
        Ok(())
    }
}

fn boot_time() -> SystemTime {
    SystemTime::now() - Duration::from_nanos(monotonic_ns())
}
