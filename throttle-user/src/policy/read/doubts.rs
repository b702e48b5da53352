//! Warnings about how a value was written, which the model no longer shows.
//!
//! Each is kept under its key's place, so a higher layer that sets the key again removes it.

use std::collections::BTreeMap;

use super::node::{Node, Read};
use super::required_name;
use crate::policy::error::quoted;
use crate::policy::parse;
use crate::policy::warnings::{doubt_host_bits, doubt_prefix};

type Doubts = BTreeMap<String, String>;

/// Of a layer that has been read without a mistake.
pub(super) fn note(root: Node<'_>, doubts: &mut Doubts) -> Read<()> {
    for node in root.fields()? {
        match node.key {
            "block" | "allow" => listed_prefixes(node, root, doubts)?,
            "proxies" | "passthrough_proxies" => {
                prefixes(node, &format!("`{}`", node.key), doubts)?;
            }
            "tenant" | "override" => {
                for table in node.items(usize::MAX)? {
                    if let Some(sources) = table.field("sources") {
                        let place = format!("`sources` of {} {}", node.key, quoted(&name(table)?));
                        prefixes(sources, &place, doubts)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn name(table: Node<'_>) -> Read<String> {
    if table.key == "tenant" {
        return required_name(table);
    }
    let sources = table.required("sources")?.list(usize::MAX, parse::prefix)?;
    Ok(sources.first().map(ToString::to_string).unwrap_or_default())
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
