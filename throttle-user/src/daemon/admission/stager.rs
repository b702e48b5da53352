//! Compiles a policy into the spare half of admission's tables, on any thread.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use throttle_common::hash::Key;

use crate::kernel::Kernel;
use crate::kernel::admission::Rulebook;
use crate::policy::Policy;
use crate::policy::tables::admission::{Ids, Tables, compile};
use crate::store::ids;

/// Staging holds a lock for as long as it takes, so a tick must never use this.
#[derive(Clone)]
pub struct Stager(Arc<Mutex<State>>);

struct State {
    rulebook: Rulebook,
    secret: Key,
    run_dir: PathBuf,
    instance: u64,
    /// Those in force.
    ids: Arc<Ids>,
    tables: Option<Arc<Tables>>,
    staged: Option<Staged>,
}

#[derive(Clone)]
pub(super) struct Staged {
    pub policy: Arc<Policy>,
    pub ids: Arc<Ids>,
    /// None if those in force are the same.
    pub tables: Option<Arc<Tables>>,
}

impl Stager {
    pub(super) fn new(kernel: &Kernel, rulebook: Rulebook, run_dir: &Path) -> Self {
        let instance = kernel.instance();
        Self(Arc::new(Mutex::new(State {
            rulebook,
            secret: kernel.secret(),
            run_dir: run_dir.to_owned(),
            instance,
            ids: Arc::new(ids::load(run_dir, instance)),
            tables: None,
            staged: None,
        })))
    }

    /// Does all that can fail in applying `policy`, and leaves the running one in force.
    pub fn stage(&self, policy: &Arc<Policy>) -> Result<()> {
        let mut state = self.lock();
        let was_abandoned = state.staged.take().is_some();
        let ids = state.ids.assigned(policy);
        let tables = compile(policy, &ids, state.secret);
        let tables = if state.tables.as_deref() == Some(&tables) {
            None
        } else {
            state.rulebook.stage(&tables)?;
            Some(Arc::new(tables))
        };
        if was_abandoned || ids != *state.ids {
            ids::save(&state.run_dir, state.instance, &ids)?;
        }
        state.staged = Some(Staged {
            policy: Arc::clone(policy),
            ids: Arc::new(ids),
            tables,
        });
        Ok(())
    }

    /// Those in force.
    pub(super) fn ids(&self) -> Arc<Ids> {
        Arc::clone(&self.lock().ids)
    }

    pub(super) fn staged(&self) -> Option<Staged> {
        self.lock().staged.clone()
    }

    /// Has the programs use the staged tables.
    pub(super) fn flip(&self) {
        let mut state = self.lock();
        let Some(Staged { ids, tables, .. }) = state.staged.take() else {
            return;
        };
        state.ids = ids;
        if tables.is_some() {
            state.rulebook.flip();
            state.tables = tables;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("staging does not panic")
    }
}
