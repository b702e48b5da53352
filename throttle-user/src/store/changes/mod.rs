//! The run-time changes that lie over the config, oldest first.

mod journal;

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::journal::Writer;
use crate::api::RecordedChange;
use crate::policy::Change;

/// More than anyone undoes by hand, and a bound for a script that sets one key for ever.
const DISPLACEMENTS_KEPT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    last_id: u64,
    list: Vec<RecordedChange>,
    displacements: Vec<Arc<Displacement>>,
}

/// What one change took off the list, for its undo to put back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Displacement {
    by: RecordedChange,
    /// False if taking them off was all that it had to do.
    was_listed: bool,
    displaced: Vec<RecordedChange>,
}

pub struct Undone {
    pub change: RecordedChange,
    /// The earlier changes that are in force again.
    pub restored: Vec<RecordedChange>,
}

impl Changes {
    pub fn list(&self) -> &[RecordedChange] {
        &self.list
    }

    /// The changes that only one of the two lists.
    pub fn unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Change> {
        let (removed, added) = differences(&self.list, &other.list);
        removed.into_iter().chain(added).map(|it| &it.change)
    }

    /// Lists `change` in place of an earlier one to the same key or prefix, and returns its id.
    pub fn add(&mut self, change: Change, made: Timestamp) -> u64 {
        let displaced = self.remove_where(|earlier| change.replaces(earlier));
        self.record(change, made, true, displaced)
    }

    /// Takes the blocks within `prefix` off the list. If `still_blocks` what is left, it also lists
    /// a hole, which it must not otherwise: that would defeat a block that the config gains later.
    /// Returns `None` if there was nothing to do.
    pub fn unblock(
        &mut self,
        prefix: IpNet,
        made: Timestamp,
        still_blocks: impl FnOnce(&Self) -> Result<bool>,
    ) -> Result<Option<u64>> {
        let change = Change::Unblock { prefix };
        let mut displaced = self.remove_where(
            |earlier| matches!(earlier, Change::Block { prefix: inner, .. } if prefix.contains(inner)),
        );
        let needs_hole = still_blocks(self)?;
        if needs_hole {
            displaced.extend(self.remove_where(|earlier| change.replaces(earlier)));
        }
        let has_effect = needs_hole || !displaced.is_empty();
        Ok(has_effect.then(|| self.record(change, made, needs_hole, displaced)))
    }

    /// The id of the latest change that can be undone.
    pub fn latest(&self) -> Option<u64> {
        let unlisted = self.displacements.iter().filter(|it| !it.was_listed);
        let candidates = unlisted.map(|it| &it.by).chain(self.list.last());
        candidates.map(|recorded| recorded.id).max()
    }

    /// Puts back what the change displaced, but for what has expired or been changed again since.
    pub fn undo(&mut self, id: u64, now: SystemTime) -> Result<Undone> {
        let listed = self.list.iter().position(|recorded| recorded.id == id);
        let kept = self.displacements.iter().position(|it| it.by.id == id);
        let change = match (listed, kept.map(|position| &self.displacements[position])) {
            (Some(position), _) => self.list.remove(position),
            (None, Some(displacement)) if !displacement.was_listed => displacement.by.clone(),
            _ => bail!("there is no change {id}; `throttle changes` lists them"),
        };
        let displacement = kept.map(|position| self.displacements.remove(position));
        let mut restored = displacement
            .map(|it| it.displaced.clone())
            .unwrap_or_default();
        let later = &self.list[self.list.partition_point(|recorded| recorded.id < id)..];
        restored.retain(|RecordedChange { change, .. }| {
            !change.has_expired(now) && !later.iter().any(|it| it.change.replaces(change))
        });
        self.list.extend_from_slice(&restored);
        self.list.sort_by_key(|recorded| recorded.id);
        Ok(Undone { change, restored })
    }

    pub fn remove_all(&mut self) -> Vec<RecordedChange> {
        self.displacements.clear();
        std::mem::take(&mut self.list)
    }

    pub fn remove_expired(&mut self, now: SystemTime) -> Vec<RecordedChange> {
        self.remove_where(|change| change.has_expired(now))
    }

    fn record(
        &mut self,
        change: Change,
        made: Timestamp,
        was_listed: bool,
        displaced: Vec<RecordedChange>,
    ) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let by = RecordedChange { id, made, change };
        if was_listed {
            self.list.push(by.clone());
        }
        if !displaced.is_empty() {
            if self.displacements.len() >= DISPLACEMENTS_KEPT {
                self.displacements.remove(0);
            }
            self.displacements.push(Arc::new(Displacement {
                by,
                was_listed,
                displaced,
            }));
        }
        id
    }

    fn remove_where(&mut self, chosen: impl Fn(&Change) -> bool) -> Vec<RecordedChange> {
        self.list
            .extract_if(.., |recorded| chosen(&recorded.change))
            .collect()
    }
}

/// What is kept in order of its id, and never changes under that id.
trait Numbered {
    fn id(&self) -> u64;
}

impl Numbered for RecordedChange {
    fn id(&self) -> u64 {
        self.id
    }
}

impl Numbered for Arc<Displacement> {
    fn id(&self) -> u64 {
        self.by.id
    }
}

/// What only `old` has, and what only `new` has.
fn differences<'a, T: Numbered>(mut old: &'a [T], mut new: &'a [T]) -> (Vec<&'a T>, Vec<&'a T>) {
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    while let (Some(before), Some(after)) = (old.first(), new.first()) {
        match before.id().cmp(&after.id()) {
            Ordering::Less => removed.extend(old.split_off_first()),
            Ordering::Greater => added.extend(new.split_off_first()),
            Ordering::Equal => (old, new) = (&old[1..], &new[1..]),
        }
    }
    removed.extend(old);
    added.extend(new);
    (removed, added)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MADE: Timestamp = Timestamp::UNIX_EPOCH;

    fn block(changes: &mut Changes, prefix: &str) -> u64 {
        let change = Change::Block {
            prefix: prefix.parse().unwrap(),
            expires: None,
        };
        changes.add(change, MADE)
    }

    fn unblock(changes: &mut Changes, prefix: &str) -> u64 {
        let id = changes.unblock(prefix.parse().unwrap(), MADE, |_| Ok(false));
        id.unwrap().unwrap()
    }

    fn undo(changes: &mut Changes, id: u64) -> Result<Undone> {
        changes.undo(id, SystemTime::UNIX_EPOCH)
    }

    fn ids(changes: &Changes) -> Vec<u64> {
        changes.list().iter().map(|recorded| recorded.id).collect()
    }

    #[test]
    fn repeating_a_change_does_not_grow_the_store_without_end() {
        let mut changes = Changes::default();
        let last = (0..1000).map(|_| block(&mut changes, "192.0.2.0/24")).max();
        assert_eq!(ids(&changes), Vec::from_iter(last));
        assert_eq!(changes.displacements.len(), DISPLACEMENTS_KEPT);
    }

    #[test]
    fn an_undone_id_is_not_used_again_after_a_restart() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let mut changes = Changes::default();
        let first = block(&mut changes, "192.0.2.0/24");
        undo(&mut changes, first)?;
        Writer::new(dir.path()).save(&Arc::new(changes))?;
        assert_ne!(block(&mut Changes::load(dir.path())?.0, "::1/128"), first);
        Ok(())
    }

    #[test]
    fn unblocking_a_prefix_leaves_wider_blocks_on_record() {
        let mut changes = Changes::default();
        let wider = block(&mut changes, "192.0.0.0/16");
        block(&mut changes, "192.0.2.7/32");
        unblock(&mut changes, "192.0.2.0/24");
        assert_eq!(ids(&changes), [wider]);
    }

    #[test]
    fn undoing_the_latest_walks_back_through_any_run_of_changes() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut changes = Changes::default();
        let mut before = Vec::new();
        while before.len() < DISPLACEMENTS_KEPT {
            let list = changes.list().to_vec();
            let text = format!("192.0.2.{}/{}", random.u8(..4), random.u8(30..=32));
            let (prefix, expires) = (text.parse::<IpNet>()?.trunc(), None);
            let id = match random.u8(..3) {
                0 => Some(changes.add(Change::Block { prefix, expires }, MADE)),
                1 => Some(changes.add(Change::Allow { prefix, expires }, MADE)),
                _ => changes.unblock(prefix, MADE, |_| Ok(random.bool()))?,
            };
            before.extend(id.map(|id| (id, list)));
        }
        for (id, list) in before.into_iter().rev() {
            assert_eq!(changes.latest(), Some(id));
            undo(&mut changes, id)?;
            assert_eq!(changes.list(), list);
        }
        assert_eq!(changes.latest(), None);
        Ok(())
    }

    #[test]
    fn an_undo_out_of_order_never_overrides_a_later_change() -> Result<()> {
        let mut changes = Changes::default();
        let first = block(&mut changes, "192.0.2.0/24");
        let lifted = unblock(&mut changes, "192.0.2.0/24");
        let again = block(&mut changes, "192.0.2.0/24");
        assert!(undo(&mut changes, first).is_err());
        undo(&mut changes, lifted)?;
        assert_eq!(ids(&changes), [again]);
        Ok(())
    }
}
