//! Blocked and allowed prefixes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;

use super::values::keywords;

/// The longest prefix that holds an address decides, unless `allow_wins`. For the same prefix, `entries` wins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists {
    /// The same `Arc` for as long as the files hold the same prefixes, so `Arc::ptr_eq` tells
    /// whether the large table needs writing again.
    pub files: Arc<ListFiles>,
    /// What looked like a slip in the files.
    pub file_warnings: Vec<String>,
    /// From `block`, `allow` and run-time changes.
    pub entries: BTreeMap<IpNet, Listing>,
    /// Whether an allowed prefix beats the blocks inside it too.
    pub allow_wins: bool,
    /// Whether the config chose `allow_wins`, so that it needs no warning.
    pub is_allow_wins_stated: bool,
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

impl Listing {
    pub const fn lasting(verdict: Verdict) -> Self {
        Self {
            verdict,
            expires: None,
        }
    }

    /// Whether it has the verdict of `other`, and for at least as long.
    pub fn outlasts(&self, other: &Self) -> bool {
        let ends_no_sooner = |end| other.expires.is_some_and(|other| other <= end);
        self.verdict == other.verdict && self.expires.is_none_or(ends_no_sooner)
    }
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
    /// The listed prefix that decides about all of `inner`.
    pub fn lookup(&self, inner: impl Into<IpNet>) -> Option<(IpNet, Listing)> {
        let mut wider = std::iter::successors(Some(inner.into().trunc()), IpNet::supernet);
        let allow = |prefix: IpNet| {
            let entry = self.entries.get(&prefix).copied();
            let in_file = || {
                self.files
                    .allow
                    .binary_search(&prefix)
                    .ok()
                    .map(|_| Listing::lasting(Verdict::Allow))
            };
            Some((
                prefix,
                entry
                    .filter(|it| it.verdict == Verdict::Allow)
                    .or_else(in_file)?,
            ))
        };
        let winner = self.allow_wins.then(|| wider.clone().find_map(allow));
        winner
            .flatten()
            .or_else(|| wider.find_map(|prefix| Some((prefix, self.exactly(&prefix)?))))
    }

    /// The block that decides about all of `inner`, if a block does.
    pub fn block_of(&self, inner: IpNet) -> Option<IpNet> {
        let (prefix, listing) = self.lookup(inner)?;
        (listing.verdict == Verdict::Block).then_some(prefix)
    }

    /// The blocks in force that lie within `outer`, which has no host bits.
    pub fn blocks_within(&self, outer: IpNet) -> impl Iterator<Item = IpNet> {
        // Prefixes sort by address and then by length, so those within one come right after it.
        let is_within = move |prefix: &IpNet| outer.contains(prefix);
        let entries = self.entries.range(outer..).map(|(prefix, _)| *prefix);
        let files = &self.files.block[self.files.block.partition_point(|it| *it < outer)..];
        let files = files.iter().copied().take_while(is_within);
        (entries.take_while(is_within))
            .chain(files.filter(|prefix| !self.entries.contains_key(prefix)))
            .filter(|prefix| self.block_of(*prefix) == Some(*prefix))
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
            .map(|(_, verdict)| Listing::lasting(verdict))
        })
    }
}
