//! The tables that limit packets by source.

use std::collections::HashSet;

use super::node::{Node, Read, for_each_key};
use crate::policy::limits::{MAX_CONCURRENCY, MAX_INLINE_PREFIXES, MAX_OVERRIDES, MAX_PORT_RULES};
use crate::policy::parse::{
    self,
    Unit::{Bytes, Count},
};
use crate::policy::{
    Aggregate, Listing, Lists, Override, PerNetwork, PerSource, PortRule, Verdict,
};

/// Adds to the lists of lower layers. No prefix may also be in `opposite`, of the same layer.
pub fn list(
    node: Node<'_>,
    verdict: Verdict,
    opposite: Option<Node<'_>>,
    lists: &mut Lists,
) -> Read<()> {
    let opposite = opposite
        .map(|list| list.list(MAX_INLINE_PREFIXES, parse::prefix))
        .transpose()?;
    let opposite: HashSet<_> = opposite.into_iter().flatten().collect();
    for item in node.items(MAX_INLINE_PREFIXES)? {
        let prefix = item.parse(parse::prefix)?;
        if opposite.contains(&prefix) {
            return Err(item.mistake(format!(
                "`{prefix}` is both blocked and allowed; remove one"
            )));
        }
        lists.entries.insert(
            prefix,
            Listing {
                verdict,
                expires: None,
            },
        );
    }
    Ok(())
}

pub fn per_source(table: Node<'_>, tier: &mut PerSource) -> Read<()> {
    for_each_key!(table, |node| {
        "packets" => node.update_rate(Count, &mut tier.packets)?,
        "bytes" => node.update_rate(Bytes, &mut tier.bytes)?,
        "new_connections" => node.update_rate(Count, &mut tier.new_connections)?,
        "connections" => tier.connections = node.optional(|node| node.count(MAX_CONCURRENCY))?,
        "connection_timeout" => tier.connection_timeout = node.duration()?,
        "ipv4_prefix" => tier.ipv4_prefix = node.count(32)? as u8,
        "ipv6_prefix" => tier.ipv6_prefix = node.count(128)? as u8,
    });
    Ok(())
}

pub fn per_network(table: Node<'_>, tier: &mut PerNetwork) -> Read<()> {
    for_each_key!(table, |node| {
        "packets" => node.update_rate(Count, &mut tier.packets)?,
        "bytes" => node.update_rate(Bytes, &mut tier.bytes)?,
        "new_connections" => node.update_rate(Count, &mut tier.new_connections)?,
        "ipv4_prefix" => tier.ipv4_prefix = node.count(32)? as u8,
        "ipv6_prefix" => tier.ipv6_prefix = node.count(128)? as u8,
    });
    Ok(())
}

pub fn aggregate(table: Node<'_>, caps: &mut Aggregate) -> Read<()> {
    for_each_key!(table, |node| {
        "unknown_sources" => node.update_rate(Count, &mut caps.unknown_sources)?,
        "new_connections" => node.update_rate(Count, &mut caps.new_connections)?,
        "control" => node.update_rate(Count, &mut caps.control)?,
        "verified" => node.update_rate(Count, &mut caps.verified)?,
    });
    Ok(())
}

/// Merges with the rule of a lower layer that has the same protocol and port.
pub fn port_rules(list: Node<'_>, rules: &mut Vec<PortRule>) -> Read<()> {
    let mut seen = HashSet::new();
    for table in list.items(MAX_PORT_RULES)? {
        let protocol = table.required("protocol")?.keyword()?;
        let port = table.required("port")?.parse(parse::port)?;
        if !seen.insert((protocol, port)) {
            return Err(table.mistake(format!(
                "`{protocol}` port `{port}` has two rules; join them"
            )));
        }
        let lower = rules
            .iter()
            .position(|rule| (rule.protocol, rule.port) == (protocol, port));
        let mut rule = match lower {
            Some(index) => rules.remove(index),
            None => PortRule {
                protocol,
                port,
                packets: None,
                bytes: None,
            },
        };
        for_each_key!(table, |node| {
            "protocol" => {},
            "port" => {},
            "packets" => node.update_rate(Count, &mut rule.packets)?,
            "bytes" => node.update_rate(Bytes, &mut rule.bytes)?,
        });
        if table.field("packets").or(table.field("bytes")).is_none() {
            return Err(table.mistake("it limits nothing; add `packets` or `bytes`"));
        }
        if rule.packets.or(rule.bytes).is_some() {
            rules.push(rule);
        }
    }
    Ok(())
}

/// Takes its prefixes away from the overrides of lower layers.
pub fn overrides(list: Node<'_>, overrides: &mut Vec<Override>) -> Read<()> {
    let (mut added, mut seen) = (Vec::new(), HashSet::new());
    for table in list.items(MAX_OVERRIDES)? {
        let mut entry = Override::default();
        for item in table.required("sources")?.items(MAX_INLINE_PREFIXES)? {
            let prefix = item.parse(parse::prefix)?;
            if !seen.insert(prefix) {
                return Err(item.mistake(format!("`{prefix}` is overridden twice; remove one")));
            }
            entry.sources.push(prefix);
        }
        // "none" would read as no limit, while a missing key keeps that of [per_source].
        for_each_key!(table, |node| {
            "sources" => {},
            "packets" => entry.packets = Some(node.rate(Count, None)?),
            "bytes" => entry.bytes = Some(node.rate(Bytes, None)?),
            "new_connections" => entry.new_connections = Some(node.rate(Count, None)?),
            "connections" => entry.connections = Some(node.count(MAX_CONCURRENCY)?),
        });
        added.push(entry);
    }
    for lower in overrides.iter_mut() {
        lower.sources.retain(|prefix| !seen.contains(prefix));
    }
    overrides.extend(added);
    overrides.retain(|entry| !entry.sources.is_empty());
    Ok(())
}
