//! Services with their routes, pools and levels.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use throttle_common::admission::unix::layout::PATH_BYTES;

use super::node::{Node, Read, for_each_key};
use super::required_name;
use crate::policy::draft::{LevelDraft, ServiceDraft, default_service_name};
use crate::policy::error::quoted;
use crate::policy::limits::{self, MAX_CONCURRENCY};
use crate::policy::{Error, Limit, Matching, Pool, Probe, Protocol, Queue, Route, parse};

/// What a `[[pool]]` holds, and so does a service that is in none.
const LIMIT_KEYS: [&str; 9] = [
    "limit",
    "algorithm",
    "min_limit",
    "max_limit",
    "queue_allowance",
    "patience",
    "latency_target",
    "soft_limit",
    "queue",
];
/// Demand is rarely measurable beyond a hundred times capacity.
const MAX_DEMAND: f64 = 100.0;
/// A wait shorter than a control tick cannot be held, and proxies give up after a minute.
const PATIENCE: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_mins(1);

pub fn services(list: Node<'_>, services: &mut Vec<ServiceDraft>) -> Read<()> {
    let most = limits::MAX_SERVICES;
    list.merge_by_name(
        most,
        services,
        service_name,
        |draft| &mut draft.service.name,
        service,
    )
}

pub fn pools(list: Node<'_>, pools: &mut Vec<Pool>) -> Read<()> {
    list.merge_by_name(
        limits::MAX_POOLS,
        pools,
        required_name,
        |pool| &mut pool.name,
        pool,
    )
}

pub fn levels(list: Node<'_>, levels: &mut Vec<LevelDraft>) -> Read<()> {
    list.merge_by_name(
        limits::MAX_LEVELS,
        levels,
        required_name,
        |level| &mut level.name,
        level,
    )
}

pub fn service_name(table: Node<'_>) -> Read<String> {
    if let Some(name) = table.field("name") {
        return name.name();
    }
    if let Some(node) = table.field("socket") {
        return Ok(format!("unix:{}", node.parse(socket_path)?.display()));
    }
    let protocol = table
        .field("protocol")
        .map(|node| node.parse(parse::protocol))
        .transpose()?;
    let address = table.field("address").map(address).transpose()?.flatten();
    let port = table.required("port")?.parse(parse::port)?;
    Ok(default_service_name(
        protocol.unwrap_or_default(),
        address,
        port,
    ))
}

pub fn route_name(table: Node<'_>) -> Read<String> {
    if let Some(name) = table.field("name") {
        return name.name();
    }
    let path = table
        .field("path")
        .map_or(Ok("/".into()), |node| node.parse(route_path))?;
    Ok(
        match table.field("method").map(method).transpose()?.flatten() {
            Some(method) => format!("{method} {path}"),
            None => path,
        },
    )
}

fn service(table: Node<'_>, draft: &mut ServiceDraft) -> Read<()> {
    let ServiceDraft { service, own_pool } = draft;
    if let Some(node) = table.field("pool") {
        service.pool = node.optional(Node::name)?.unwrap_or_default();
    }
    for_each_key!(table, |node| {
        "name" => {},
        "port" => service.port = node.parse(parse::port)?,
        "socket" => {
            service.socket = node.optional(|node| node.parse(socket_path))?;
            if service.socket.is_some() && table.field("protocol").is_none() {
                service.protocol = Protocol::Auto;
            }
        },
        "address" => service.address = address(node)?,
        "protocol" => service.protocol = node.parse(parse::protocol)?,
        "direction" => service.direction = node.keyword()?,
        "pool" => {},
        "priority" => service.priority = node.keyword()?,
        "off_at" => service.off_at = node.optional(Node::name)?,
        "tenant_header" => service.tenant_header = node.optional(|node| node.parse(header_name))?,
        "probe" => {
            service.probe = node.optional(|node| probe(node, service.probe.clone()))?;
            service.is_probe_stated = true;
        },
        "strict" => service.strict = node.optional(|node| node.parse(parse::boolean))?,
        "cors" => service.cors = node.parse(parse::boolean)?,
        "reset_syns" => service.reset_syns = Some(node.parse(parse::boolean)?),
        "route" => {
            let routes = &mut service.routes;
            node.merge_by_name(limits::MAX_ROUTES, routes, route_name, |r| &mut r.name, route)?;
        },
        ..LIMIT_KEYS => {
            if !service.pool.is_empty() {
                let pool = quoted(&service.pool);
                return Err(node.mistake(format!("this service is in the pool {pool}; set it there")));
            }
            limit_key(node, own_pool)?;
        },
    });
    Ok(())
}

fn pool(table: Node<'_>, pool: &mut Pool) -> Read<()> {
    pool.shared = true;
    for_each_key!(table, |node| {
        "name" => {},
        ..LIMIT_KEYS => limit_key(node, pool)?,
    });
    Ok(())
}

fn limit_key(node: Node<'_>, pool: &mut Pool) -> Read<()> {
    let count = || node.optional(|node| node.count(MAX_CONCURRENCY));
    match node.key {
        "limit" => pool.limit = limit(node)?,
        "algorithm" => pool.algorithm = node.keyword()?,
        "min_limit" => pool.min_limit = count()?,
        "max_limit" => pool.max_limit = count()?,
        "queue_allowance" => pool.queue_allowance = count()?,
        "patience" => pool.patience = node.optional(patience)?,
        "latency_target" => pool.latency_target = node.optional(Node::duration)?,
        "soft_limit" => {
            pool.soft_limit = node.optional(|node| node.parse(|text| parse::share(text, 1.0)))?;
        }
        "queue" => pool.queue = node.optional(|node| queue(node, pool.queue))?,
        _ => return Err(node.unknown_key(&[&LIMIT_KEYS])),
    }
    Ok(())
}

fn limit(node: Node<'_>) -> Read<Limit> {
    let text = node.text()?;
    if text.eq_ignore_ascii_case("adaptive") {
        Ok(Limit::Adaptive)
    } else if text.starts_with(char::is_alphabetic) || text.contains('/') {
        Err(node.mistake(format!(
            "{} is not a limit; use \"adaptive\" or a number",
            quoted(&text)
        )))
    } else {
        node.count(MAX_CONCURRENCY).map(Limit::Fixed)
    }
}

fn patience(node: Node<'_>) -> Read<Duration> {
    let patience = node.parse(parse::duration)?;
    if PATIENCE.contains(&patience) {
        return Ok(patience);
    }
    Err(node.mistake(format!(
        "{} is out of range; write the wait that clients accept, from \"50ms\" to \"60s\"",
        quoted(&node.text()?)
    )))
}

fn queue(table: Node<'_>, lower: Option<Queue>) -> Read<Queue> {
    let mut queue = lower.unwrap_or_default();
    for_each_key!(table, |node| {
        "length" => queue.length = node.count(limits::MAX_QUEUE_LENGTH)?,
        "wait" => queue.wait = node.duration()?,
    });
    Ok(queue)
}

fn probe(table: Node<'_>, lower: Option<Probe>) -> Read<Probe> {
    let mut probe = lower.unwrap_or_default();
    for_each_key!(table, |node| {
        "path" => probe.path = node.optional(|node| node.parse(url_path))?,
        "port" => probe.port = node.optional(|node| node.parse(parse::port))?,
        "interval" => probe.interval = node.duration()?,
    });
    Ok(probe)
}

fn route(table: Node<'_>, route: &mut Route) -> Read<()> {
    for_each_key!(table, |node| {
        "name" => {},
        "method" => route.method = method(node)?,
        "path" => {
            route.path = node.parse(route_path)?;
            // `/api*` can only mean a prefix.
            if node.text()?.ends_with('*') && table.field("match").is_none() {
                route.matching = Matching::Prefix;
            }
        },
        "match" => route.matching = node.keyword()?,
        "strict" => route.strict = node.optional(|node| node.parse(parse::boolean))?,
        "priority" => route.priority = node.optional(Node::keyword)?,
        "cost" => route.cost = node.count(limits::MAX_COST)?,
        "exempt" => route.exempt = node.parse(parse::boolean)?,
        "off_at" => route.off_at = node.optional(Node::name)?,
    });
    Ok(())
}

fn level(table: Node<'_>, level: &mut LevelDraft) -> Read<()> {
    let demand = |text: &str| parse::share(text, MAX_DEMAND);
    for_each_key!(table, |node| {
        "name" => {},
        "enter" => level.enter = node.parse(demand)?,
        "leave" => level.leave = Some(node.parse(demand)?),
        "hold" => level.hold = node.parse(parse::duration)?,
    });
    Ok(())
}

/// A server that listens on `0.0.0.0` or `::` has any address.
fn address(node: Node<'_>) -> Read<Option<std::net::IpAddr>> {
    if node.text()?.eq_ignore_ascii_case("any") {
        return Ok(None);
    }
    let address = node.optional(|node| node.parse(parse::address))?;
    Ok(address.filter(|address| !address.is_unspecified()))
}

/// Also as proxies write it, after `unix:`.
fn socket_path(text: &str) -> Result<PathBuf, Error> {
    let path = text.strip_prefix("unix:").unwrap_or(text);
    let advice = if !path.starts_with('/') || path.chars().any(crate::text::is_unprintable) {
        "is not a socket's path; write one like \"/run/php/php-fpm.sock\"".into()
    } else if path.len() > PATH_BYTES {
        format!("is too long; a socket's path has up to {PATH_BYTES} bytes")
    } else {
        return Ok(path.into());
    };
    Err(Error::new(format!("{} {advice}", quoted(text))))
}

fn method(node: Node<'_>) -> Read<Option<String>> {
    const METHODS: [&str; 9] = [
        "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE",
    ];
    let text = node.text()?;
    match text.to_ascii_uppercase() {
        method if METHODS.contains(&method.as_str()) => Ok(Some(method)),
        any if matches!(any.as_str(), "*" | "ANY" | "NONE") => Ok(None),
        _ => {
            let advice = crate::policy::error::suggestion(&text, METHODS);
            Err(node.mistake(format!("{} is not known; {advice}", quoted(&text))))
        }
    }
}

fn header_name(text: &str) -> Result<String, Error> {
    let most = limits::MAX_HEADER_NAME_BYTES;
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=most).contains(&text.len()) || !text.bytes().all(allowed) {
        // What follows a colon may be a key.
        let name = quoted(text.split_inclusive(':').next().unwrap_or_default());
        let advice = format!("write one like \"X-Api-Key\", of up to {most} bytes");
        return Err(Error::new(format!(
            "{name} is not a header's name; {advice}"
        )));
    }
    Ok(text.to_ascii_lowercase())
}

/// As clients send it, with spaces and other scripts percent-encoded.
fn url_path(text: &str) -> Result<String, Error> {
    if !text.starts_with('/') {
        return Err(Error::new(format!(
            "{} is not a path; begin it with `/`",
            quoted(text)
        )));
    }
    Ok(text.bytes().fold(String::new(), |mut path, byte| {
        if byte.is_ascii_graphic() {
            path.push(byte.into());
        } else {
            write!(path, "%{byte:02X}").expect("a String takes any write");
        }
        path
    }))
}

fn route_path(text: &str) -> Result<String, Error> {
    let most = limits::MAX_ROUTE_PATH_BYTES;
    let path = url_path(text.trim_end_matches('*'))?;
    let advice = if path.contains(['*', '{']) {
        "is a pattern; write only the prefix before it".into()
    } else if path.len() > most {
        format!("is too long; use a prefix of up to {most} bytes")
    } else {
        return Ok(path);
    };
    Err(Error::new(format!("{} {advice}", quoted(text))))
}
