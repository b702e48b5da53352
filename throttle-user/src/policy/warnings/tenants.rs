//! Tenants that no request can reach.

use std::collections::HashMap;

use throttle_common::admission::credential::digest;
use throttle_common::hash::{Key, SPREAD};

use crate::policy::error::quoted;
use crate::policy::{Policy, Tenant};

const ANY_SECRET: Key = Key([SPREAD, !SPREAD, SPREAD.swap_bytes(), SPREAD.reverse_bits()]);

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
        same_credential(&policy.tenants),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Two spellings of one key or host, of which the kernel can hold only the later.
fn same_credential(tenants: &[Tenant]) -> Option<String> {
    // Any other has one spelling, and a run-time block should not wait for thousands of digests.
    let is_respelt = |tenant: &Tenant| {
        tenant.keys.iter().any(|key| key.expose().contains(' '))
            || (tenant.hosts.iter()).any(|host| host.contains(':') || host.ends_with('.'))
    };
    if !tenants.iter().any(is_respelt) {
        return None;
    }
    let mut owners = HashMap::new();
    tenants.iter().find_map(|tenant| {
        let keys = tenant.keys.iter().map(|key| (false, key.expose()));
        let hosts = tenant.hosts.iter().map(|host| (true, host.as_str()));
        keys.chain(hosts).find_map(|(is_host, value)| {
            let earlier =
                owners.insert(digest(&ANY_SECRET, is_host, value.as_bytes()), &tenant.name)?;
            let what = if is_host {
                format!(
                    "the host {}, whose port and final dot do not count",
                    quoted(value)
                )
            } else {
                "a key, whose spaces and scheme's letter case do not count".into()
            };
            (*earlier != tenant.name).then(|| {
                format!(
                    "tenant {} loses to {} {what}; remove it from one",
                    quoted(earlier),
                    quoted(&tenant.name)
                )
            })
        })
    })
}
