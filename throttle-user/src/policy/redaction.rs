//! A config as it may be shown.

use std::hash::{DefaultHasher, Hash, Hasher};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// `config` with each tenant's key replaced by a mark that is too short to give it away, and
/// long enough to show that it changed. None if it is not TOML.
pub fn without_keys(config: &str) -> Option<String> {
    let config = config.trim_start_matches('\u{feff}');
    let root = DeTable::parse(config).ok()?.into_inner();
    let tenants = root.get("tenant").into_iter().flat_map(items);
    let mut keys: Vec<_> = tenants
        .filter_map(|tenant| tenant.get_ref().get("keys"))
        .flat_map(items)
        .collect();
    keys.sort_by_key(|key| key.span().start);

    let (mut pieces, mut copied) = (Vec::new(), 0);
    for key in keys {
        let mut hasher = DefaultHasher::new();
        key.get_ref().as_str().hash(&mut hasher);
        let mark = hasher.finish() as u16;
        pieces.push(format!(
            "{}\"<secret {mark:04x}>\"",
            &config[copied..key.span().start]
        ));
        copied = key.span().end;
    }
    Some(pieces.concat() + &config[copied..])
}

fn items<'a>(value: &'a Spanned<DeValue<'a>>) -> &'a [Spanned<DeValue<'a>>] {
    value
        .get_ref()
        .as_array()
        .map_or(std::slice::from_ref(value), |items| items)
}
