//! The busiest clients, by their requests. Behind a listed proxy a client is the forwarded address.

use std::net::IpAddr;

use throttle_common::admission::layout::records::Refused;

use super::Admission;
use super::escalation::source_prefix;
use crate::api::admission::ClientRequests;
use crate::kernel::monotonic_ns;
use crate::policy::Policy;

/// As long as the gate lists a silent source.
const LISTED_FOR_NS: u64 = 600_000_000_000;

impl Admission {
    /// In no order.
    pub fn clients(&self) -> Vec<ClientRequests> {
        let now_ns = monotonic_ns();
        let entries = self.budgets.refused.iter();
        (entries.filter_map(|entry| describe(entry, &self.policy, now_ns))).collect()
    }

    pub(super) fn requests_of(&self, address: IpAddr) -> Option<ClientRequests> {
        let host = &self.tables.as_ref()?.host;
        let source = host.source_of(address.into());
        let entry = &self.budgets.refused[Refused::index(&host.secret, source) as usize];
        describe(entry, &self.policy, monotonic_ns()).filter(|_| entry.source() == source)
    }
}

/// None if the entry is unused, or its client has long been silent.
fn describe(entry: &Refused, policy: &Policy, now_ns: u64) -> Option<ClientRequests> {
    let seen_ns = Some(entry.seen_ns.load()).filter(|&it| it != 0)?;
    let idle_ns = Some(now_ns.saturating_sub(seen_ns)).filter(|&it| it < LISTED_FOR_NS)?;
    let prefix = source_prefix(IpAddr::from(entry.source()), policy);
    let client = if prefix.prefix_len() == prefix.max_prefix_len() {
        prefix.addr().to_string()
    } else {
        prefix.to_string()
    };
    let (would_refuse, refused) = (entry.would_refuse.load(), entry.refused.load());
    Some(ClientRequests {
        client: client.into(),
        requests: entry.admitted.load() + refused,
        refused: refused.saturating_sub(would_refuse),
        would_refuse,
        idle_seconds: idle_ns / 1_000_000_000,
    })
}
