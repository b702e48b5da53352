//! Tenants that no request can reach.

use crate::policy::error::quoted;
use crate::policy::{Policy, Tenant};

/// Names the first tenant of each kind, since there may be thousands.
pub(super) fn warnings(policy: &Policy) -> Vec<String> {
    let headers = || {
        policy
            .services
            .iter()
            .filter_map(|service| service.tenant_header.as_deref())
    };
    let reads_hosts = headers().any(|header| header == "host");
    let reads_keys = headers().any(|header| !matches!(header, "host" | "x-forwarded-for"));
    let warn = |applies: &dyn Fn(&Tenant) -> bool, what: &str| {
        let tenant = policy.tenants.iter().find(|tenant| applies(tenant))?;
        Some(format!("tenant {} {what}", quoted(&tenant.name)))
    };
    [
        warn(
            &|tenant| {
                tenant.sources.is_empty() && tenant.keys.is_empty() && tenant.hosts.is_empty()
            },
            "matches nothing: it has no `sources`, `keys` or `hosts`",
        ),
        warn(
            &|tenant| !reads_keys && !tenant.keys.is_empty(),
            "has `keys`, but no service has a `tenant_header` to find them in",
        ),
        warn(
            &|tenant| !reads_hosts && !tenant.hosts.is_empty(),
            "has `hosts`, but no service has tenant_header = \"Host\"",
        ),
        warn(
            &|_| policy.services.is_empty(),
            "has no effect without a [[service]]",
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}
