//! `set KEY VALUE`, read as a layer that holds one key.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Node, Origin};
use crate::policy::Error;
use crate::policy::draft::Draft;
use crate::policy::error::{quoted, suggestion};

/// Room for a service's and a route's name, and a bound on how deep tables nest.
const MAX_KEY_BYTES: usize = 512;

pub fn set(key: &str, value: &str, draft: &mut Draft) -> Result<(), Error> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::new(format!(
            "the key is longer than {MAX_KEY_BYTES} bytes"
        )));
    }
    let value = match DeValue::parse(value.trim()) {
        Ok(parsed) => parsed.into_inner(),
        Err(error) if value.trim_start().starts_with(['[', '{']) => {
            return Err(Error::new(format!(
                "the value is not TOML: {}",
                error.message()
            )));
        }
        Err(_) => DeValue::String(value.into()),
    };
    let layer = match key.split_once('.') {
        Some(("service", rest)) => table("service", service(rest, value, draft)?),
        Some((section @ ("tenant" | "pool" | "level"), rest)) => {
            let names: Vec<&str> = match section {
                "tenant" => draft
                    .policy
                    .tenants
                    .iter()
                    .map(|entry| &*entry.name)
                    .collect(),
                "pool" => draft
                    .policy
                    .pools
                    .iter()
                    .map(|entry| &*entry.name)
                    .collect(),
                _ => draft.levels.iter().map(|entry| &*entry.name).collect(),
            };
            let (name, rest) = split_name(section, rest, &names)?;
            table(section, entry(name, nested(rest, value))?)
        }
        None if matches!(key, "block" | "allow") => {
            return Err(Error::new(format!("use `throttle {key}` instead")));
        }
        _ => nested(key, value),
    };
    if !layer.is_table() || key.is_empty() {
        return Err(Error::new("name a key, such as service.api.limit"));
    }
    super::layer(Node::root(&layer), Origin::RunTime, draft).map_err(|mistake| mistake.error)
}

fn service<'a>(path: &'a str, value: DeValue<'a>, draft: &Draft) -> Result<DeValue<'a>, Error> {
    let services = || draft.services.iter().map(|draft| &draft.service);
    let names: Vec<&str> = services().map(|service| &*service.name).collect();
    let (name, rest) = split_name("service", path, &names)?;
    let Some(path) = rest.strip_prefix("route.") else {
        return entry(name, nested(rest, value));
    };
    let routes = services()
        .filter(|service| service.name == name)
        .flat_map(|s| &s.routes);
    let names: Vec<&str> = routes.map(|route| &*route.name).collect();
    let (route, rest) = split_name("route", path, &names)?;
    entry(name, table("route", entry(route, nested(rest, value))?))
}

/// Splits `NAME.KEY` after the longest of `names` that fits, since a name may hold dots. Only a
/// path with no key can name a new entry, so that a slip in a name never makes one.
fn split_name<'a>(
    section: &str,
    path: &'a str,
    names: &[&str],
) -> Result<(&'a str, &'a str), Error> {
    let fits = |name: &&&str| {
        path.strip_prefix(**name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    match (
        names.iter().filter(fits).map(|name| name.len()).max(),
        path.split_once('.'),
    ) {
        (Some(length), _) => Ok((&path[..length], path.get(length + 1..).unwrap_or_default())),
        (None, None) => Ok((path, "")),
        (None, Some((name, _))) => {
            let advice = suggestion(name, names.iter().copied());
            Err(Error::new(format!(
                "no {section} is called {}; {advice}",
                quoted(name)
            )))
        }
    }
}

fn entry<'a>(name: &'a str, keys: DeValue<'a>) -> Result<DeValue<'a>, Error> {
    let DeValue::Table(mut keys) = keys else {
        let advice = "add a key to it, or give a table such as '{ priority = \"low\" }'";
        return Err(Error::new(format!(
            "{} is a whole entry; {advice}",
            quoted(name)
        )));
    };
    match keys.insert(
        unplaced("name".into()),
        unplaced(DeValue::String(name.into())),
    ) {
        Some(_) => Err(Error::new("an entry cannot be renamed at run time")),
        None => Ok(DeValue::Table(keys)),
    }
}

fn nested<'a>(path: &'a str, value: DeValue<'a>) -> DeValue<'a> {
    path.rsplit('.')
        .filter(|key| !key.is_empty())
        .fold(value, |inner, key| table(key, inner))
}

fn table<'a>(key: &'a str, value: DeValue<'a>) -> DeValue<'a> {
    let mut table = DeTable::new();
    table.insert(unplaced(key.into()), unplaced(value));
    DeValue::Table(table)
}

fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
