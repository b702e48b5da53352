//! Nested prefixes, flattened into ranges that a bisection can search.

use std::net::IpAddr;

use ipnet::IpNet;
use throttle_common::gate::filter::set_bits;
use throttle_common::gate::listing::{FROM_FILE, Listed, Match};
use throttle_common::gate::ranges::{
    CELLS_PER_WORD, Family, FileIndex, IPV6_RANGE_WORDS, SEARCH_STEPS, search_hint,
};

use crate::policy::{Lists, limits};

const _: () = assert!(2 * limits::MAX_FILE_PREFIXES < 1 << SEARCH_STEPS);

/// With so many, about one in ten of the addresses between scattered prefixes needs a search.
const CELLS_PER_RANGE: u64 = 4;

/// The list files, in the layout that [`throttle_common::gate::ranges`] describes.
#[derive(Default)]
pub struct Ranges {
    pub words: Vec<u64>,
    /// For slot zero.
    pub index: FileIndex,
}

impl Ranges {
    pub fn flatten(lists: &Lists) -> Self {
        let mut words = Vec::new();
        let is_ipv4 = |(prefix, _): &(IpNet, Match)| prefix.addr().is_ipv4();
        sweep(
            matches(lists).filter(is_ipv4),
            u32::MAX.into(),
            |first, found| {
                words.push((first as u64) << 32 | u64::from(found.0));
            },
        );
        let ipv4_ranges = words.len() as u32;
        sweep(
            matches(lists).filter(|it| !is_ipv4(it)),
            u128::MAX,
            |first, found| {
                words.extend([(first >> 64) as u64, first as u64, found.0.into()]);
            },
        );
        let ipv6_ranges = (words.len() as u32 - ipv4_ranges) / IPV6_RANGE_WORDS;
        let (ipv4, ipv4_table) = index(ipv4_ranges, u32::MAX.into(), |range| {
            let word = words[range as usize];
            (u128::from(word >> 32) << 64, word as u32 != 0)
        });
        let (ipv6, ipv6_table) = index(ipv6_ranges, u64::MAX, |range| {
            let at = &words[(ipv4_ranges + range * IPV6_RANGE_WORDS) as usize..];
            (u128::from(at[0]) << 64 | u128::from(at[1]), at[2] != 0)
        });
        let mut place = |family, ranges, table: Vec<u64>| {
            let start = words.len() as u32;
            words.extend(table);
            Family {
                table: start,
                ranges,
                ..family
            }
        };
        let index = FileIndex {
            slot: 0,
            ipv4: place(ipv4, 0, ipv4_table),
            ipv6: place(ipv6, ipv4_ranges, ipv6_table),
        };
        Self { words, index }
    }
}

/// Makes a family's table. `range` gives the first address of each, with its key for the upper
/// half, and whether anything lists it.
fn index(count: u32, last_key: u64, range: impl Fn(u32) -> (u128, bool)) -> (Family, Vec<u64>) {
    let key = |address: u128| (address >> 64) as u64;
    let end = |it: u32| {
        if it + 1 == count {
            last_key
        } else {
            key(range(it + 1).0 - 1)
        }
    };
    let listed = || (0..count).filter(|&it| range(it).1);
    let (Some(first), Some(last)) = (listed().next(), listed().next_back()) else {
        return (Family::default(), Vec::new());
    };
    let lowest_key = key(range(first).0);
    let span = end(last) - lowest_key;
    let most_cells = (u64::from(count) * CELLS_PER_RANGE).next_power_of_two();
    let cell_shift = u64::BITS - (span / most_cells).leading_zeros();
    let cell = |key: u64| ((key - lowest_key) >> cell_shift) as u32;
    let cells = cell(end(last)) + 1;

    let mut table = vec![0; cells.div_ceil(CELLS_PER_WORD) as usize];
    for it in listed() {
        set_bits(
            &mut table,
            CELLS_PER_WORD,
            cell(key(range(it).0))..=cell(end(it)),
        );
    }
    let word_of = |key| cell(key) / CELLS_PER_WORD;
    let (mut from, mut to) = (first, first);
    for (position, word) in (0..).zip(&mut table) {
        while word_of(end(from)) < position {
            from += 1;
        }
        while to < last && word_of(key(range(to + 1).0)) <= position {
            to += 1;
        }
        // The addresses just below the first listed one can share its key.
        let from = if position == 0 {
            from.saturating_sub(1)
        } else {
            from
        };
        // The range after the last listed one can start within its cell.
        *word |= search_hint(from, to - from + 2);
    }
    let family = Family {
        lowest_key,
        cell_shift: cell_shift.into(),
        cells,
        range_count: count,
        ..Family::default()
    };
    (family, table)
}

/// In order of address, and a prefix before those inside it.
fn matches(lists: &Lists) -> impl Iterator<Item = (IpNet, Match)> {
    let found = |prefix, listed: Listed| {
        let found = Match::new(listed as u16 | FROM_FILE, super::bits(prefix));
        let wins = lists.allow_wins && listed == Listed::Allow;
        if wins { found.overriding() } else { found }
    };
    let blocks = (lists.files.block.iter())
        .filter(|it| !lists.is_spared(**it))
        .map(move |&it| (it, found(it, Listed::Block)));
    let allows = (lists.files.allow.iter()).map(move |&it| (it, found(it, Listed::Allow)));
    // Each is a hole in the blocks around it, and in those alone.
    let spared = lists.spared.iter().map(move |it| {
        let allow = lists.files.allow_of(it.network);
        (
            it.network,
            allow.map(|it| found(it, Listed::Allow)).unwrap_or_default(),
        )
    });
    merged(blocks, merged(allows, spared))
}

fn merged(
    left: impl Iterator<Item = (IpNet, Match)>,
    right: impl Iterator<Item = (IpNet, Match)>,
) -> impl Iterator<Item = (IpNet, Match)> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    std::iter::from_fn(move || {
        let first = left.next_if(|left| right.peek().is_none_or(|right| left.0 < right.0));
        first.or_else(|| right.next())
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
            let winner = open.last().filter(|outer| outer.1.is_overriding());
            let found = winner.map_or(found, |outer| outer.1);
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
