//! The text of a layer, and how a mistake is placed in it by line and column.

use std::path::Path;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::Error;
use super::draft::Draft;
use super::error::{Mistake, quoted};
use super::limits::MAX_CONFIG_BYTES;
use super::outline::{Outline, outline};
use super::read::{self, Node, Origin};
use super::text_file::{NOT_UTF8, read_text, too_large};
use super::validate::Step;

#[derive(Clone)]
pub(super) struct Document {
    name: String,
    text: Arc<str>,
}

impl Document {
    pub fn new(name: impl Into<String>, text: &str) -> Result<Self, Error> {
        let name = name.into();
        if text.len() > MAX_CONFIG_BYTES {
            return Err(too_large(MAX_CONFIG_BYTES).within(name));
        }
        let document = Self {
            name,
            text: text.trim_start_matches('\u{feff}').into(),
        };
        let Outline {
            opening_end,
            excess,
        } = outline(&document.text);
        if let Some(end) = opening_end {
            document.parse_to(end)?;
        }
        match excess {
            Some(mistake) => Err(document.place(mistake)),
            None => Ok(document),
        }
    }

    pub fn apply(&self, origin: Origin<'_>, draft: &mut Draft) -> Result<(), Error> {
        read::layer(Node::root(&self.parse()?), origin, draft)
            .map_err(|mistake| self.place(mistake))
    }

    /// `NAME:LINE:COLUMN: message`, which editors can jump to.
    pub fn place(&self, Mistake { at, error }: Mistake) -> Error {
        let (line, column) = line_and_column(&self.text[..self.text.floor_char_boundary(at)]);
        error.within(format!("{}:{line}:{column}", self.name))
    }

    /// How many steps of `path` this document has, and the byte at which the last of them stands.
    pub fn find(&self, path: &[Step]) -> (usize, usize) {
        let Ok(root) = self.parse() else {
            return (0, 0);
        };
        let nodes = path.iter().scan(Node::root(&root), |node, step| {
            *node = match step {
                Step::Key(key) => node.field(key)?,
                Step::Named(name) => {
                    let name_of = match node.key {
                        "service" => read::service_name,
                        "route" => read::route_name,
                        _ => read::required_name,
                    };
                    let mut items = node.items(usize::MAX).ok()?.into_iter();
                    items.find(|item| name_of(*item).is_ok_and(|found| found == *name))?
                }
            };
            Some(node.at)
        });
        (1..).zip(nodes).last().unwrap_or_default()
    }

    fn parse(&self) -> Result<DeValue<'_>, Error> {
        self.parse_to(self.text.len())
    }

    fn parse_to(&self, end: usize) -> Result<DeValue<'_>, Error> {
        match DeTable::parse(&self.text[..end]) {
            Ok(table) => Ok(DeValue::Table(table.into_inner())),
            Err(error) => {
                let at = self
                    .text
                    .floor_char_boundary(error.span().map_or(0, |span| span.start));
                let message = syntax_message(&self.text, at, error.message());
                Err(self.place(Mistake {
                    at,
                    error: Error::new(message),
                }))
            }
        }
    }
}

fn syntax_message(text: &str, at: usize, cause: &str) -> String {
    let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next().unwrap_or_default().trim();
    let advice = if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes"
    } else if line.contains('\u{a0}') {
        "; replace the non-breaking space"
    } else if line.contains('\r') {
        "; save the file with LF or CRLF line ends"
    } else {
        ""
    };
    if line.is_empty() || may_hold_a_secret(&text[..start], line) {
        format!("{cause}{advice}")
    } else {
        format!("in {}: {cause}{advice}", quoted(line))
    }
}

/// Text that does not parse has no structure to go by, so this errs towards hiding.
fn may_hold_a_secret(before: &str, line: &str) -> bool {
    const SIGNS: [&str; 5] = ["tenant", "key", "hook", "url", "etcd"];
    const HARMLESS_KEYS: [&str; 12] = [
        "name",
        "port",
        "protocol",
        "limit",
        "sources",
        "hosts",
        "weight",
        "priority",
        "reserved",
        "requests",
        "bytes",
        "concurrency",
    ];
    let has_sign = |text: &str| {
        let text = text.to_lowercase();
        SIGNS.iter().any(|sign| text.contains(sign))
    };
    let harmless = line
        .split_once('=')
        .is_some_and(|(key, _)| HARMLESS_KEYS.contains(&key.trim()));
    has_sign(line) || (!harmless && has_sign(before))
}

/// Of the character after `before`, counted from 1.
fn line_and_column(before: &str) -> (usize, usize) {
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

/// The text of a config file, within the limit on its size.
pub fn read_config(path: &Path) -> Result<String, Error> {
    let bytes = read_text(path, MAX_CONFIG_BYTES).map_err(|error| error.within(path.display()))?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let (line, column) = line_and_column(&String::from_utf8_lossy(valid));
        Error::new(format!("{}:{line}:{column}: {NOT_UTF8}", path.display()))
    })
}
