//! The list files: sorted ranges of addresses, behind a table that is indexed directly.
//!
//! The addresses between the lowest and the highest that are listed are cut into equal cells,
//! several for each range. One word of the table covers [`CELLS_PER_WORD`] of them. It has a bit
//! for each cell with anything listed, which settles most addresses, and says which few ranges to
//! search for the rest.

use bytemuck::{Pod, Zeroable};

use super::Maps;
use super::prefix_match::Match;
use crate::address::Address;

/// A new list is built beside the one in force.
pub const FILE_SLOTS: u32 = 2;
/// An IPv4 range is one word: its first address, and below that its [`Match`]. An IPv6 range is
/// the two halves of its first address and its [`Match`], each a word.
pub const IPV6_RANGE_WORDS: u32 = 3;
/// Enough for the two million ranges that a million prefixes can make.
pub const SEARCH_STEPS: u32 = 22;
pub const CELLS_PER_WORD: u32 = 32;

/// Where the ranges of the list files are.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FileIndex {
    pub slot: u64,
    pub ipv4: Family,
    pub ipv6: Family,
}

/// Cells go by an address's key: all of an IPv4 address, or the first half of an IPv6 one.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Family {
    pub lowest_key: u64,
    /// A cell is two to this power keys wide.
    pub cell_shift: u64,
    pub cells: u32,
    /// The position of the table's first word.
    pub table: u32,
    /// That of the first range, which starts at the family's lowest address.
    pub ranges: u32,
    pub range_count: u32,
}

/// The upper half of a word of the table: its cells lie within `count` ranges from `first`.
pub fn search_hint(first: u32, count: u32) -> u64 {
    u64::from(count.next_power_of_two().ilog2() << SEARCH_STEPS | first) << CELLS_PER_WORD
}

#[inline(always)]
pub(super) fn find<M: Maps>(maps: &M, index: &FileIndex, address: Address) -> Option<Match> {
    let word = |position| maps.file_word(index.slot as u32, position);
    let [high, low] = address.words.map(u64::from_be);
    let found = if address.is_ipv4() {
        let (family, key) = (&index.ipv4, u64::from(low as u32));
        let wanted = key << 32 | u64::from(u32::MAX);
        let range = last_where(family.candidates(key, word)?, |range| {
            Some(word(family.ranges + range)? <= wanted)
        })?;
        word(family.ranges + range)
    } else {
        let start = |range| index.ipv6.ranges + range * IPV6_RANGE_WORDS;
        let range = last_where(index.ipv6.candidates(high, word)?, |range| {
            let first_high = word(start(range))?;
            Some(first_high < high || first_high == high && word(start(range) + 1)? <= low)
        })?;
        word(start(range) + 2)
    };
    Some(Match(found? as u32))
}

impl Family {
    /// The first range that might hold `key`, and how many might. `None` if it is not listed.
    #[inline(always)]
    fn candidates(&self, key: u64, word: impl Fn(u32) -> Option<u64>) -> Option<(u32, u32)> {
        let cell = key.checked_sub(self.lowest_key)? >> (self.cell_shift % 64);
        if cell >= self.cells.into() {
            return None;
        }
        let entry = word(self.table + cell as u32 / CELLS_PER_WORD)?;
        if entry >> (cell as u32 % CELLS_PER_WORD) & 1 == 0 {
            return None;
        }
        let hint = (entry >> CELLS_PER_WORD) as u32;
        let first = hint % (1 << SEARCH_STEPS);
        let count = 1u32.wrapping_shl(hint >> SEARCH_STEPS);
        Some((first, count.min(self.range_count - first)))
    }
}

/// Bisects for the last of `count` positions that `holds`, given that `first` does.
#[inline(always)]
fn last_where(
    (mut first, mut count): (u32, u32),
    holds: impl Fn(u32) -> Option<bool>,
) -> Option<u32> {
    for _ in 0..SEARCH_STEPS {
        let half = count / 2;
        if half == 0 {
            break;
        }
        if holds(first + half)? {
            first += half;
        }
        count -= half;
    }
    Some(first)
}
