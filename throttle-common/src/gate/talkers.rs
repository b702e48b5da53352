//! Counts the traffic of the sources that send the most.
//!
//! A source gets an entry with its first packet while there is room. After that, one in
//! [`CONTEST_ODDS`] of the packets without an entry contends for the lightest of four, so a flood
//! reads only the small array of tags, and a heavy source gets in after about that many packets.

use bytemuck::Zeroable;

use super::{Arrival, Maps, Tally, Verdict};
use crate::address::Address;
use crate::atomic::Word;
use crate::hash::SPREAD;

/// Each is a word of [`LANES`] tags; a tag of zero marks a free entry.
pub const SETS: u32 = 2048;
pub const LANES: u32 = 4;
pub const ENTRIES: u32 = SETS * LANES;

const CONTEST_ODDS: u64 = 32;
/// An entry's weight halves with every 8.6 s of silence.
const HALF_LIFE_SHIFT: u32 = 33;
/// So many bytes weigh as much as a packet.
const BYTES_PER_WEIGHT: u64 = 512;

const TAG_BITS: u32 = 16;
const EVERY_LANE: u64 = 0x0001_0001_0001_0001;

#[derive(Zeroable)]
#[repr(C)]
pub struct Talker {
    source: [Word; 2],
    pub passed: Tally,
    pub dropped: Tally,
    pub seen_ns: Word,
    /// The time of the last drop, with its verdict for the lowest byte.
    last_drop: Word,
}

pub struct Sighting {
    pub source: Address,
    pub hash: u64,
    pub now_ns: u64,
    /// Differs from packet to packet.
    pub count: u64,
}

impl Sighting {
    #[inline(always)]
    fn set(&self) -> u32 {
        self.hash as u32 % SETS
    }

    /// In every lane.
    #[inline(always)]
    fn tag(&self) -> u64 {
        (self.hash >> (u64::BITS - TAG_BITS) | 1) * EVERY_LANE
    }

    #[inline(always)]
    fn roll(&self) -> u64 {
        self.hash.wrapping_add(self.count).wrapping_mul(SPREAD)
    }

    #[inline(always)]
    fn contends(&self) -> bool {
        self.roll() <= u64::MAX / CONTEST_ODDS
    }
}

/// The bits of a set's word that hold the tag of the entry at `index`.
#[inline(always)]
pub fn tag_mask(index: u32) -> u64 {
    0xffff << (index % LANES * TAG_BITS)
}

/// The source's entry, if it has one or wins one.
#[inline(always)]
pub(super) fn entry<'a, M: Maps>(maps: &'a M, sighting: &Sighting) -> Option<&'a Talker> {
    let tags = maps.talker_tags(sighting.set())?.load();
    if let Some(lane) = first_zero_lane(tags ^ sighting.tag()) {
        let talker = maps.talker(sighting.set() * LANES + lane)?;
        if talker.source() == sighting.source {
            return Some(talker);
        }
    }
    if !sighting.contends() && first_zero_lane(tags).is_none() {
        return None;
    }
    maps.talker(maps.claim_talker(sighting)?)
}

/// Gives a source that has no entry a free one, or one that it wins. Returns its index.
#[inline(always)]
pub fn claim<M: Maps>(maps: &M, sighting: &Sighting) -> Option<u32> {
    let (set, tag, roll) = (sighting.set(), sighting.tag(), sighting.roll());
    let word = maps.talker_tags(set)?;
    let tags = word.load();
    let index = if let Some(lane) = first_zero_lane(tags ^ tag) {
        // Two sources with one tag can only contend for the one entry.
        let weight = maps.talker(set * LANES + lane)?.weight(sighting.now_ns);
        (sighting.contends() && yields(weight, roll)).then_some(set * LANES + lane)?
    } else if let Some(lane) = first_zero_lane(tags) {
        set * LANES + lane
    } else {
        let (index, weight) = lightest(maps, set, sighting.now_ns)?;
        yields(weight, roll).then_some(index)?
    };
    let talker = maps.talker(index)?;
    let mask = tag_mask(index);
    word.compare_exchange(tags, tags & !mask | tag & mask)
        .ok()?;
    talker.start(sighting.source);
    Some(index)
}

/// The chance is that of one more packet among those that the entry has counted.
#[inline(always)]
fn yields(weight: u64, roll: u64) -> bool {
    (roll >> 16).is_multiple_of(weight / CONTEST_ODDS + 1)
}

#[inline(always)]
fn lightest<M: Maps>(maps: &M, set: u32, now_ns: u64) -> Option<(u32, u64)> {
    let mut lightest = (0, u64::MAX);
    for lane in 0..LANES {
        // Or LLVM reads all four entries first, and keeps them on the stack.
        let weight = core::hint::black_box(maps.talker(set * LANES + lane)?.weight(now_ns));
        if weight < lightest.1 {
            lightest = (set * LANES + lane, weight);
        }
    }
    Some(lightest)
}

/// Tests all four lanes at once, and finds the lane without a branch to mispredict.
#[inline(always)]
fn first_zero_lane(lanes: u64) -> Option<u32> {
    const LANE_NUMBERS: u64 = 0x0000_0001_0002_0003;
    let zeros = (lanes.wrapping_sub(EVERY_LANE) & !lanes) >> (TAG_BITS - 1) & EVERY_LANE;
    let first = zeros & zeros.wrapping_neg();
    (zeros != 0).then_some((first.wrapping_mul(LANE_NUMBERS) >> (u64::BITS - TAG_BITS)) as u32)
}

impl Talker {
    #[inline(always)]
    pub fn source(&self) -> Address {
        Address {
            words: [self.source[0].load(), self.source[1].load()],
        }
    }

    /// Why and when a packet was last dropped.
    pub fn last_drop(&self) -> Option<(Verdict, u64)> {
        let word = self.last_drop.load();
        let verdict = *Verdict::ALL.get(usize::from(word as u8))?;
        (verdict != Verdict::Pass).then_some((verdict, word))
    }

    #[inline(always)]
    pub(super) fn record(&self, verdict: Verdict, arrival: &Arrival, now_ns: u64) {
        let tally = if verdict == Verdict::Pass {
            &self.passed
        } else {
            self.last_drop.store(now_ns & !0xff | verdict as u64);
            &self.dropped
        };
        tally.packets.add(arrival.segments.into());
        tally.bytes.add(arrival.bytes.into());
        self.seen_ns.store(now_ns);
    }

    #[inline(always)]
    fn start(&self, source: Address) {
        for tally in [&self.passed, &self.dropped] {
            tally.packets.store(0);
            tally.bytes.store(0);
        }
        self.last_drop.store(0);
        self.source[0].store(source.words[0]);
        self.source[1].store(source.words[1]);
    }

    #[inline(always)]
    fn weight(&self, now_ns: u64) -> u64 {
        let packets = self.passed.packets.load() + self.dropped.packets.load();
        let bytes = self.passed.bytes.load() + self.dropped.bytes.load();
        let halvings = now_ns.saturating_sub(self.seen_ns.load()) >> HALF_LIFE_SHIFT;
        (packets + bytes / BYTES_PER_WEIGHT) >> halvings.min(63)
    }
}
