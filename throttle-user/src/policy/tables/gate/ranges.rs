//! Nested prefixes, flattened into ranges that a bisection can search.

use std::net::IpAddr;

use ipnet::IpNet;
use throttle_common::gate::listing::{FileIndex, IPV6_RANGE_WORDS, Listed, Match, SEARCH_STEPS};

use crate::policy::{ListFiles, limits};

const _: () = assert!(2 * limits::MAX_FILE_PREFIXES < 1 << SEARCH_STEPS);

/// The list files, in the layout that [`IPV6_RANGE_WORDS`] describes.
#[derive(Default)]
pub struct Ranges {
    pub words: Vec<u64>,
    /// For slot zero.
    pub index: FileIndex,
}

impl Ranges {
    pub fn flatten(files: &ListFiles, allow_wins: bool) -> Self {
        let ranked = |(prefix, listed): (IpNet, Listed)| {
            let found = Match::new(listed as u16, super::bits(prefix));
            let wins = allow_wins && listed == Listed::Allow;
            (prefix, if wins { found.overriding() } else { found })
        };
        let mut words = Vec::new();
        let is_ipv4 = |(prefix, _): &(IpNet, Listed)| prefix.addr().is_ipv4();
        sweep(
            merged(files).filter(is_ipv4).map(ranked),
            u32::MAX.into(),
            |first, found| {
                words.push((first as u64) << 32 | u64::from(found.0));
            },
        );
        let ipv4_ranges = words.len() as u32;
        sweep(
            merged(files).filter(|it| !is_ipv4(it)).map(ranked),
            u128::MAX,
            |first, found| {
                words.extend([(first >> 64) as u64, first as u64, found.0.into()]);
            },
        );
        let index = FileIndex {
            slot: 0,
            ipv4_ranges,
            ipv6_ranges: (words.len() as u32 - ipv4_ranges) / IPV6_RANGE_WORDS,
        };
        Self { words, index }
    }
}

/// In order of address, and a prefix before those inside it.
fn merged(files: &ListFiles) -> impl Iterator<Item = (IpNet, Listed)> {
    let (mut blocks, mut allows) = (files.block.iter().peekable(), files.allow.iter().peekable());
    std::iter::from_fn(move || {
        let block = blocks.next_if(|block| allows.peek().is_none_or(|allow| block < allow));
        let block = block.map(|&prefix| (prefix, Listed::Block));
        block.or_else(|| Some((*allows.next()?, Listed::Allow)))
    })
}

/// Emits the first address of each range in `0..=highest`, with the prefix that decides there.
fn sweep(
    prefixes: impl Iterator<Item = (IpNet, Match)>,
    highest: u128,
    mut emit: impl FnMut(u128, Match),
) {
    // A range is held back until the next begins, since another may begin at the same address.
    let mut pending = (0, Match::default());
    let mut begin = |first: u128, found: Match| {
        if first != pending.0 {
            emit(pending.0, pending.1);
        }
        pending = (first, found);
    };
    let mut open: Vec<(u128, Match)> = Vec::new();
    for next in prefixes.map(Some).chain([None]) {
        let first = next.map_or(highest, |(prefix, _)| number(prefix.network()));
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < first) {
            begin(
                last + 1,
                open.last().map_or_else(Match::default, |outer| outer.1),
            );
        }
        if let Some((prefix, found)) = next {
            let found = open
                .last()
                .map_or(found, |outer| found.unless_outranked(outer.1));
            begin(first, found);
            open.push((number(prefix.broadcast()), found));
        }
    }
    emit(pending.0, pending.1);
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
