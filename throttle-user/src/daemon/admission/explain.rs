//! What admission does with the requests of one address.

use std::net::IpAddr;
use std::sync::Arc;

use throttle_common::admission::layout::records::{self, Refused};
use throttle_common::admission::layout::settings::HostRules;

use super::escalation::source_prefix;
use crate::api::admission::{LastRefusal, Reason, Report};
use crate::kernel::admission::Budgets;
use crate::kernel::monotonic_ns;
use crate::policy::tables::admission::Ids;
use crate::policy::{ForwardedHeader, Policy, Tenant, Verdict};

/// Sentences, which may hold users' text but never a key.
pub fn applies(address: IpAddr, policy: &Policy, report: &Report) -> Vec<String> {
    let mut sentences = Vec::new();
    if policy.services.is_empty() {
        return sentences;
    }
    sentences.extend(about_proxies(address, policy));
    let prefixes = (policy.tenants.iter())
        .flat_map(|tenant| tenant.sources.iter().map(move |it| (it, tenant)));
    let longest =
        (prefixes.filter(|(it, _)| it.contains(&address))).max_by_key(|(it, _)| it.prefix_len());
    if let Some((prefix, tenant)) = longest {
        let Tenant {
            name,
            priority,
            weight,
            ..
        } = tenant;
        sentences.push(format!(
            "it is the tenant \"{name}\" by {prefix}, with {priority} priority and weight {weight}"
        ));
        let grants = grants(tenant);
        sentences
            .extend((!grants.is_empty()).then(|| format!("the tenant has {}", grants.join(", "))));
    } else {
        let source = source_prefix(address, policy);
        sentences.push(format!(
            "no tenant has this address; {source} gets a fair share at weight 1"
        ));
    }
    for service in &policy.services {
        if let Some(header) = service
            .tenant_header
            .as_ref()
            .filter(|it| *it != "x-forwarded-for")
        {
            sentences.push(format!(
                "on \"{}\", the header {header} can name its tenant",
                service.name
            ));
        }
    }
    for pool in &report.pools {
        if let Some(share) = pool.fair_share_per_second {
            sentences.push(format!(
                "\"{}\" is shedding, and a fair share is {share:.1} a second",
                pool.name
            ));
        }
    }
    sentences
}

pub fn last_refusal(
    address: IpAddr,
    host: &HostRules,
    budgets: &Budgets,
    ids: &Ids,
) -> Option<LastRefusal> {
    let source = host.source_of(address.into());
    let entry = &budgets.refused[Refused::index(&host.secret, source) as usize];
    let (last, last_ns) = (entry.last(), entry.last_ns.load());
    if last_ns == 0 || entry.source() != source {
        return None;
    }
    let service = ids.services.iter().find(|&(id, _)| id == last.service);
    Some(LastRefusal {
        service: service.map_or_else(|| "another port".into(), |(_, name)| Arc::clone(name)),
        reason: match records::Reason::ALL.get(usize::from(last.reason))? {
            records::Reason::Busy => Reason::Busy,
            records::Reason::OverQuota => Reason::Quota,
            records::Reason::SwitchedOff => Reason::Degraded,
            records::Reason::Paused => Reason::RetryAfter,
            records::Reason::Connections => Reason::Connections,
            records::Reason::Blocked => Reason::Blocked,
        },
        seconds_ago: monotonic_ns().saturating_sub(last_ns) as f64 / 1e9,
        dry_run: last.is_dry_run != 0,
    })
}

fn about_proxies(address: IpAddr, policy: &Policy) -> Option<String> {
    let proxy = "it is a listed proxy: never singled out, and believed when it names the client";
    if policy.proxies.iter().any(|it| it.contains(&address)) {
        let header = match policy.forwarded_header {
            ForwardedHeader::XForwardedFor => "X-Forwarded-For",
            ForwardedHeader::Forwarded => "Forwarded",
        };
        return Some(format!("{proxy} in a PROXY header or in {header}"));
    }
    if policy.all_proxies().any(|it| it.contains(&address)) {
        return Some(format!("{proxy} in a PROXY header"));
    }
    let (prefix, listing) = policy.lists.lookup(address)?;
    (listing.verdict == Verdict::Block).then(|| match policy.all_proxies().next() {
        Some(_) => {
            format!("it is blocked by {prefix}, so it is refused through a listed proxy too")
        }
        None => "through a proxy it would still be served, since `proxies` lists none".to_owned(),
    })
}

fn grants(tenant: &Tenant) -> Vec<String> {
    let total = |amount: Option<u64>, what| amount.map(|amount| format!("{amount} {what}"));
    let totals = tenant.totals;
    let grants = [
        (tenant.reserved)
            .map(|share| format!("{}% of capacity reserved", (share * 1e4).round() / 1e2)),
        tenant
            .requests
            .map(|rate| format!("a quota of {rate} in requests")),
        tenant
            .bytes
            .map(|rate| format!("a quota of {rate} in bytes")),
        total(tenant.concurrency.map(u64::from), "requests at once"),
        total(totals.requests_per_day, "requests a day"),
        total(totals.requests_per_month, "requests a month"),
        total(totals.bytes_per_day, "bytes a day"),
        total(totals.bytes_per_month, "bytes a month"),
    ];
    grants.into_iter().flatten().collect()
}
