//! The lines of `ipset save`, of JSON feeds such as Spamhaus's, and of the SANS block list.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Map, Value};

use super::line::{self, Entry};
use crate::policy::error::quoted;
use crate::policy::{Error, parse};

/// The keys under which a JSON line may hold its entry, the most exact first.
const JSON_KEYS: [&str; 5] = ["cidr", "prefix", "network", "ip", "address"];

/// Reads a line of any of these forms, or a plain one. `None` if it holds no entry.
pub(super) fn read(text: &str) -> Result<Option<Entry>, Error> {
    match text.split_whitespace().next() {
        Some(word) if word.starts_with('{') => json(text),
        Some("create") if text.contains(':') => ipset_header(text).map(|()| None),
        Some("add") => ipset_member(text).map(Some),
        _ => line::read(text).or_else(|error| {
            let mut fields = text.split(line::is_separator).filter(|it| !it.is_empty());
            let mut next = || fields.next().unwrap_or_default();
            netblock(next(), next(), next()).map(Some).ok_or(error)
        }),
    }
}

/// SANS gives a network as its first address, its last and its length. Since the three must
/// agree, zeros in front of a number cannot be misread.
pub(super) fn netblock(first: &str, last: &str, length: &str) -> Option<Entry> {
    let address = |text: &str| {
        let octets: Option<Vec<u8>> = text.split('.').map(|it| it.parse().ok()).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets?).ok()?))
    };
    let prefix = Ipv4Net::new(address(first)?, length.parse().ok()?).ok()?;
    let agrees = prefix.network() == prefix.addr() && prefix.broadcast() == address(last)?;
    agrees.then_some(Entry::Prefix(prefix.into()))
}

/// `create SET TYPE [OPTIONS]`. Under a mask, a member is saved as an address but means a network.
fn ipset_header(text: &str) -> Result<(), Error> {
    let mut options = text.split_whitespace().skip(3);
    match options.find(|it| ["netmask", "bitmask"].contains(it)) {
        Some(option) => Err(Error::new(format!(
            "`{option}` makes each member of this set a network; write them with their length, like 192.0.2.0/24, and remove this line"
        ))),
        None => Ok(()),
    }
}

/// `add SET MEMBER [OPTIONS]`.
fn ipset_member(text: &str) -> Result<Entry, Error> {
    let unquoted = text.split('"').step_by(2);
    let mut words = unquoted.flat_map(str::split_whitespace).skip(2);
    let member = words.next().unwrap_or_default();
    if words.any(|option| option == "nomatch") {
        return Err(Error::new(format!(
            "{} is an exception (`nomatch`); remove the line, and put it in the opposite list",
            quoted(member)
        )));
    }
    if member.contains(',') {
        return Err(Error::new(format!(
            "{} is more than an address; only sets of addresses or networks can be read",
            quoted(member)
        )));
    }
    whole_entry(member)
}

fn json(text: &str) -> Result<Option<Entry>, Error> {
    let object: Map<String, Value> = serde_json::from_str(text)
        .map_err(|_| Error::new("this is not a whole JSON object; write one on each line"))?;
    let mut entries = JSON_KEYS.iter().filter_map(|key| object.get(*key));
    match (entries.next(), entries.next()) {
        (Some(Value::String(entry)), None) => {
            let entry = whole_entry(entry)?;
            // A mask or the end of a range under a key of its own.
            let is_more = |key: &&String| {
                !JSON_KEYS.contains(&key.as_str()) && super::table::could_extend(key)
            };
            match (&entry, object.keys().find(is_more)) {
                (Entry::Prefix(prefix), Some(key))
                    if prefix.prefix_len() == prefix.max_prefix_len() =>
                {
                    Err(Error::new(format!(
                        "{} could be part of the entry; write it whole, like \"cidr\": \"192.0.2.0/24\"",
                        quoted(key)
                    )))
                }
                _ => Ok(Some(entry)),
            }
        }
        // Spamhaus ends its lists with one.
        (None, _) if object.get("type").is_some_and(|it| it == "metadata") => Ok(None),
        _ => Err(Error::new(format!(
            "the entry must be text under just one of these keys: {}",
            JSON_KEYS.join(", ")
        ))),
    }
}

/// A value that must hold an entry.
pub(super) fn whole_entry(text: &str) -> Result<Entry, Error> {
    match line::read(text)? {
        Some(entry) => Ok(entry),
        None => parse::prefix(text).map(Entry::Prefix),
    }
}
