//! A bitmap ahead of the trie, so that most addresses never search it.
//!
//! An address has the bit that 18 of its first 32 bits name: the first 18 in IPv4, and in IPv6,
//! where those hardly vary, the last. A prefix sets the bits of all its addresses.

use core::ops::RangeInclusive;

use super::Maps;
use crate::address::{Address, IPV4_PREFIX_OFFSET};

/// 32 KiB for each family. A thousand scattered prefixes set 0.4% of that.
const FAMILY_BITS: u32 = 18;
/// Per generation.
pub const WORDS: u32 = 2 * (1 << FAMILY_BITS) / u64::BITS;

/// False only if no prefix in the trie holds `address`.
#[inline(always)]
pub fn may_hold<M: Maps>(maps: &M, generation: u32, address: Address) -> bool {
    let bit = position(address);
    let word = maps.filter_word(generation * WORDS + bit / u64::BITS);
    word.is_some_and(|word| word >> (bit % u64::BITS) & 1 != 0)
}

/// Adds a prefix, whose length `bits` is of all 128, to the [`WORDS`] of one generation.
pub fn insert(words: &mut [u64], network: Address, bits: u32) {
    let deciding_bits = if network.is_ipv4() {
        IPV4_PREFIX_OFFSET + FAMILY_BITS
    } else {
        u32::BITS
    };
    let count = 1 << deciding_bits.saturating_sub(bits).min(FAMILY_BITS);
    let first = position(network);
    set_bits(words, u64::BITS, first..=first + count - 1);
}

/// In a bitmap that uses the lowest `width` bits of each word.
pub fn set_bits(words: &mut [u64], width: u32, bits: RangeInclusive<u32>) {
    let (mut first, last) = bits.into_inner();
    while first <= last {
        let count = (width - first % width).min(last - first + 1);
        words[(first / width) as usize] |= u64::MAX >> (u64::BITS - count) << (first % width);
        first += count;
    }
}

#[inline(always)]
fn position(address: Address) -> u32 {
    if address.is_ipv4() {
        u32::from_be(address.ipv4_word()) >> (u32::BITS - FAMILY_BITS)
    } else {
        (u64::from_be(address.words[0]) >> 32) as u32 % (1 << FAMILY_BITS) + (1 << FAMILY_BITS)
    }
}
