//! The lines of `ipset save`, of JSON feeds such as Spamhaus's, and of the SANS block list.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Map, Value};

use super::line::{self, Entry};
use super::meaning;
use super::name::Name;
use crate::policy::error::quoted;
use crate::policy::{Error, Verdict, parse};

/// The keys under which a JSON line may hold its entry, the most exact first.
const JSON_KEYS: [&str; 5] = ["cidr", "prefix", "network", "ip", "address"];

/// Reads a line of any of these forms, or a plain one. `None` if it holds no entry.
pub(super) fn read(text: &str, verdict: Verdict) -> Result<Option<Entry>, Error> {
    match text.split_whitespace().next() {
        Some(word) if word.starts_with('{') => json(text, verdict),
        Some("create") if text.contains(':') => ipset_header(text).map(|()| None),
        Some("add") => ipset_member(text).map(Some),
        _ => meaning::check_line(text, verdict).and_then(|()| plain(text)),
    }
}

fn plain(text: &str) -> Result<Option<Entry>, Error> {
    line::read(text).or_else(|error| {
        let mut fields = text.split(line::is_separator).filter(|it| !it.is_empty());
        let mut next = || fields.next().unwrap_or_default();
        netblock(next(), next(), next()).map(Some).ok_or(error)
    })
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

/// The ipsets that a file has members of, by whether those are IPv6. A set holds one family, so
/// one list can take two. More are different lists, and only their owner knows what each is for.
#[derive(Default)]
pub(super) struct Sets<'a>([Option<&'a str>; 2]);

impl<'a> Sets<'a> {
    /// Does nothing unless `text` adds a member to a set.
    pub fn note(&mut self, text: &'a str, verdict: Verdict) -> Result<(), Error> {
        let mut words = text.split_whitespace();
        let (Some("add"), Some(set), Some(member)) = (words.next(), words.next(), words.next())
        else {
            return Ok(());
        };
        let Ok(entry) = whole_entry(member) else {
            return Ok(());
        };
        let family = usize::from(entry.is_ipv6());
        let first = *self.0[family].get_or_insert(set);
        let is_opposite = |name| meaning::names_opposite(name, verdict);
        let other = match self.0[1 - family] {
            _ if first != set => first,
            Some(other) if is_opposite(other) || is_opposite(set) => other,
            _ => return Ok(()),
        };
        Err(Error::new(format!(
            "it holds several sets, {} and {}; save only the one to {verdict}, with `ipset save NAME`",
            quoted(other),
            quoted(set)
        )))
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

fn json(text: &str, verdict: Verdict) -> Result<Option<Entry>, Error> {
    let object: Map<String, Value> = serde_json::from_str(text)
        .map_err(|_| Error::new("this is not a whole JSON object; write one on each line"))?;
    let mut entries = JSON_KEYS.iter().filter_map(|key| object.get(*key));
    match (entries.next(), entries.next()) {
        (Some(Value::String(entry)), None) => {
            let mut entry = whole_entry(entry)?;
            for (key, value) in &object {
                let text = value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned);
                entry = meaning::with_cell(entry, &Name::new(key), &text, verdict)?;
            }
            // A mask or the end of a range under a key of its own.
            let is_more =
                |key: &&String| !JSON_KEYS.contains(&key.as_str()) && Name::new(key).could_extend();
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
