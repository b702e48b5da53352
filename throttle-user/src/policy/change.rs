//! Changes made at run time: the top layer.

use std::fmt;
use std::time::SystemTime;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::{Error, Listing, Lists, Verdict, read};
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
        self.listing().map(|(prefix, _)| prefix)
    }

    /// What it asks of the lists, unless it is a `Set`.
    pub fn listing(&self) -> Option<(IpNet, Listing)> {
        let (prefix, verdict) = match self {
            Self::Set { .. } => return None,
            Self::Block { prefix, .. } => (prefix, Verdict::Block),
            Self::Allow { prefix, .. } => (prefix, Verdict::Allow),
            Self::Unblock { prefix } => (prefix, Verdict::Unlisted),
        };
        let expires = self.expires();
        Some((prefix.trunc(), Listing { verdict, expires }))
    }

    /// Whether `earlier` need not be kept once this change is made. One that expires leaves in
    /// place whatever will hold again afterwards.
    pub fn replaces(&self, earlier: &Self) -> bool {
        if let (Self::Set { key, .. }, Self::Set { key: earlier, .. }) = (self, earlier) {
            return key == earlier;
        }
        let Some(((prefix, new), (earlier_prefix, old))) = self.listing().zip(earlier.listing())
        else {
            return false;
        };
        prefix == earlier_prefix && (new.expires.is_none() || new.outlasts(&old))
    }

    /// Does nothing unless it is a `Set`.
    pub(super) fn apply_to_keys(&self, draft: &mut Draft) -> Result<(), Error> {
        let Self::Set { key, value } = self else {
            return Ok(());
        };
        read::set(key, value, draft)
            .map_err(|error| error.within(format!("set {}", text::excerpt(key, 80))))
    }

    /// Does nothing if it is a `Set`. It depends only on the prefixes that hold its own.
    pub(super) fn apply_to_lists(&self, lists: &mut Lists) {
        let Some((prefix, new)) = self.listing() else {
            return;
        };
        let old = lists.entries.get(&prefix).copied();
        let was = |verdict| old.is_some_and(|old| old.verdict == verdict);
        let is_needed = match new.verdict {
            Verdict::Unlisted => {
                if was(Verdict::Block) {
                    lists.entries.remove(&prefix);
                }
                lists.block_of(prefix).is_some()
            }
            Verdict::Block if lists.allow_wins && was(Verdict::Allow) => false,
            // The kernel lifts an entry by itself when it expires, so it must hold the longer one.
            _ => !old.is_some_and(|old| old.outlasts(&new)),
        };
        if is_needed {
            lists.entries.insert(prefix, new);
        }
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
