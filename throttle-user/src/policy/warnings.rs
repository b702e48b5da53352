//! What is valid, but probably not what was meant.

use super::error::quoted;
use super::{Limit, Policy, Service, Tenant, Verdict};
use crate::text::printable;

impl Policy {
    /// One printable sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.tenant_warnings();
        warnings.extend(
            self.discovery_warnings
                .iter()
                .map(|it| printable(it).into_owned()),
        );
        for service in &self.services {
            let name = quoted(&service.name);
            let adaptive = self.pool_of(service).limit == Limit::Adaptive;
            if adaptive && !service.protocol.takes_turns() && service.probe.is_none() {
                warnings.push(format!(
                    "service {name} is not limited until it has a `probe`, a fixed `limit` or latency from `throttle report`"
                ));
            }
            if let Some(cap) = self.lapsing_cap(service) {
                warnings.push(format!(
                    "service {name}: {cap} stops counting a request that is slow or streamed; add strict = true to count it until its response ends, or strict = false to keep this"
                ));
            }
            if service.tenant_header.as_deref() == Some("x-forwarded-for")
                && self.proxies.is_empty()
            {
                warnings.push(format!(
                    "service {name} ignores X-Forwarded-For until `proxies` lists its senders"
                ));
            }
        }
        for path in &self.lists.empty_files {
            warnings.push(format!(
                "the list {} is empty",
                printable(&path.to_string_lossy())
            ));
        }
        let blocked_proxy = self.all_proxies().find_map(|proxy| {
            let (block, listing) = self.lists.lookup(*proxy)?;
            (listing.verdict == Verdict::Block).then_some((proxy, block))
        });
        if let Some((proxy, block)) = blocked_proxy {
            warnings.push(format!("the proxy {proxy} is inside the block of {block}"));
        }
        warnings
    }

    /// The fixed cap on a service that leaves `strict` unsaid.
    fn lapsing_cap(&self, service: &Service) -> Option<String> {
        if service.strict.is_some() || !service.protocol.takes_turns() {
            return None;
        }
        if let Limit::Fixed(limit) = self.pool_of(service).limit {
            return Some(format!("`limit = {limit}`"));
        }
        let capped = self.tenants.iter().find(|it| it.concurrency.is_some())?;
        Some(format!(
            "the `concurrency` of tenant {}",
            quoted(&capped.name)
        ))
    }

    /// Names the first tenant of each kind, since there may be thousands.
    fn tenant_warnings(&self) -> Vec<String> {
        let headers = || {
            self.services
                .iter()
                .filter_map(|service| service.tenant_header.as_deref())
        };
        let reads_hosts = headers().any(|header| header == "host");
        let reads_keys = headers().any(|header| !matches!(header, "host" | "x-forwarded-for"));
        let warn = |applies: &dyn Fn(&Tenant) -> bool, what: &str| {
            let tenant = self.tenants.iter().find(|tenant| applies(tenant))?;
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
                &|_| self.services.is_empty(),
                "has no effect without a [[service]]",
            ),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
