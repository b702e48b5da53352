//! A CPU's clock, and whether that CPU is busy enough to sample.
//!
//! Reading the time, and writing memory that other CPUs read, cost more than all the rest of a
//! packet. So a CPU reads the time once in each timer tick, and once it has seen
//! [`EXACT_PACKETS`] in a tick it makes some writes for only a random few of the rest, and of
//! the next tick's. CPUs share their ticks, so an exact start of each would have all write at once.

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};

use super::{Maps, State};
use crate::atomic::Word;

/// Half a million a second at 250 ticks a second: about all that a CPU's stack could take.
pub const EXACT_PACKETS: u64 = 2048;

/// Knuth's, for a linear congruential generator of 64 bits.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;

/// One CPU's own.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Pace {
    tick: Word,
    /// The time of the first packet in that tick.
    tick_ns: Word,
    packets_in_tick: Word,
    /// How many of them are exact.
    exact_packets: Word,
    random: Word,
}

impl Pace {
    /// Unless `precise`, it may lag by a tick.
    #[inline(always)]
    pub(super) fn now_ns<M: Maps>(&self, maps: &M, state: &State, precise: bool) -> u64 {
        let tick = maps.tick();
        if tick == self.tick.load() && !precise {
            return self.tick_ns.load();
        }
        cold_path();
        // A stopped clock has no ticks, so every packet is the first of one.
        let (tick, now_ns) = match state.stopped_clock_ns.load() {
            0 => (tick, maps.now_ns()),
            stopped_ns => (0, stopped_ns),
        };
        if tick == 0 || tick != self.tick.load() {
            let was_busy = tick == self.tick.load().wrapping_add(1)
                && self.packets_in_tick.load() > EXACT_PACKETS;
            (self.exact_packets).store(if was_busy { 0 } else { EXACT_PACKETS });
            self.tick.store(tick);
            self.tick_ns.store(now_ns);
            self.packets_in_tick.store(0);
            // So that no sender can foresee which packets are sampled.
            self.random.add_unlocked(now_ns);
        }
        now_ns
    }

    /// Counts a packet, and rolls for it.
    #[inline(always)]
    pub(super) fn roll(&self) -> Roll {
        let packets = self.packets_in_tick.load();
        self.packets_in_tick.store(packets + 1);
        if packets < self.exact_packets.load() {
            return Roll::EXACT;
        }
        Roll((self.random() >> 32) as u32 | 1)
    }

    /// Its high bits are the random ones.
    #[inline(always)]
    pub(super) fn random(&self) -> u64 {
        let random = self.random.load().wrapping_mul(MULTIPLIER).wrapping_add(1);
        self.random.store(random);
        random
    }

    #[inline(always)]
    pub(super) fn tick(&self) -> u64 {
        self.tick.load()
    }
}

/// A packet's luck, as a fraction of 2³². The lower it is, the more is written for the packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Roll(pub u32);

impl Roll {
    /// That of every packet on a CPU that is not busy: it wins at any odds.
    pub const EXACT: Self = Self(0);

    #[inline(always)]
    pub fn is_exact(self) -> bool {
        self.0 == 0
    }

    /// True for `part` in `whole` of all rolls.
    #[inline(always)]
    pub fn wins(self, part: u64, whole: u32) -> bool {
        (u64::from(self.0) * u64::from(whole)) >> 32 < part
    }
}
