//! A config as it may be shown.

use std::hash::{DefaultHasher, Hash, Hasher};

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// `config` with each tenant's key replaced by a mark that is too short to give it away, and
/// long enough to show that it changed. So is each comment that may hold an old key: one among the
/// tenants, or with quotes. None if it is not TOML.
pub fn without_keys(config: &str) -> Option<String> {
    let config = config.trim_start_matches('\u{feff}');
    let root = DeTable::parse(config).ok()?.into_inner();
    let tenants = root.get("tenant").into_iter().flat_map(items);
    let tenants_start = tenants.clone().map(|it| it.span().start).min();
    let keys = tenants
        .filter_map(|tenant| tenant.get_ref().get("keys"))
        .flat_map(items)
        .map(|key| {
            (
                key.span(),
                format!("\"<secret {}>\"", mark(key.get_ref().as_str())),
            )
        });
    let comments = (Source::new(config).lex())
        .filter(|token| token.kind() == TokenKind::Comment)
        .map(|token| token.span().start()..token.span().end())
        .filter(|span| {
            tenants_start.is_some_and(|it| it < span.start)
                || config[span.clone()].contains(['"', '\''])
        })
        .map(|span| {
            (
                span.clone(),
                format!("# <comment {}>", mark(config[span].trim_end())),
            )
        });
    let mut hidden: Vec<_> = keys.chain(comments).collect();
    hidden.sort_by_key(|(span, _)| span.start);

    let (mut shown, mut copied) = (String::new(), 0);
    for (span, mark) in hidden {
        // Unless it lies within the last.
        if let Some(between) = config.get(copied..span.start) {
            shown.extend([between, &mark]);
            copied = span.end;
        }
    }
    Some(shown + &config[copied..])
}

fn mark(text: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:04x}", hasher.finish() as u16)
}

fn items<'a>(value: &'a Spanned<DeValue<'a>>) -> &'a [Spanned<DeValue<'a>>] {
    value
        .get_ref()
        .as_array()
        .map_or(std::slice::from_ref(value), |items| items)
}
