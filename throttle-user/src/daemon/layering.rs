//! The policy that a daemon's layers add up to.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use crate::api::RecordedChange;
use crate::policy::{Change, Layers, Listing, Lists, Policy, Verdict};
use crate::store::changes::Changes;

/// With more prefixes to look for, merging only what overlaps them saves nothing.
const MOST_TOUCHED: usize = 16;

pub struct Merged {
    pub policy: Policy,
    pub warnings: Vec<String>,
}

/// Layers and changes, with the policy that they add up to.
pub struct Stack {
    pub layers: Layers,
    pub changes: Arc<Changes>,
    pub policy: Arc<Policy>,
    pub warnings: Vec<String>,
    /// Whether it is known that no change was passed over.
    pub is_whole: bool,
}

/// Lays `changes` over `layers`. See [`Stack::new`].
pub fn merge(layers: &Layers, changes: &Changes, new_id: Option<u64>) -> Result<Merged> {
    let Stack {
        policy, warnings, ..
    } = Stack::new(layers.clone(), changes.clone().into(), new_id)?;
    Ok(Merged {
        policy: Arc::unwrap_or_clone(policy),
        warnings,
    })
}

impl Stack {
    /// A change that no longer fits, because its service has left the file say, is passed over
    /// with a warning: it must not keep a host from starting. The change `new_id` has to fit.
    pub fn new(layers: Layers, changes: Arc<Changes>, new_id: Option<u64>) -> Result<Self> {
        let list = changes.list();
        let all = list.iter().map(|recorded| &recorded.change);
        let (policy, misfits) = layers.policy_without_misfits(all, SystemTime::now())?;
        let mut passed_over = Vec::new();
        for (position, error) in misfits {
            let RecordedChange { id, change, .. } = &list[position];
            if new_id == Some(*id) {
                return Err(error.into());
            }
            passed_over.push(format!(
                "change {id} ({change}) is passed over: {error}; `throttle undo {id}` removes it"
            ));
        }
        ensure!(
            !policy.lacks_interfaces() || layers.discovers(),
            "no interface is named: pass --interface, or set `interfaces` in the config"
        );
        Ok(Self::of(layers, changes, policy, passed_over))
    }

    /// The same layers under other changes. A script may keep thousands of blocks here, so one
    /// more or less does not merge them all again.
    pub fn with_changes(&self, changes: Arc<Changes>, new_id: Option<u64>) -> Result<Self> {
        let (layers, now) = (self.layers.clone(), SystemTime::now());
        let expired = (self.policy.lists.entries.iter())
            .filter(|(_, listing)| listing.expires.is_some_and(|it| it <= now))
            .map(|(prefix, _)| Some(*prefix));
        let edited = self.changes.unlike(&changes).map(Change::prefix);
        let touched: Option<Vec<_>> = edited.chain(expired).collect();
        let all = changes.list().iter().map(|recorded| &recorded.change);
        let revised = touched
            .filter(|it| self.is_whole && it.len() <= MOST_TOUCHED)
            .map(|it| layers.policy_from(&self.policy, &it, all, now));
        match revised {
            Some(Ok(policy)) => Ok(Self::of(layers, changes, policy, Vec::new())),
            // The whole merge finds the change that is to blame.
            Some(Err(_)) | None => Self::new(layers, changes, new_id),
        }
    }

    fn of(layers: Layers, changes: Arc<Changes>, policy: Policy, passed_over: Vec<String>) -> Self {
        let is_whole = passed_over.is_empty();
        let mut warnings = policy.warnings();
        warnings.extend(passed_over);
        warnings.extend(overridden_dry_run(&layers, &changes, &policy));
        Self {
            layers,
            changes,
            policy: policy.into(),
            warnings,
            is_whole,
        }
    }
}

/// Someone who starts a dry run must not be surprised by enforcement from an old `set`.
fn overridden_dry_run(layers: &Layers, changes: &Changes, policy: &Policy) -> Option<String> {
    let RecordedChange { id, .. } = changes
        .list()
        .iter()
        .find(|recorded| matches!(&recorded.change, Change::Set { key, .. } if key == "dry_run"))?;
    let overridden = !policy.dry_run && layers.policy([], SystemTime::now()).ok()?.dry_run;
    overridden.then(|| {
        format!(
            "enforcing: change {id} overrides the dry run of the config or the flags; \
             `throttle undo {id}` returns to it"
        )
    })
}

/// Whether `policy` blocks any address of `prefix`.
pub fn blocks_any_of(policy: &Policy, prefix: IpNet) -> bool {
    let lists = &policy.lists;
    lists.block_of(prefix).is_some() || lists.blocks_within(prefix).next().is_some()
}

/// Why a block or an allow that was just made does less than it says, if it does.
pub fn overruled((prefix, asked): (IpNet, Listing), lists: &Lists) -> Option<String> {
    let (decider, found) = lists.lookup(prefix)?;
    if asked.verdict == Verdict::Block && found.verdict == Verdict::Allow {
        return Some(format!(
            "the block of {prefix} has no effect: {decider} is allowed, and `allow_wins` is set"
        ));
    }
    (decider == prefix && asked.expires.is_some() && found != asked && found.outlasts(&asked)).then(|| {
        format!(
            "a longer {} of {prefix} stands; to shorten it, first undo it or remove it from the config",
            found.verdict
        )
    })
}
