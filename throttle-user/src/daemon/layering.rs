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
/// A `set` that no longer fits, because its service has left the file say, is passed over with a
/// warning: it must not keep a host from starting. The change `new_id` has to fit.
pub fn merge(layers: &Layers, changes: &Changes, new_id: Option<u64>) -> Result<Merged> {
    let now = SystemTime::now();
    let with = |chosen: &[&RecordedChange]| {
        layers.policy(chosen.iter().map(|recorded| &recorded.change), now)
    };
    let all: Vec<_> = changes.list().iter().collect();
    let mut warnings = Vec::new();
    let policy = with(&all).or_else(|_| {
        let (sets, mut fitting): (Vec<_>, Vec<_>) = all
            .iter()
            .copied()
            .partition(|recorded| matches!(recorded.change, Change::Set { .. }));
        let mut policy = with(&fitting)?;
        for set @ RecordedChange { id, change, .. } in sets {
            fitting.push(set);
            match with(&fitting) {
                Ok(longer) => policy = longer,
                Err(error) if new_id == Some(*id) => return Err(error),
                Err(error) => {
                    fitting.pop();
                    warnings.push(format!(
                        "change {id} ({change}) is passed over: {error}; \
                         `throttle undo {id}` removes it"
                    ));
                }
            }
        }
        Ok(policy)
    })?;
    ensure!(
        !policy.interfaces.is_empty(),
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
            "enforcing: change {id} overrides the dry run that the daemon was started with; \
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
