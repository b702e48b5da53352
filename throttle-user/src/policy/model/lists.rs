//! Blocked and allowed prefixes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::values::keywords;

/// The longest prefix that holds an address decides, and of equals the one in `entries`. But no
/// file overrules an allow in `entries` or blocks what is `spared`, and see `allow_wins`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists {
    /// The same `Arc` for as long as the files hold the same prefixes, so `Arc::ptr_eq` tells
    /// whether the large table needs writing again.
    pub files: Arc<ListFiles>,
    pub file_faults: Vec<ListFault>,
    /// In order, and none inside another.
    pub spared: Vec<Spared>,
    /// From `block`, `allow` and run-time changes.
    pub entries: BTreeMap<IpNet, Listing>,
    /// Whether an allowed prefix beats the blocks inside it too.
    pub allow_wins: bool,
}

/// A list file that is not in force as it now stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListFault {
    pub file: String,
    /// The first bad one, unless the fault is with the whole file.
    pub line: Option<usize>,
    /// The place, the cause, and what is in force instead.
    pub message: String,
}

/// A network that stays reachable although a list file blocks it, or a part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spared {
    pub network: IpNet,
    /// Otherwise it is the host's own.
    pub is_proxy: bool,
    /// The first entry of the files that overlaps it.
    pub entry: IpNet,
}

impl fmt::Display for Spared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { network, entry, .. } = self;
        let whose = if self.is_proxy {
            "the proxy"
        } else {
            "this host's own"
        };
        write!(
            formatter,
            "{whose} {network} stays reachable, although `block_files` holds {entry}"
        )
    }
}

/// The contents of `block_files` and `allow_files`: sorted, with no prefix twice or in both.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ListFiles {
    pub block: Vec<IpNet>,
    pub allow: Vec<IpNet>,
}

impl ListFiles {
    /// The longest allow that holds all of `inner`.
    pub fn allow_of(&self, inner: IpNet) -> Option<IpNet> {
        longest(&self.allow, inner)
    }

    fn blocks_within(&self, outer: IpNet) -> impl Iterator<Item = IpNet> {
        // Prefixes sort by address and then by length, so those within one come right after it.
        let rest = &self.block[self.block.partition_point(|it| *it < outer)..];
        rest.iter()
            .copied()
            .take_while(move |it| outer.contains(it))
    }
}

/// `inner`, and then each prefix that holds it.
fn widening(inner: IpNet) -> impl Iterator<Item = IpNet> {
    std::iter::successors(Some(inner), IpNet::supernet)
}

fn longest(sorted: &[IpNet], inner: IpNet) -> Option<IpNet> {
    widening(inner).find(|prefix| sorted.binary_search(prefix).is_ok())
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
        let inner = inner.into().trunc();
        let is_allow = |(_, listing): &(IpNet, Listing)| listing.verdict == Verdict::Allow;
        let entries = || widening(inner).filter_map(|it| Some((it, *self.entries.get(&it)?)));
        let filed = |prefix: Option<IpNet>, verdict| Some((prefix?, Listing::lasting(verdict)));
        let allow = filed(self.files.allow_of(inner), Verdict::Allow);
        if self.allow_wins
            && let Some(winner) = entries().find(is_allow).or(allow)
        {
            return Some(winner);
        }
        let entry = entries().next();
        let block = longest(&self.files.block, inner).filter(|_| !self.is_spared(inner));
        // Of equals, the last is taken.
        let all = [filed(block, Verdict::Block), allow, entry]
            .into_iter()
            .flatten();
        (entry.filter(is_allow)).or_else(|| all.max_by_key(|(prefix, _)| prefix.prefix_len()))
    }

    /// Whether no list file may block any of `inner`.
    pub fn is_spared(&self, inner: IpNet) -> bool {
        let before = &self.spared[..self.spared.partition_point(|it| it.network <= inner)];
        before.last().is_some_and(|it| it.network.contains(&inner))
    }

    /// Keeps the list files from blocking these, and notes where they would have.
    pub(in crate::policy) fn spare(&mut self, own: &BTreeSet<IpNet>, proxies: &[IpNet]) {
        let own = own.iter().map(|network| (*network, false));
        let mut all: Vec<_> = own.chain(proxies.iter().map(|it| (*it, true))).collect();
        all.sort_unstable();
        all.dedup_by(|(inner, _), (outer, _)| outer.contains(&*inner));
        let files = &self.files;
        let overlap = |(network, is_proxy)| {
            let entry =
                longest(&files.block, network).or_else(|| files.blocks_within(network).next())?;
            Some(Spared {
                network,
                is_proxy,
                entry,
            })
        };
        self.spared = all.into_iter().filter_map(overlap).collect();
    }

    /// The block that decides about all of `inner`, if a block does.
    pub fn block_of(&self, inner: IpNet) -> Option<IpNet> {
        let (prefix, listing) = self.lookup(inner)?;
        (listing.verdict == Verdict::Block).then_some(prefix)
    }

    /// The blocks in force that lie within `outer`, which has no host bits.
    pub fn blocks_within(&self, outer: IpNet) -> impl Iterator<Item = IpNet> {
        let entries = self.entries.range(outer..).map(|(prefix, _)| *prefix);
        let files = self.files.blocks_within(outer);
        (entries.take_while(move |prefix| outer.contains(prefix)))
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
