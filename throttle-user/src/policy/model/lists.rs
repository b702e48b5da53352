//! Blocked and allowed prefixes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;

use super::values::keywords;

/// The longest prefix that holds an address decides. For the same prefix, `entries` wins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists {
    /// The same `Arc` for as long as the files hold the same prefixes, so `Arc::ptr_eq` tells
    /// whether the large table needs writing again.
    pub files: Arc<ListFiles>,
    /// Those of no length, as a failed download leaves them.
    pub empty_files: Vec<PathBuf>,
    /// From `block`, `allow` and run-time changes.
    pub entries: BTreeMap<IpNet, Listing>,
    /// Whether an allowed prefix beats the blocks inside it too.
    pub allow_wins: bool,
}

/// The contents of `block_files` and `allow_files`: sorted, with no prefix twice or in both.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ListFiles {
    pub block: Vec<IpNet>,
    pub allow: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub verdict: Verdict,
    pub expires: Option<SystemTime>,
}

keywords! {
    Verdict {
        Block = "block",
        /// Exempt from the gate's limits.
        Allow = "allow",
        /// A hole that `unblock` made in a block: treated like any address that is in no list.
        Unlisted = "unlisted",
    }
}

impl Lists {
    /// The longest listed prefix that holds all of `inner`.
    pub fn lookup(&self, inner: impl Into<IpNet>) -> Option<(IpNet, Listing)> {
        std::iter::successors(Some(inner.into().trunc()), IpNet::supernet)
            .find_map(|prefix| Some((prefix, self.exactly(&prefix)?)))
    }

    /// When the next entry lapses, and so when the policy should be merged again.
    pub fn next_expiry(&self) -> Option<SystemTime> {
        self.entries
            .values()
            .filter_map(|listing| listing.expires)
            .min()
    }

    pub(in crate::policy) fn exactly(&self, prefix: &IpNet) -> Option<Listing> {
        self.entries.get(prefix).copied().or_else(|| {
            [
                (&self.files.block, Verdict::Block),
                (&self.files.allow, Verdict::Allow),
            ]
            .into_iter()
            .find(|(list, _)| list.binary_search(prefix).is_ok())
            .map(|(_, verdict)| Listing {
                verdict,
                expires: None,
            })
        })
    }
}
