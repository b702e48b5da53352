//! Counts the traffic of the sources that send the most.
//!
//! A source gets an entry with its first packet while there is room. After that, one in
//! [`CONTEST_ODDS`] of the packets without an entry contends for the lightest of four, so a flood
//! reads only the small array of tags, and a heavy source gets in after about that many packets.
//!
//! A busy CPU looks at one packet in [`SAMPLE_ODDS`], and counts it that many times.

use core::hint::cold_path;

use bytemuck::Zeroable;

use super::pace::Roll;
use super::{Arrival, Maps, Tally, Verdict, feature};
use crate::address::Address;
use crate::atomic::Word;

/// Each is a word of [`LANES`] tags; a tag of zero marks a free entry.
pub const SETS: u32 = 2048;
pub const LANES: u32 = 4;
pub const ENTRIES: u32 = SETS * LANES;

/// A source of 100,000 packets a second is then counted to about 1% within ten seconds.
pub const SAMPLE_ODDS: u32 = 128;
const CONTEST_ODDS: u64 = 32;
/// An entry's weight halves with every 8.6 s of silence.
const HALF_LIFE_SHIFT: u32 = 33;
/// So many bytes weigh as much as a packet.
const BYTES_PER_WEIGHT: u64 = 512;

const ONLY_COUNTED: u64 = 0x80;

const TAG_BITS: u32 = 16;
const EVERY_LANE: u64 = 0x0001_0001_0001_0001;

#[derive(Zeroable)]
#[repr(C)]
pub struct Talker {
    source: [Word; 2],
    pub passed: Tally,
    pub dropped: Tally,
    /// What a dry run only counted. It is in neither of the others.
    pub would_drop: Tally,
    /// When it got this entry.
    pub since_ns: Word,
    pub seen_ns: Word,
    /// The time of the last drop, with its verdict and [`ONLY_COUNTED`] for the lowest byte.
    last_drop: Word,
}

struct Sighting {
    source: Address,
    hash: u64,
    now_ns: u64,
    /// How many packets this one stands for.
    times: u64,
    random: u64,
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

    /// A sample has been through longer odds already.
    #[inline(always)]
    fn contends(&self) -> bool {
        self.times > 1 || self.random <= u64::MAX / CONTEST_ODDS
    }

    /// The chance is that of one more packet among those that the entry has counted.
    #[inline(always)]
    fn displaces(&self, weight: u64) -> bool {
        u64::from((self.random >> 24) as u32)
            .is_multiple_of(weight / CONTEST_ODDS.max(self.times) + 1)
    }
}

/// The bits of a set's word that hold the tag of the entry at `index`.
#[inline(always)]
pub fn tag_mask(index: u32) -> u64 {
    0xffff << (index % LANES * TAG_BITS)
}

#[inline(always)]
pub(super) fn is_sampled(roll: Roll) -> bool {
    roll.0 <= u32::MAX / SAMPLE_ODDS
}

/// Counts a packet that [`is_sampled`], if its source has an entry or wins one.
#[inline(always)]
pub fn count<M: Maps>(
    maps: &M,
    arrival: &Arrival,
    verdict: Verdict,
    roll: Roll,
    now_ns: u64,
) -> Option<()> {
    let (rules, cpu) = (maps.rules(maps.state()?.generation())?, maps.cpu()?);
    let source = rules.source_of(arrival.remote);
    let mut times = 1;
    if !roll.is_exact() {
        times = SAMPLE_ODDS.into();
        cpu.counters.sampled_at_ns.store(now_ns);
    }
    let sighting = Sighting {
        source,
        hash: rules.hash(source),
        now_ns,
        times,
        random: cpu.pace.random(),
    };
    let is_dry_run = rules.has(feature::DRY_RUN);
    entry(maps, &sighting)?.record(verdict, is_dry_run, arrival, &sighting);
    Some(())
}

#[inline(always)]
fn entry<'a, M: Maps>(maps: &'a M, sighting: &Sighting) -> Option<&'a Talker> {
    let (set, tag) = (sighting.set(), sighting.tag());
    let word = maps.talker_tags(set)?;
    let tags = word.load();
    let tagged = first_zero_lane(tags ^ tag);
    if let Some(lane) = tagged
        && let Some(talker) = maps.talker(set * LANES + lane)
        && talker.source() == sighting.source
    {
        return Some(talker);
    }
    cold_path();
    let index = if let Some(lane) = tagged {
        let talker = maps.talker(set * LANES + lane)?;
        // Two sources with one tag can only contend for the one entry.
        let wins = sighting.contends() && sighting.displaces(talker.weight(sighting.now_ns));
        wins.then_some(set * LANES + lane)?
    } else if let Some(lane) = first_zero_lane(tags) {
        set * LANES + lane
    } else if sighting.contends() {
        let (index, weight) = lightest(maps, set, sighting.now_ns)?;
        sighting.displaces(weight).then_some(index)?
    } else {
        return None;
    };
    let talker = maps.talker(index)?;
    let mask = tag_mask(index);
    word.compare_exchange(tags, tags & !mask | tag & mask)
        .ok()?;
    talker.start(sighting);
    Some(talker)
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

    #[inline(always)]
    pub fn packets(&self) -> u64 {
        self.passed.packets.load() + self.dropped.packets.load() + self.would_drop.packets.load()
    }

    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.passed.bytes.load() + self.dropped.bytes.load() + self.would_drop.bytes.load()
    }

    /// Why and when a packet was last dropped, and whether a dry run only counted it.
    pub fn last_drop(&self) -> Option<(Verdict, u64, bool)> {
        let word = self.last_drop.load();
        let verdict = *Verdict::ALL.get((word % ONLY_COUNTED) as usize)?;
        (verdict != Verdict::Pass).then_some((verdict, word, word & ONLY_COUNTED != 0))
    }

    #[inline(always)]
    fn record(&self, verdict: Verdict, is_dry_run: bool, arrival: &Arrival, sighting: &Sighting) {
        let Sighting { now_ns, times, .. } = *sighting;
        let last_drop = now_ns & !0xff | verdict as u64;
        let tally = if verdict == Verdict::Pass {
            &self.passed
        } else if is_dry_run {
            self.last_drop.store(last_drop | ONLY_COUNTED);
            &self.would_drop
        } else {
            self.last_drop.store(last_drop);
            &self.dropped
        };
        tally.packets.add(u64::from(arrival.segments) * times);
        tally.bytes.add(u64::from(arrival.bytes) * times);
        self.seen_ns.store(now_ns);
    }

    #[inline(always)]
    fn start(&self, sighting: &Sighting) {
        for tally in [&self.passed, &self.dropped, &self.would_drop] {
            tally.packets.store(0);
            tally.bytes.store(0);
        }
        self.last_drop.store(0);
        self.since_ns.store(sighting.now_ns);
        self.source[0].store(sighting.source.words[0]);
        self.source[1].store(sighting.source.words[1]);
    }

    #[inline(always)]
    fn weight(&self, now_ns: u64) -> u64 {
        let halvings = now_ns.saturating_sub(self.seen_ns.load()) >> HALF_LIFE_SHIFT;
        (self.packets() + self.bytes() / BYTES_PER_WEIGHT) >> halvings.min(63)
    }
}
