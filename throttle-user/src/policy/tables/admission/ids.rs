//! The small numbers by which the kernel knows names.
//!
//! Budgets and counters are indexed by id, so a name keeps its id for as long as the maps live.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use throttle_common::admission::layout::rules::{
    MAX_CLASSES, MAX_POOLS, MAX_SERVICES, MAX_TENANTS,
};

use crate::policy::{Policy, Route, Service};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub services: IdTable,
    pub pools: IdTable,
    /// Id 0 is everyone else, and has no name.
    pub tenants: IdTable,
    routes: IdTable,
}

impl Ids {
    /// These ids, and one for each new name in `policy`.
    #[must_use]
    pub fn assigned(&self, policy: &Policy) -> Self {
        let services = policy.services.iter();
        let routes: Vec<_> = (services.clone())
            .flat_map(|service| service.routes.iter().map(|it| route_name(service, it)))
            .collect();
        let pools = policy.pools.iter().map(|pool| pool.name.as_str());
        let tenants = policy.tenants.iter().map(|tenant| tenant.name.as_str());
        Self {
            services: (self.services).with(services.map(|it| it.name.as_str()), 0..MAX_SERVICES),
            pools: self.pools.with(pools, 0..MAX_POOLS),
            tenants: self.tenants.with(tenants, 1..MAX_TENANTS),
            routes: (self.routes)
                .with(routes.iter().map(String::as_str), MAX_SERVICES..MAX_CLASSES),
        }
    }

    pub(super) fn class(&self, service: &Service, route: &Route) -> u16 {
        self.routes.id(&route_name(service, route))
    }
}

/// No name holds a line break.
fn route_name(service: &Service, route: &Route) -> String {
    format!("{}\n{}", service.name, route.name)
}

/// The ids of one kind. A name that leaves the policy keeps its id until no other is free, so
/// what it used can still be metered, and it finds its budgets again if it returns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdTable(HashMap<Arc<str>, u16>);

impl IdTable {
    /// Of a name in the policy that the ids were assigned for.
    pub fn id(&self, name: &str) -> u16 {
        self.0[name]
    }

    pub fn get(&self, name: &str) -> Option<u16> {
        self.0.get(name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u16, &Arc<str>)> {
        self.0.iter().map(|(name, &id)| (id, name))
    }

    /// The ids whose names `earlier` did not have.
    pub fn new_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = u16> + 'a {
        (self.iter()).filter_map(|(id, name)| (earlier.get(name) != Some(id)).then_some(id))
    }

    fn with<'a>(&self, names: impl Iterator<Item = &'a str> + Clone, range: Range<usize>) -> Self {
        let (mut next, policy_names) = (self.clone(), names.clone());
        let mut unused = range.start + self.0.len()..range.end;
        let mut retired = None;
        for name in names.filter(|name| self.get(name).is_none()) {
            let id = if let Some(id) = unused.next() {
                id as u16
            } else {
                let retired = retired.get_or_insert_with(|| self.absent_from(policy_names.clone()));
                (retired.pop().and_then(|old| next.0.remove(old)))
                    .expect("a valid policy has fewer names than there are ids")
            };
            next.0.insert(name.into(), id);
        }
        next
    }

    fn absent_from<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<&str> {
        let present: HashSet<_> = names.collect();
        let known = self.0.keys().map(|name| &**name);
        let mut absent: Vec<_> = known.filter(|name| !present.contains(name)).collect();
        absent.sort_unstable_by_key(|name| self.id(name));
        absent
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn names_that_stay_keep_their_ids_and_no_two_share_one(
            policies in prop::collection::vec(prop::collection::hash_set("[a-l]", 0..=6), 1..12),
        ) {
            let mut table = IdTable::default();
            for names in &policies {
                let next = table.with(names.iter().map(String::as_str), 1..7);
                for name in names {
                    prop_assert!((1..7).contains(&next.id(name)));
                    prop_assert!(table.get(name).is_none_or(|id| id == next.id(name)));
                }
                let distinct: HashSet<_> = next.iter().map(|(id, _)| id).collect();
                prop_assert_eq!(distinct.len(), next.iter().count());
                table = next;
            }
        }
    }

    #[test]
    fn a_name_that_left_keeps_its_id_while_others_are_free() {
        let first = IdTable::default().with(["a"].into_iter(), 0..2);
        let second = first.with(["b"].into_iter(), 0..2);
        assert_eq!((second.get("a"), second.get("b")), (Some(0), Some(1)));
        let third = second.with(["b", "c"].into_iter(), 0..2);
        assert_eq!((third.get("a"), third.get("c")), (None, Some(0)));
        assert_eq!(third.new_since(&second).collect::<Vec<_>>(), [0]);
    }
}
