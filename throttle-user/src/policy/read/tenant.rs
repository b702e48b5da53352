//! Tenants. No message here quotes a key.

use super::node::{Node, Read, for_each_key};
use super::{Origin, required_name, sorted};
use crate::policy::error::quoted;
use crate::policy::limits::{self, MAX_KEY_BYTES, MAX_TENANT_KEYS};
use crate::policy::parse::{self, Unit};
use crate::policy::{Error, Secret, Tenant, Totals};

pub fn tenants(list: Node<'_>, origin: Origin<'_>, tenants: &mut Vec<Tenant>) -> Read<()> {
    let read = |table, entry: &mut Tenant| tenant(table, origin, entry);
    list.merge_by_name(
        limits::MAX_TENANTS,
        tenants,
        required_name,
        |tenant| &mut tenant.name,
        read,
    )
}

fn tenant(table: Node<'_>, origin: Origin<'_>, tenant: &mut Tenant) -> Read<()> {
    for_each_key!(table, |node| {
        "name" => {},
        "sources" => tenant.sources = sorted(node.list(limits::MAX_TENANT_SOURCES, parse::prefix)?),
        "keys" => tenant.keys = keys(node, origin)?,
        "hosts" => tenant.hosts = sorted(node.list(MAX_TENANT_KEYS, host)?),
        "weight" => tenant.weight = node.count(limits::MAX_WEIGHT)?,
        "priority" => tenant.priority = node.keyword()?,
        "reserved" => {
            tenant.reserved = node.optional(|node| node.parse(|text| parse::share(text, 1.0)))?;
        },
        "requests" => node.update_rate(Unit::Count, &mut tenant.requests)?,
        "bytes" => node.update_rate(Unit::Bytes, &mut tenant.bytes)?,
        "concurrency" => {
            tenant.concurrency = node.optional(|node| node.count(limits::MAX_CONCURRENCY))?;
        },
        "totals" => tenant.totals = node.optional(|node| totals(node, tenant.totals))?.unwrap_or_default(),
    });
    Ok(())
}

fn totals(table: Node<'_>, mut totals: Totals) -> Read<Totals> {
    let total =
        |node: Node<'_>, unit| node.optional(|node| node.parse(|text| parse::amount(text, unit)));
    for_each_key!(table, |node| {
        "requests_per_day" => totals.requests_per_day = total(node, Unit::Count)?,
        "requests_per_month" => totals.requests_per_month = total(node, Unit::Count)?,
        "bytes_per_day" => totals.bytes_per_day = total(node, Unit::Bytes)?,
        "bytes_per_month" => totals.bytes_per_month = total(node, Unit::Bytes)?,
    });
    Ok(totals)
}

fn keys(list: Node<'_>, origin: Origin<'_>) -> Read<Vec<Secret>> {
    if matches!(origin, Origin::RunTime) {
        return Err(list.mistake(
            "run-time changes are listed for all to see; put keys in the file and run `throttle reload`",
        ));
    }
    let key = |item: Node<'_>| match item.value.as_str().map(str::trim) {
        Some(key)
            if (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.contains(char::is_control) =>
        {
            Ok(Secret::new(key))
        }
        _ => Err(item.mistake(format!(
            "write each key in quotes, with 1 to {MAX_KEY_BYTES} bytes and no control characters"
        ))),
    };
    let mut keys = list
        .items(MAX_TENANT_KEYS)?
        .into_iter()
        .map(key)
        .collect::<Read<Vec<_>>>()?;
    keys.sort_unstable_by(|a, b| a.expose().cmp(b.expose()));
    keys.dedup();
    Ok(keys)
}

fn host(text: &str) -> Result<String, Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
    if (1..=MAX_KEY_BYTES).contains(&text.len()) && text.bytes().all(allowed) {
        return Ok(text.to_ascii_lowercase());
    }
    let advice = if text.is_ascii() {
        "write one whole name, like \"shop.example.com\""
    } else {
        "write it as clients send it, in the form that begins with xn--"
    };
    Err(Error::new(format!(
        "{} is not a host; {advice}",
        quoted(text)
    )))
}
