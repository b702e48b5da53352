//! Warnings about how a value was written, which the model no longer shows.
//!
//! Each is kept under its key's place, so a higher layer that sets the key again removes it.

use std::collections::BTreeMap;

use super::node::{Node, Read};
use super::required_name;
use crate::policy::error::quoted;
use crate::policy::parse::{self, Unit};
use crate::policy::warnings::{doubt_host_bits, doubt_prefix};

/// How many requests a browser sends at once to one host.
const BROWSER_BURST: u64 = 6;
/// Whoever writes `600/min` expects far more than 10 at once. From here on, few would notice.
const AMPLE_BURST: u64 = 100;
const AMPLE_BURST_BYTES: u64 = 1_000_000;

type Doubts = BTreeMap<String, String>;

/// Of a layer that has been read without a mistake.
pub(super) fn note(root: Node<'_>, doubts: &mut Doubts) -> Read<()> {
    for node in root.fields()? {
        match node.key {
            "block" | "allow" => listed_prefixes(node, root, doubts)?,
            "proxies" | "passthrough_proxies" => {
                prefixes(node, &format!("`{}`", node.key), doubts)?;
            }
            "per_source" | "per_network" => keys(node, &format!("[{}]", node.key), doubts)?,
            "tenant" | "override" | "port_rule" => {
                for table in node.items(usize::MAX)? {
                    keys(
                        table,
                        &format!("{} {}", node.key, quoted(&name(table)?)),
                        doubts,
                    )?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn name(table: Node<'_>) -> Read<String> {
    let text = |key| Ok(table.required(key)?.text()?.to_lowercase());
    match table.key {
        "tenant" => required_name(table),
        "port_rule" => Ok(format!("{}/{}", text("port")?, text("protocol")?)),
        _ => {
            let sources = table.required("sources")?.list(usize::MAX, parse::prefix)?;
            Ok(sources.first().map(ToString::to_string).unwrap_or_default())
        }
    }
}

fn keys(table: Node<'_>, entry: &str, doubts: &mut Doubts) -> Read<()> {
    for node in table.fields()? {
        let place = || format!("`{}` of {entry}", node.key);
        match node.key {
            "requests" | "new_connections" | "packets" => {
                record(&place(), default_burst(node, Unit::Count), doubts);
            }
            "bytes" => record(&place(), default_burst(node, Unit::Bytes), doubts),
            "sources" => prefixes(node, &place(), doubts)?,
            _ => {}
        }
    }
    Ok(())
}

fn default_burst(node: Node<'_>, unit: Unit) -> Option<String> {
    if node.field("burst").is_some() {
        return None;
    }
    let text = node.field("rate").unwrap_or(node).text().ok()?;
    let (rate, period) = parse::rate_and_period(&text, unit).ok()?;
    let (least, ample, what) = match unit {
        Unit::Count => (BROWSER_BURST, AMPLE_BURST, ""),
        Unit::Bytes => (0, AMPLE_BURST_BYTES, " bytes"),
    };
    let whole_period = (rate.per_second * period.as_secs_f64()).round() as u64;
    (rate.burst < least || rate.burst < whole_period.min(ample)).then(|| {
        format!(
            "{} lets only {}{what} through at once, since the burst is a second's worth; give one, as in {{ rate = \"{}\", burst = {} }}",
            quoted(&text),
            rate.burst,
            text.escape_debug(),
            whole_period.max(least)
        )
    })
}

/// A list that replaces that of a lower layer. All of the internet can be a tenant, but no proxy.
fn prefixes(list: Node<'_>, place: &str, doubts: &mut Doubts) -> Read<()> {
    let doubt = if list.key == "sources" {
        doubt_host_bits
    } else {
        doubt_prefix
    };
    let written = list.list(usize::MAX, parse::prefix_with_host_bits)?;
    record(place, written.into_iter().find_map(doubt), doubts);
    Ok(())
}

/// Blocking everything but what is allowed is a policy, and no slip.
fn listed_prefixes(list: Node<'_>, root: Node<'_>, doubts: &mut Doubts) -> Read<()> {
    let has_exceptions =
        list.key == "block" && root.field("allow").or(root.field("allow_files")).is_some();
    for written in list.list(usize::MAX, parse::prefix_with_host_bits)? {
        let doubt = if has_exceptions {
            doubt_host_bits(written)
        } else {
            doubt_prefix(written)
        };
        if let Some(doubt) = doubt {
            doubts.insert(
                format!("{} {written}", list.key),
                format!("`{}`: {doubt}", list.key),
            );
        }
    }
    Ok(())
}

fn record(place: &str, doubt: Option<String>, doubts: &mut Doubts) {
    match doubt {
        Some(doubt) => doubts.insert(place.to_owned(), format!("{place}: {doubt}")),
        None => doubts.remove(place),
    };
}
