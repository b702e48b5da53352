//! Tenants' prefixes and proxies, merged into one trie.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use throttle_common::address::{Address, IPV4_PREFIX_OFFSET};
use throttle_common::admission::layout::rules::{Origin, OriginKey, proxy};

use super::{Ids, OriginPrefix};
use crate::policy::Policy;

/// Ordered so that a prefix comes just before those within it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    first: [u8; 16],
    bits: u32,
}

impl Span {
    fn of(prefix: IpNet) -> Self {
        let offset = match prefix {
            IpNet::V4(_) => IPV4_PREFIX_OFFSET,
            IpNet::V6(_) => 0,
        };
        Self {
            first: Address::from(prefix.network()).octets(),
            bits: offset + u32::from(prefix.prefix_len()),
        }
    }

    fn contains(self, later: Self) -> bool {
        let differing = u128::from_be_bytes(self.first) ^ u128::from_be_bytes(later.first);
        differing.leading_zeros() >= self.bits
    }
}

pub fn compile(policy: &Policy, ids: &Ids) -> HashMap<OriginPrefix, Origin> {
    let mut stated: BTreeMap<Span, Origin> = BTreeMap::new();
    for tenant in &policy.tenants {
        let id = ids.tenants.id(&tenant.name);
        for &source in &tenant.sources {
            stated.entry(Span::of(source)).or_default().tenant = id;
        }
    }
    for (prefixes, kind) in [
        (&policy.proxies, proxy::SETS_HEADERS),
        (&policy.passthrough_proxies, proxy::PASSES_HEADERS),
    ] {
        for &prefix in prefixes {
            stated.entry(Span::of(prefix)).or_default().proxy = kind;
        }
    }
    // IPv4 lies within `::/0` in the trie, but an IPv6 prefix does not mean it.
    let all_ipv4 = Span::of(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0).into());
    if stated
        .range(..all_ipv4)
        .any(|(it, _)| it.contains(all_ipv4))
    {
        stated.entry(all_ipv4).or_default();
    }

    let mut enclosing: Vec<(Span, Origin)> = Vec::new();
    let inherit = |(span, mut origin): (Span, Origin)| {
        enclosing.retain(|(wider, _)| wider.contains(span));
        if let Some((_, wider)) = enclosing.last().filter(|_| span != all_ipv4) {
            if origin.proxy == proxy::NONE {
                origin.proxy = wider.proxy;
            }
            if origin.tenant == 0 {
                origin.tenant = wider.tenant;
            }
        }
        enclosing.push((span, origin));
        let prefix = OriginPrefix {
            bits: OriginKey::prefix_bits(span.bits),
            key: OriginKey {
                half: 0,
                address: span.first,
            },
        };
        (prefix, origin)
    };
    stated.into_iter().map(inherit).collect()
}
