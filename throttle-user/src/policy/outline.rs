//! A pass over a config's tokens, in constant memory, before it is parsed.
//!
//! The parser keeps about 50 bytes for each token and a kilobyte for each table, so a file of a few
//! megabytes that is no config could cost a gigabyte to refuse.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::Error;
use super::error::Mistake;
use super::limits::{
    MAX_CONFIG_ENTRIES, MAX_CONFIG_TABLES, MAX_CONFIG_TOKENS, MAX_CONFIG_VALUES, MAX_TABLE_KEYS,
    MAX_TENANTS,
};

/// About a thousand lines: enough to show that a file is of another kind.
const OPENING_TOKENS: usize = 8_192;

pub(super) struct Outline {
    /// The end of the first statements, if much more follows. They can be parsed by themselves.
    pub opening_end: Option<usize>,
    /// Where the text came to hold more than any config within the limits.
    pub excess: Option<Mistake>,
}

pub(super) fn outline(text: &str) -> Outline {
    let (mut opening_end, mut size) = (None, ConfigSize::default());
    let excess = Source::new(text).lex().find_map(|token| {
        size.take(token.kind());
        let ends_statement = token.kind() == TokenKind::Newline && size.depth == 0;
        if ends_statement && size.tokens > OPENING_TOKENS {
            opening_end.get_or_insert(token.span().end());
        }
        let (error, at) = (Error::new(size.excess()?), token.span().start());
        Some(Mistake { at, error })
    });
    Outline {
        opening_end,
        excess,
    }
}

#[derive(Default)]
struct ConfigSize {
    tokens: usize,
    tables: usize,
    /// The tables that are items of a list, such as tenants.
    entries: usize,
    values: usize,
    /// Since the last table began.
    keys: usize,
    depth: usize,
    /// They make tables in a key, but not in a number.
    dots: usize,
    /// Past the `=` of a statement. Before it, a bracket opens a table's header.
    is_in_value: bool,
    /// Since the last `[` or `,`.
    has_key: bool,
}

impl ConfigSize {
    fn take(&mut self, token: TokenKind) {
        self.tokens += 1;
        match token {
            TokenKind::Newline if self.depth == 0 => (self.is_in_value, self.dots) = (false, 0),
            TokenKind::Dot => self.dots += 1,
            TokenKind::Equals => {
                self.tables += std::mem::take(&mut self.dots);
                self.values += 1;
                self.keys += 1;
                (self.is_in_value, self.has_key) = (true, true);
            }
            TokenKind::Comma => {
                self.values += 1;
                (self.dots, self.has_key) = (0, false);
            }
            TokenKind::LeftCurlyBracket => {
                self.tables += 1;
                self.entries += usize::from(!self.has_key);
                (self.depth, self.keys) = (self.depth + 1, 0);
            }
            TokenKind::LeftSquareBracket => {
                if !self.is_in_value {
                    self.tables += usize::from(self.depth == 0);
                    self.entries += usize::from(self.depth == 1);
                    self.keys = 0;
                }
                self.values += 1;
                (self.depth, self.has_key) = (self.depth + 1, false);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                if !self.is_in_value {
                    self.tables += std::mem::take(&mut self.dots);
                }
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
    }

    fn excess(&self) -> Option<String> {
        if self.entries > MAX_CONFIG_ENTRIES {
            return Some(format!(
                "the config holds too many tenants, routes or other entries; of tenants the most is {MAX_TENANTS}"
            ));
        }
        let sizes = [
            (self.tables, MAX_CONFIG_TABLES, "tables"),
            (self.keys, MAX_TABLE_KEYS, "keys in one table"),
            (self.values, MAX_CONFIG_VALUES, "values"),
            (self.tokens, MAX_CONFIG_TOKENS, "words, signs and spaces"),
        ];
        let (_, most, what) = sizes.into_iter().find(|(count, most, _)| count > most)?;
        Some(format!(
            "the config holds too many {what}; the most is {most}, and long lists go in `block_files`"
        ))
    }
}
