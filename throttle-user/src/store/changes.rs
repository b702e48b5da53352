//! The run-time changes that lie over the config, oldest first.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::versioned;
use crate::api::RecordedChange;
use crate::policy::Change;

const FILE_NAME: &str = "changes.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    last_id: u64,
    list: Vec<RecordedChange>,
}

impl Changes {
    pub fn load(state_dir: &Path) -> Result<Self> {
        Ok(versioned::read(&state_dir.join(FILE_NAME), FORMAT_VERSION)?.unwrap_or_default())
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        versioned::write(&state_dir.join(FILE_NAME), FORMAT_VERSION, self)
    }

    pub fn list(&self) -> &[RecordedChange] {
        &self.list
    }

    /// Records `change` in place of an earlier one to the same key or prefix, and returns its id.
    pub fn add(&mut self, change: Change, made: Timestamp) -> u64 {
        self.list
            .retain(|earlier| !change.replaces(&earlier.change));
        self.last_id += 1;
        let id = self.last_id;
        self.list.push(RecordedChange { id, made, change });
        id
    }

    pub fn remove(&mut self, id: u64) -> Result<RecordedChange> {
        let found = self.list.iter().position(|recorded| recorded.id == id);
        let position = found
            .with_context(|| format!("there is no change {id}; `throttle changes` lists them"))?;
        Ok(self.list.remove(position))
    }

    pub fn remove_all(&mut self) -> Vec<RecordedChange> {
        std::mem::take(&mut self.list)
    }

    pub fn remove_expired(&mut self, now: SystemTime) -> Vec<RecordedChange> {
        self.remove_where(|change| change.has_expired(now))
    }

    pub fn remove_blocks_within(&mut self, outer: IpNet) -> Vec<RecordedChange> {
        self.remove_where(
            |change| matches!(change, Change::Block { prefix, .. } if outer.contains(prefix)),
        )
    }

    fn remove_where(&mut self, chosen: impl Fn(&Change) -> bool) -> Vec<RecordedChange> {
        self.list
            .extract_if(.., |recorded| chosen(&recorded.change))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(changes: &mut Changes, prefix: &str) -> u64 {
        let change = Change::Block {
            prefix: prefix.parse().unwrap(),
            expires: None,
        };
        changes.add(change, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn repeating_a_change_does_not_grow_the_list() {
        let mut changes = Changes::default();
        block(&mut changes, "192.0.2.0/24");
        let id = block(&mut changes, "192.0.2.0/24");
        assert_eq!(changes.list().len(), 1);
        assert_eq!(changes.list()[0].id, id);
    }

    #[test]
    fn an_undone_id_is_not_used_again_after_a_restart() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let mut changes = Changes::default();
        let first = block(&mut changes, "192.0.2.0/24");
        changes.remove(first)?;
        changes.save(dir.path())?;
        assert_ne!(block(&mut Changes::load(dir.path())?, "::1/128"), first);
        Ok(())
    }

    #[test]
    fn unblocking_a_prefix_leaves_wider_blocks_on_record() {
        let mut changes = Changes::default();
        let wider = block(&mut changes, "192.0.0.0/16");
        block(&mut changes, "192.0.2.7/32");
        let removed = changes.remove_blocks_within("192.0.2.0/24".parse().unwrap());
        assert_eq!((removed.len(), changes.list()[0].id), (1, wider));
    }
}
