//! Blocks and allows, by longest prefix. No list file overrules an allow in the trie.
//!
//! Prefixes of the config and of commands are in a trie, where one can be changed at once. Those
//! of list files are flattened into [`ranges`], which take a tenth of a trie's memory.

use core::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

pub use super::prefix_match::Match;
use super::{Maps, feature, filter, ranges};
use crate::address::Address;
use crate::atomic::Word;
use crate::hash::SPREAD;

/// Over both generations: the blocks, allows and overrides, and the proxies.
pub const MAX_PREFIXES: u32 = 2 * (65_536 + 4096);
/// For each CPU.
pub const MEMOS: u32 = 256;

/// How many expired prefixes, one inside the other, a lookup sees through.
const MAX_EXPIRED: u32 = 8;
const TABLE_BITS: u32 = u32::BITS;
/// Marks a [`Listed`] that comes from a list file.
pub const FROM_FILE: u16 = 1 << 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Listed {
    Neither,
    Block,
    Allow,
}

impl Listed {
    #[inline(always)]
    pub fn from_number(number: u32) -> Self {
        match number {
            1 => Self::Block,
            2 => Self::Allow,
            _ => Self::Neither,
        }
    }
}

/// All that prefixes say of one address. Zero is nothing.
#[derive(Clone, Copy, Default)]
pub struct Treatment(pub u32);

impl Treatment {
    #[inline(always)]
    pub fn listed(self) -> Listed {
        Listed::from_number(self.0 & u32::from(FROM_FILE - 1))
    }

    #[inline(always)]
    pub(super) fn is_from_file(self) -> bool {
        self.0 & u32::from(FROM_FILE) != 0
    }

    /// Zero stands for the rates of `[per_source]`.
    #[inline(always)]
    pub fn rate_set(self) -> u16 {
        (self.0 >> 16) as u16
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PrefixTable {
    /// Values are [`Listed`].
    Listings,
    /// Values number sets of rates.
    Overrides,
    /// The allows, while they beat longer blocks.
    WinningAllows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PrefixKey {
    length: u32,
    /// The address family is part of it, so that `::/0` holds no IPv4 address.
    table: u32,
    address: Address,
}

impl PrefixKey {
    /// `bits` are of all 128.
    #[inline(always)]
    pub fn new(table: PrefixTable, generation: u32, address: Address, bits: u32) -> Self {
        Self {
            length: TABLE_BITS + bits,
            table: (table as u32) << 2 | u32::from(address.is_ipv4()) << 1 | generation,
            address,
        }
    }

    pub fn generation(&self) -> u32 {
        self.table & 1
    }

    /// `None` for a key that is too short to match anything.
    pub fn bits(&self) -> Option<u32> {
        self.length.checked_sub(TABLE_BITS)
    }

    /// The key of the enclosing prefix of this length.
    #[must_use]
    pub fn widened(self, bits: u32) -> Self {
        Self {
            length: TABLE_BITS + bits,
            address: self.address.masked(bits),
            ..self
        }
    }
}

/// Within a table, in the order of a policy's lists, so that sorting them costs one pass.
impl Ord for PrefixKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |key: &Self| (key.table, key.address.words.map(u64::from_be), key.length);
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for PrefixKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PrefixEntry {
    /// In halves, since the trie aligns its values to four bytes.
    expires_ns: [u32; 2],
    value: u16,
    bits: u16,
}

impl PrefixEntry {
    pub fn new(value: u16, bits: u32, expires_ns: u64) -> Self {
        Self {
            expires_ns: [(expires_ns >> 32) as u32, expires_ns as u32],
            value,
            bits: bits as u16,
        }
    }

    #[inline(always)]
    fn found(&self) -> Match {
        Match::new(self.value, self.bits.into())
    }

    #[inline(always)]
    fn expires_ns(&self) -> u64 {
        u64::from(self.expires_ns[0]) << 32 | u64::from(self.expires_ns[1])
    }
}

/// A busy CPU's note of an address's [`Treatment`], good until the next tick or policy.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Memo {
    address: [Word; 2],
    stamp: Word,
    treatment: Word,
}

impl Memo {
    /// A sender who makes two addresses share a memo gains only the cost of a search.
    #[inline(always)]
    pub(super) fn index(address: Address) -> u32 {
        let mixed = (address.words[0] ^ address.words[1]).wrapping_mul(SPREAD);
        (mixed >> (u64::BITS - MEMOS.ilog2())) as u32
    }

    #[inline(always)]
    pub(super) fn get(&self, address: Address, stamp: u64) -> Option<Treatment> {
        let words = [self.address[0].load(), self.address[1].load()];
        (Address { words } == address && self.stamp.load() == stamp)
            .then(|| Treatment(self.treatment.load() as u32))
    }

    #[inline(always)]
    pub(super) fn set(&self, address: Address, stamp: u64, treatment: Treatment) {
        self.address[0].store(address.words[0]);
        self.address[1].store(address.words[1]);
        self.stamp.store(stamp);
        self.treatment.store(treatment.0.into());
    }
}

/// A client behind NAT64 has two addresses, and the longest prefix over either decides.
#[inline(always)]
pub fn treatment<M: Maps>(maps: &M, address: Address, generation: u32, now_ns: u64) -> Treatment {
    let [mut listed, mut rates] = maps.matches(address, generation, now_ns);
    if address.is_nat64() {
        let embedded = maps.matches(address.without_nat64(), generation, now_ns);
        listed = embedded[0].unless_outranked(listed);
        rates = embedded[1].unless_outranked(rates);
    }
    Treatment(u32::from(rates.value()) << 16 | u32::from(listed.value()))
}

/// The block or allow that decides, and the override that does.
#[inline(always)]
pub fn matches<M: Maps>(maps: &M, address: Address, generation: u32, now_ns: u64) -> [Match; 2] {
    let [mut listed, mut rates] = [Match::default(); 2];
    let Some(rules) = maps.rules(generation) else {
        return [listed, rates];
    };
    if rules.has(feature::TRIE) && filter::may_hold(maps, generation, address) {
        let key = |table| PrefixKey::new(table, generation, address, 128);
        if rules.has(feature::ALLOW_WINS)
            && let Some(allow) = in_trie(maps, key(PrefixTable::WinningAllows), now_ns)
        {
            return [allow.overriding(), rates];
        }
        if rules.has(feature::LISTED_PREFIXES) {
            listed = in_trie(maps, key(PrefixTable::Listings), now_ns).unwrap_or_default();
        }
        if rules.has(feature::OVERRIDES) {
            rates = (maps.prefix(&key(PrefixTable::Overrides))).map_or(rates, PrefixEntry::found);
        }
    }
    if rules.has(feature::LIST_FILES) && listed.value() != Listed::Allow as u16 {
        let filed = ranges::find(maps, &rules.files, address);
        listed = listed.unless_outranked(filed.unwrap_or_default());
    }
    [listed, rates]
}

/// Expiry is checked here, so that it needs no daemon.
#[inline(always)]
fn in_trie<M: Maps>(maps: &M, mut key: PrefixKey, now_ns: u64) -> Option<Match> {
    for _ in 0..=MAX_EXPIRED {
        let entry = maps.prefix(&key)?;
        if now_ns < entry.expires_ns() {
            return Some(entry.found());
        }
        key.length = TABLE_BITS + u32::from(entry.bits) - 1;
    }
    None
}
