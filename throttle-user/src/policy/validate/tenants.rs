//! What tenants may not share.

use std::collections::HashMap;
use std::hash::Hash;

use super::Flaw;
use crate::policy::Tenant;
use crate::policy::error::quoted;

pub(super) fn check(tenants: &[Tenant]) -> Result<(), Flaw> {
    check_unshared(
        tenants,
        "sources",
        |tenant| &tenant.sources,
        |prefix| format!("`{prefix}`"),
    )?;
    check_unshared(
        tenants,
        "hosts",
        |tenant| &tenant.hosts,
        |host| quoted(host),
    )?;
    check_unshared(
        tenants,
        "keys",
        |tenant| &tenant.keys,
        |_| "one of its keys".into(),
    )?;
    let mut reserved = 0.0;
    for tenant in tenants {
        reserved += tenant.reserved.unwrap_or_default();
        // Ten shares of 10% do not add up to exactly 1 in floating point.
        if reserved > 1.0 + 1e-9 {
            let message = "the `reserved` shares add up to more than 100%; lower one";
            return Err(Flaw::of_entry("tenant", &tenant.name, "reserved", message));
        }
    }
    Ok(())
}

fn check_unshared<T: Eq + Hash>(
    tenants: &[Tenant],
    key: &'static str,
    identities: impl Fn(&Tenant) -> &Vec<T>,
    describe: impl Fn(&T) -> String,
) -> Result<(), Flaw> {
    let mut owners = HashMap::with_capacity(tenants.len());
    for tenant in tenants {
        for identity in identities(tenant) {
            if let Some(first) = owners.insert(identity, &tenant.name) {
                let message = format!(
                    "{} also belongs to {}; remove it from one",
                    describe(identity),
                    quoted(first)
                );
                return Err(Flaw::of_entry("tenant", &tenant.name, key, &message));
            }
        }
    }
    Ok(())
}
