//! The limits on counts over all layers.

use super::{Flaw, Step};
use crate::policy::{Error, Policy, Tenant, limits};

pub(in crate::policy) fn check(policy: &Policy) -> Result<(), Flaw> {
    let over_tenants = |count: fn(&Tenant) -> usize| policy.tenants.iter().map(count).sum();
    let routes = policy
        .services
        .iter()
        .map(|service| service.routes.len())
        .sum();
    let overridden: usize = policy
        .overrides
        .iter()
        .map(|entry| entry.sources.len())
        .sum();
    let inline = policy.lists.entries.len() + overridden;
    let keys = over_tenants(|tenant| tenant.keys.len() + tenant.hosts.len());
    let sizes = [
        (
            "interfaces",
            "interfaces",
            policy.interfaces.len(),
            limits::MAX_INTERFACES,
        ),
        (
            "service",
            "services",
            policy.services.len(),
            limits::MAX_SERVICES,
        ),
        (
            "passthrough_proxies",
            "proxies of both kinds",
            policy.all_proxies().count(),
            limits::MAX_PROXIES,
        ),
        ("pool", "pools", policy.pools.len(), limits::MAX_POOLS),
        ("service", "routes", routes, limits::MAX_ROUTES),
        ("level", "levels", policy.levels.len(), limits::MAX_LEVELS),
        (
            "port_rule",
            "port rules",
            policy.port_rules.len(),
            limits::MAX_PORT_RULES,
        ),
        (
            "override",
            "overrides",
            policy.overrides.len(),
            limits::MAX_OVERRIDES,
        ),
        (
            "block",
            "prefixes outside list files",
            inline,
            limits::MAX_INLINE_PREFIXES,
        ),
        (
            "tenant",
            "tenants",
            policy.tenants.len(),
            limits::MAX_TENANTS,
        ),
        (
            "tenant",
            "tenants' sources",
            over_tenants(|t| t.sources.len()),
            limits::MAX_TENANT_SOURCES,
        ),
        (
            "tenant",
            "tenants' keys and hosts",
            keys,
            limits::MAX_TENANT_KEYS,
        ),
    ];
    sizes
        .into_iter()
        .find(|(.., count, most)| count > most)
        .map_or(Ok(()), |(key, what, count, most)| {
            let error = Error::new(format!("there are {count} {what}, and the most is {most}"));
            Err(Flaw {
                path: vec![Step::Key(key)],
                error,
            })
        })
}
