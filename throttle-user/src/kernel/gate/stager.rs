//! Writes a policy into the generation of the gate's maps that is not in force, on any thread.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use throttle_common::gate::{GENERATIONS, PORT_WORDS, RATE_SETS, Rates, Rules, State, filter};
use throttle_common::hash::Key;

use super::files::Files;
use super::prefixes::Prefixes;
use crate::kernel::{Kernel, SharedArray};
use crate::policy::Policy;
use crate::policy::tables::gate::Tables;

/// Staging holds a lock for as long as it takes, so a tick must never use this.
#[derive(Clone)]
pub struct Stager(Arc<Mutex<Maps>>);

struct Maps {
    key: Key,
    state: SharedArray<State>,
    rules: SharedArray<Rules>,
    rates: SharedArray<Rates>,
    ports: SharedArray<u64>,
    filter: SharedArray<u64>,
    prefixes: Prefixes,
    files: Files,
}

impl Stager {
    pub(super) fn open(kernel: &Kernel) -> Result<Self> {
        let state = kernel.shared_array::<State>("GATE_STATE")?;
        let rules = kernel.shared_array::<Rules>("GATE_RULES")?;
        Ok(Self(Arc::new(Mutex::new(Maps {
            key: kernel.secret(),
            files: Files::open(kernel, &rules[state[0].generation() as usize])?,
            state,
            rules,
            rates: kernel.shared_array("GATE_RATES")?,
            ports: kernel.shared_array("GATE_PORTS")?,
            filter: kernel.shared_array("GATE_FILTER")?,
            prefixes: Prefixes::open(kernel)?,
        }))))
    }

    /// Prepares `policy`, and changes nothing for packets.
    pub fn stage(&self, policy: &Policy) -> Result<()> {
        let mut maps = self.lock();
        let tables = Tables::compile(policy, maps.key);
        let spare = (maps.state[0].generation() + 1) % GENERATIONS;
        let (mut rules, slot) = (tables.rules, maps.files_in_force());
        rules.files =
            (maps.files.stage(&policy.lists, slot)).context("cannot load the list files")?;
        (maps.prefixes.stage(&tables, spare)).context("cannot write the blocks and allows")?;
        for (index, rates) in ((spare * RATE_SETS) as usize..).zip(&tables.rates) {
            maps.rates.set(index, *rates);
        }
        for (index, classes) in ((spare * PORT_WORDS) as usize..).zip(&tables.ports) {
            maps.ports.set(index, *classes);
        }
        for (index, word) in ((spare * filter::WORDS) as usize..).zip(&tables.filter) {
            maps.filter.set(index, *word);
        }
        maps.rules.set(spare as usize, rules);
        Ok(())
    }

    /// Frees the memory of list files that are no longer in force, or were only staged. Do not
    /// call it between staging and the flip.
    pub fn release_spare_files(&self) -> Result<()> {
        let mut maps = self.lock();
        let slot = maps.files_in_force();
        maps.files.release_all_but(slot)
    }

    fn lock(&self) -> MutexGuard<'_, Maps> {
        self.0.lock().expect("staging does not panic")
    }
}

impl Maps {
    fn files_in_force(&self) -> u64 {
        self.rules[self.state[0].generation() as usize].files.slot
    }
}
