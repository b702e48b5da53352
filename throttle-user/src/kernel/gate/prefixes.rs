//! The trie of blocks, allows and overrides, written by difference.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use throttle_common::gate::listing::{PrefixEntry, PrefixKey};

use crate::kernel::{Kernel, Table, monotonic_ns};
use crate::policy::tables::gate::Tables;

/// A smaller change of the wall clock is not worth writing every timed entry again.
const CLOCK_JUMP: Duration = Duration::from_millis(20);

pub(super) struct Prefixes {
    trie: Table<PrefixKey, PrefixEntry>,
    written: HashMap<PrefixKey, PrefixEntry>,
    /// When the gate's clock read zero.
    boot: SystemTime,
}

impl Prefixes {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        let trie = kernel.table("GATE_PREFIXES")?;
        Ok(Self {
            written: trie.entries()?.into_iter().collect(),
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
        let wanted: HashMap<_, _> = tables.prefixes(generation, to_clock).collect();
        let is_stale =
            |key: &&PrefixKey| key.generation() == generation && !wanted.contains_key(key);
        let stale: Vec<_> = self.written.keys().filter(is_stale).copied().collect();
        for key in stale {
            self.trie.remove(&key)?;
            self.written.remove(&key);
        }
        for (key, entry) in wanted {
            if self.written.get(&key) != Some(&entry) {
                self.trie.insert(&key, &entry)?;
                self.written.insert(key, entry);
            }
        }
        Ok(())
    }
}

fn boot_time() -> SystemTime {
    SystemTime::now() - Duration::from_nanos(monotonic_ns())
}
