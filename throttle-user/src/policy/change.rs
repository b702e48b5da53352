//! Changes made at run time: the top layer.

use std::fmt;
use std::time::SystemTime;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::text;

/// None holds a secret: `set` refuses tenants' keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// `key` is a path such as `service.api.limit`; `value` is TOML, or text without its quotes.
    Set { key: String, value: String },
    Block {
        prefix: IpNet,
        #[serde(default, with = "humantime_serde")]
        expires: Option<SystemTime>,
    },
    /// Lifts the blocks on all of `prefix` that lower layers and earlier changes made.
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

    /// Whether both are about the same key or prefix, so that `earlier` need not be kept.
    pub fn replaces(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Set { key, .. }, Self::Set { key: earlier, .. }) => key == earlier,
            _ => self.prefix() == earlier.prefix(),
        }
    }
}

/// As the command that makes it.
impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { key, value } => {
                let secret = key.contains("keys") || value.contains("keys");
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
