//! The gate's half of `throttle explain`.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use throttle_common::address::Address;
use throttle_common::gate::feature;

use super::Gate;
use crate::api::gate::Explanation;
use crate::policy::tables::gate::{bits, overridden, source_name};
use crate::policy::{Override, PerSource, Policy, Rate, Verdict};

impl Gate {
    /// `policy` is the one in force.
    pub fn explain(&self, policy: &Policy, address: IpAddr) -> Result<Explanation> {
        let address = address.to_canonical();
        let source = self.maps.rules().source_of(address.into());
        // Of two matches of equal rank the later is taken, as the IPv4 one is in the kernel.
        let forms = [address, Address::from(address).without_nat64().into()];
        let listings = forms.iter().filter_map(|&form| policy.lists.lookup(form));
        let listing = listings.max_by_key(|(prefix, listing)| {
            (
                policy.lists.allow_wins && listing.verdict == Verdict::Allow,
                bits(*prefix),
            )
        });
        let mut applies = Vec::new();
        if let Some((prefix, listing)) = listing {
            let until = (listing.expires).map_or_else(String::new, |time| {
                format!(" until {}", humantime::format_rfc3339_seconds(time))
            });
            let in_file = !policy.lists.entries.contains_key(&prefix);
            let place = if in_file { " in a list file" } else { "" };
            let effect = match listing.verdict {
                Verdict::Block => "Blocked",
                Verdict::Allow => "Allowed, and so exempt from the gate's limits,",
                Verdict::Unlisted => "Unblocked",
            };
            applies.push(format!("{effect} by {prefix}{place}{until}."));
        }
        if listing.is_none_or(|(_, listing)| listing.verdict == Verdict::Unlisted) {
            let mut limits = configured_limits(policy, forms);
            limits.extend(self.present_limits(source)?);
            applies.extend(with_exemptions(policy, limits));
        }
        let talker = self.maps.talkers().iter().find(|it| it.source() == source);
        let sampled_at_ns = self.maps.counts()?.sampled_at_ns;
        Ok(Explanation {
            source: source_name(self.maps.rules(), source),
            applies,
            traffic: talker
                .map(|it| self.describe(it, sampled_at_ns))
                .transpose()?,
        })
    }

    fn present_limits(&self, source: Address) -> Result<Vec<String>> {
        let mut sentences = Vec::new();
        if self.maps.rules().has(feature::SHARED_BUDGETS) {
            sentences.push(if self.maps.is_known(source)? {
                "It is a known source, so it goes first in shared budgets.".to_owned()
            } else {
                "It is an unknown source.".to_owned()
            });
        }
        for (key, limit) in self.maps.syn_limits() {
            let whose = match (key.is_whole_port(), key.source == source) {
                (true, _) => "All",
                (false, true) => "Its",
                (false, false) => continue,
            };
            let (port, rate) = (key.port(), limit.budget.rate.units_per_second());
            sentences.push(format!(
                "{whose} SYNs to port {port} are limited to {rate:.0}/s while that service is overloaded."
            ));
        }
        Ok(sentences)
    }
}

/// The longest of `prefixes` that holds either form of an address.
fn longest<T>(
    prefixes: impl Iterator<Item = (IpNet, T)>,
    forms: [IpAddr; 2],
) -> Option<(IpNet, T)> {
    prefixes
        .filter(|(prefix, _)| forms.iter().any(|form| prefix.contains(form)))
        .max_by_key(|(prefix, _)| bits(*prefix))
}

fn configured_limits(policy: &Policy, forms: [IpAddr; 2]) -> Vec<String> {
    let spared = Override::default();
    let proxies = policy.all_proxies().map(|&prefix| (prefix, &spared));
    let overrides = (policy.overrides.iter())
        .flat_map(|rule| rule.sources.iter().map(move |&prefix| (prefix, rule)));
    let is_proxy = longest(proxies.clone(), forms).is_some();
    let defaults = if is_proxy {
        &PerSource::default()
    } else {
        &policy.per_source
    };
    let (heading, own) = match longest(proxies.chain(overrides), forms) {
        Some((prefix, rule)) => (
            format!("Per source, by the override of {prefix}"),
            overridden(defaults, rule),
        ),
        None => ("Per source".to_owned(), defaults.clone()),
    };
    let mut own_limits = rates(own.packets, own.bytes, own.new_connections);
    own_limits.extend(own.connections.map(|count| format!("connections {count}")));
    let (network, aggregate) = (&policy.per_network, &policy.aggregate);
    let port_rules = policy.port_rules.iter().map(|rule| {
        let heading = format!("Per source, to {} port {}", rule.protocol, rule.port);
        (heading, rates(rule.packets, rule.bytes, None))
    });
    let of_network = (
        "Shared with its network".to_owned(),
        rates(network.packets, network.bytes, network.new_connections),
    );
    let of_everyone = (
        "Shared with all sources".to_owned(),
        named([
            ("unknown_sources", aggregate.unknown_sources),
            ("new_connections", aggregate.new_connections),
            ("verified", aggregate.verified),
        ]),
    );
    let for_clients = port_rules.chain([of_network]).filter(|_| !is_proxy);
    let limits = ([(heading, own_limits)]
        .into_iter()
        .chain(for_clients)
        .chain([of_everyone]))
    .filter(|(_, limits)| !limits.is_empty())
    .map(|(heading, limits)| format!("{heading}: {}.", limits.join(", ")));
    let note =
        is_proxy.then(|| "It is a proxy, so limits meant for one client spare it.".to_owned());
    note.into_iter().chain(limits).collect()
}

fn with_exemptions(policy: &Policy, mut limits: Vec<String>) -> Vec<String> {
    let ports: Vec<_> = policy.management_ports.iter().map(u16::to_string).collect();
    if limits.is_empty() {
        limits.push("No limit of the gate applies.".to_owned());
    } else if !ports.is_empty() {
        limits.push(format!("Exempt TCP ports: {}.", ports.join(", ")));
    }
    limits
}

fn rates(packets: Option<Rate>, bytes: Option<Rate>, new_connections: Option<Rate>) -> Vec<String> {
    named([
        ("packets", packets),
        ("bytes", bytes),
        ("new_connections", new_connections),
    ])
}

fn named(rates: [(&str, Option<Rate>); 3]) -> Vec<String> {
    let set = rates
        .into_iter()
        .filter_map(|(name, rate)| Some((name, rate?)));
    set.map(|(name, rate)| format!("{name} {rate} (burst {})", rate.burst))
        .collect()
}
