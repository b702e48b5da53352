//! The policy that a daemon's layers add up to.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use crate::api::RecordedChange;
use crate::policy::{Change, Layers, Policy, Verdict};
use crate::store::changes::Changes;

pub struct Merged {
    pub policy: Policy,
    pub warnings: Vec<String>,
}

/// Lays `changes` over `layers`.
///
/// A change that no longer fits, because its service has left the file say, is passed over with a
/// warning: it must not keep a host from starting. The change `new_id` has to fit.
pub fn merge(layers: &Layers, changes: &Changes, new_id: Option<u64>) -> Result<Merged> {
    let list = changes.list();
    let all = list.iter().map(|recorded| &recorded.change);
    let (policy, misfits) = layers.policy_without_misfits(all, SystemTime::now())?;
    let mut warnings = policy.warnings();
    for (position, error) in misfits {
        let RecordedChange { id, change, .. } = &list[position];
        if new_id == Some(*id) {
            return Err(error.into());
        }
        warnings.push(format!(
            "change {id} ({change}) is passed over: {error}; `throttle undo {id}` removes it"
        ));
    }
    ensure!(
        !policy.interfaces.is_empty() || layers.discovers(),
        "no interface is named: pass --interface, or set `interfaces` in the config"
    );
    warnings.extend(overridden_dry_run(layers, changes, &policy));
    Ok(Merged { policy, warnings })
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
    let inside = (lists.entries.keys())
        .chain(&lists.files.block)
        .filter(|listed| prefix.contains(*listed));
    std::iter::once(&prefix)
        .chain(inside)
        .filter_map(|part| lists.lookup(*part))
        .any(|(_, listing)| listing.verdict == Verdict::Block)
}
