//! A pass over a config's tokens, in constant memory, before it is parsed.
//!
//! The parser keeps about 50 bytes for each token and a kilobyte for each table, so a file of a few
//! megabytes that is no config could cost a gigabyte to refuse.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::Error;
use super::limits::{MAX_CONFIG_TABLES, MAX_CONFIG_TOKENS, MAX_CONFIG_VALUES};
use super::read::Mistake;

/// About a thousand lines: enough to show that a file is of another kind.
const OPENING_TOKENS: usize = 8_192;

pub(super) struct Outline {
    /// The end of the first statements, if much more follows. They can be parsed by themselves.
    pub opening_end: Option<usize>,
    /// Where the text came to hold more than any config within the limits.
    pub excess: Option<Mistake>,
}

pub(super) fn outline(text: &str) -> Outline {
    let (mut opening_end, mut depth, mut tables, mut values) = (None, 0_usize, 0, 0);
    // Before the `=` of a statement, where a bracket opens a table's header.
    let mut is_in_key = true;
    // Dots make tables in a key, but not in a number.
    let mut dots = 0;
    for (count, token) in Source::new(text).lex().enumerate() {
        match token.kind() {
            TokenKind::Newline if depth == 0 => {
                (is_in_key, dots) = (true, 0);
                if count >= OPENING_TOKENS {
                    opening_end.get_or_insert(token.span().end());
                }
            }
            TokenKind::Dot => dots += 1,
            TokenKind::Equals => {
                tables += std::mem::take(&mut dots);
                values += 1;
                is_in_key = false;
            }
            TokenKind::Comma => (values, dots) = (values + 1, 0),
            TokenKind::LeftCurlyBracket => (depth, tables) = (depth + 1, tables + 1),
            TokenKind::LeftSquareBracket => {
                tables += usize::from(is_in_key && depth == 0);
                (depth, values) = (depth + 1, values + 1);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                tables += if is_in_key {
                    std::mem::take(&mut dots)
                } else {
                    0
                };
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
        let sizes = [
            (tables, MAX_CONFIG_TABLES, "tables"),
            (values, MAX_CONFIG_VALUES, "values"),
            (count, MAX_CONFIG_TOKENS, "words, signs and spaces"),
        ];
        if let Some((_, most, what)) = sizes.into_iter().find(|(count, most, _)| count > most) {
            let error = Error::new(format!(
                "the config holds too many {what}; the most is {most}, and long lists go in `block_files`"
            ));
            let at = token.span().start();
            return Outline {
                opening_end,
                excess: Some(Mistake { at, error }),
            };
        }
    }
    Outline {
        opening_end,
        excess: None,
    }
}
