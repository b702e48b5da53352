//! Changes made at run time: the top layer.

use std::fmt;
use std::time::SystemTime;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::{Error, Listing, Verdict, read};
use crate::text;

/// None holds a secret: `set` refuses tenants' keys.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// `key` is a path such as `service.api.limit`; `value` is TOML, or text without its quotes.
    Set { key: String, value: String },
    Block {
        prefix: IpNet,
        #[serde(default, with = "humantime_serde")]
        expires: Option<SystemTime>,
    },
    /// Lifts the block of `prefix`, or makes a hole for it in a wider one.
    Unblock { prefix: IpNet },
    Allow {
        prefix: IpNet,
        #[serde(default, with = "humantime_serde")]
        expires: Option<SystemTime>,
    },
}

impl Change {
    pub fn expires(&self) -> Option<SystemTime> {
        match self {
            Self::Block { expires, .. } | Self::Allow { expires, .. } => *expires,
            Self::Set { .. } | Self::Unblock { .. } => None,
        }
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.expires().is_some_and(|expires| expires <= now)
    }

    pub fn prefix(&self) -> Option<IpNet> {
        match self {
            Self::Block { prefix, .. } | Self::Unblock { prefix } | Self::Allow { prefix, .. } => {
                Some(prefix.trunc())
            }
            Self::Set { .. } => None,
        }
    }

    /// Whether `earlier` need not be kept once this change is made.
    pub fn replaces(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Set { key, .. }, Self::Set { key: earlier, .. }) => key == earlier,
            // A passing exception leaves the lasting rule under it in place.
            (
                Self::Block {
                    expires: Some(_), ..
                },
                Self::Allow { .. },
            )
            | (
                Self::Allow {
                    expires: Some(_), ..
                },
                Self::Block { .. },
            ) => false,
            _ => self.prefix() == earlier.prefix(),
        }
    }

    pub(super) fn apply(&self, draft: &mut Draft) -> Result<(), Error> {
        let lists = &mut draft.policy.lists;
        let (prefix, verdict) = match self {
            Self::Set { key, value } => {
                let place = format!("set {}", text::excerpt(key, 80));
                return read::set(key, value, draft).map_err(|error| error.within(place));
            }
            Self::Block { prefix, .. } => (prefix.trunc(), Verdict::Block),
            Self::Allow { prefix, .. } => (prefix.trunc(), Verdict::Allow),
            Self::Unblock { prefix } => (prefix.trunc(), Verdict::Unlisted),
        };
        let is_block = |listing: &Listing| listing.verdict == Verdict::Block;
        let needed = if verdict == Verdict::Unlisted {
            if lists.entries.get(&prefix).is_some_and(is_block) {
                lists.entries.remove(&prefix);
            }
            lists
                .lookup(prefix)
                .is_some_and(|(_, listing)| is_block(&listing))
        } else {
            // The kernel lifts an entry by itself when it expires, and must not lift a lasting one.
            lists.entries.get(&prefix)
                != Some(&Listing {
                    verdict,
                    expires: None,
                })
        };
        if needed {
            lists.entries.insert(
                prefix,
                Listing {
                    verdict,
                    expires: self.expires(),
                },
            );
        }
        Ok(())
    }
}

/// As the command that makes it.
impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { key, value } => {
                // One that is about to be refused can hold keys, even under a misspelt name.
                let last = key.rsplit('.').next().unwrap_or_default();
                let secret =
                    key.starts_with("tenant") && (last.contains("key") || value.contains("key"));
                let value = if secret { "<secret>" } else { value };
                write!(
                    formatter,
                    "set {} {}",
                    text::printable(key),
                    text::printable(value)
                )
            }
            Self::Block { prefix, .. } => write!(formatter, "block {prefix}"),
            Self::Unblock { prefix } => write!(formatter, "unblock {prefix}"),
            Self::Allow { prefix, .. } => write!(formatter, "allow {prefix}"),
        }?;
        self.expires().map_or(Ok(()), |expires| {
            write!(
                formatter,
                " until {}",
                humantime::format_rfc3339_seconds(expires)
            )
        })
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
