//! Reads one layer's TOML onto a draft. A key that the layer leaves out keeps its lower value.

mod doubts;
mod host;
mod node;
mod service;
mod set;
mod source;
mod tenant;

use std::path::Path;

use node::for_each_key;
pub(super) use node::{Node, Read};
pub(super) use service::{route_name, service_name};
pub(super) use set::set;

use super::draft::Draft;
use super::parse::{self, Unit};
use super::{Verdict, limits};

/// Keys that TOML puts into the last table when they are written below it.
const TOP_LEVEL_KEYS: [&str; 15] = [
    "interfaces",
    "gate",
    "passthrough_proxies",
    "forwarded_header",
    "allow_wins",
    "dry_run",
    "proxies",
    "management_ports",
    "group",
    "replies",
    "busy_page",
    "block",
    "allow",
    "block_files",
    "allow_files",
];

/// Keys that make a host run a command, read a file, open a port or grant access. Whoever may
/// write to the fleet's store or the control socket must not gain those.
const FILE_ONLY_KEYS: [&str; 8] = [
    "interfaces",
    "group",
    "block_files",
    "allow_files",
    "busy_page",
    "hook",
    "metrics",
    "fleet",
];

/// Where a layer comes from, which decides what it may hold.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Fleet,
    /// Its relative paths start from `directory`.
    File {
        directory: &'a Path,
    },
    RunTime,
}

pub(super) fn layer(root: Node<'_>, origin: Origin<'_>, draft: &mut Draft) -> Read<()> {
    let directory = match origin {
        Origin::File { directory } => directory,
        Origin::Fleet | Origin::RunTime => {
            refuse_file_only_keys(root, origin)?;
            Path::new("")
        }
    };
    let Draft {
        policy,
        services,
        levels,
        list_files,
        page_file,
        ..
    } = draft;
    for_each_key!(root, |node| {
        "interfaces" => {
            policy.interfaces = distinct(node.list(limits::MAX_INTERFACES, parse::interface)?);
        },
        "gate" => policy.gate = node.keyword()?,
        "dry_run" => policy.dry_run = node.parse(parse::boolean)?,
        "proxies" => policy.proxies = sorted(node.list(limits::MAX_PROXIES, parse::prefix)?),
        "passthrough_proxies" => {
            policy.passthrough_proxies = sorted(node.list(limits::MAX_PROXIES, parse::prefix)?);
        },
        "forwarded_header" => policy.forwarded_header = node.keyword()?,
        "management_ports" => {
            policy.management_ports = sorted(node.list(limits::MAX_MANAGEMENT_PORTS, parse::port)?);
        },
        "group" => policy.group = Some(node.name()?),
        "replies" => policy.replies = node.rate(Unit::Count, Some(policy.replies))?,
        "busy_page" => *page_file = node.optional(|node| host::page_file(node, directory))?,
        "block" => source::list(node, Verdict::Block, None, &mut policy.lists)?,
        "allow" => source::list(node, Verdict::Allow, root.field("block"), &mut policy.lists)?,
        "allow_wins" => policy.lists.allow_wins = node.parse(parse::boolean)?,
        "block_files" => list_files.extend(host::list_files(node, Verdict::Block, directory)?),
        "allow_files" => list_files.extend(host::list_files(node, Verdict::Allow, directory)?),
        "per_source" => source::per_source(node, &mut policy.per_source)?,
        "per_network" => source::per_network(node, &mut policy.per_network)?,
        "aggregate" => source::aggregate(node, &mut policy.aggregate)?,
        "port_rule" => source::port_rules(node, &mut policy.port_rules)?,
        "override" => source::overrides(node, &mut policy.overrides)?,
        "pool" => service::pools(node, &mut policy.pools)?,
        "service" => service::services(node, services)?,
        "tenant" => tenant::tenants(node, origin, &mut policy.tenants)?,
        "level" => service::levels(node, levels)?,
        "hook" => policy.hooks = host::hooks(node)?,
        "metrics" => policy.metrics = Some(host::metrics(node)?),
        "fleet" => policy.fleet = Some(host::fleet(node, directory)?),
    });
    doubts::note(root, &mut policy.doubts)
}

fn refuse_file_only_keys(root: Node<'_>, origin: Origin<'_>) -> Read<()> {
    let Some(node) = FILE_ONLY_KEYS.into_iter().find_map(|key| root.field(key)) else {
        return Ok(());
    };
    Err(Node {
        at: node.key_at,
        ..node
    }
    .mistake(match origin {
        Origin::Fleet => "a fleet's policy cannot hold this; move it to each host's own file",
        _ => "only the config file can set this; edit it and run `throttle reload`",
    }))
}

/// The name of an entry that must have one.
pub(super) fn required_name(table: Node<'_>) -> Read<String> {
    table.required("name")?.name()
}

/// Without repeats, in the order given. For short lists.
pub(super) fn distinct<T: PartialEq>(items: Vec<T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
