//! The buckets of every budget, in two fixed arrays.
//!
//! A bucket that is full holds no information, so it takes room only while it is in debt: a source
//! that sends one packet, for the time that it takes to earn one. The near array fits in a CPU's
//! cache and nearly always has room. A line of it that had none says so, and only then is the far
//! array read. When that is full too, a newcomer takes over the lightest bucket, debt and all.

use bytemuck::Zeroable;

use super::Maps;
use crate::atomic::{HalfWord, Word};
use crate::gcra;
use crate::hash::SPREAD;

/// 256 KiB.
pub const NEAR_LINES: u32 = 1 << 12;
/// 8 MiB.
pub const FAR_LINES: u32 = 1 << 17;
pub const LANES: usize = 5;

/// A debt this small is forgotten rather than let a newcomer spill. To gain from that, a flood
/// must turn the near array over within this time, which takes 20 million packets a second.
const NEGLIGIBLE_NS: u64 = 1_000_000;
/// Times of 32 bits count in 0.27 s, and last 36 years.
const SPILL_SHIFT: u32 = 28;

/// One cache line of buckets.
#[derive(Zeroable)]
#[repr(C)]
pub struct Line {
    tags: [HalfWord; LANES],
    /// Until when a bucket of this line may be in debt in the far array.
    spilled_until: HalfWord,
    full_at_ns: [Word; LANES],
}

pub struct Charge {
    pub bucket: u64,
    pub now_ns: u64,
    pub cost_ns: u64,
    pub tolerance_ns: u64,
}

/// Whether [`pay`] would succeed.
#[inline(always)]
pub fn can_pay<M: Maps>(maps: &M, charge: &Charge) -> bool {
    let Some(near) = maps.near_buckets(charge.line(NEAR_LINES)) else {
        return true;
    };
    let own = near.find(charge).or_else(|| spilled(maps, near, charge));
    own.is_none_or(|cell| charge.fits(cell))
}

/// Takes the charge from its bucket, or leaves that untouched and returns false.
#[inline(always)]
pub fn pay<M: Maps>(maps: &M, charge: &Charge) -> bool {
    let Some(near) = maps.near_buckets(charge.line(NEAR_LINES)) else {
        return true;
    };
    if let Some(cell) = near.find(charge) {
        return charge.take_from(cell);
    }
    let cell = if let Some(cell) = spilled(maps, near, charge) {
        cell
    } else {
        if near.claim(charge, 0) || near.claim(charge, NEGLIGIBLE_NS) {
            return true;
        }
        let Some(far) = maps.far_buckets(charge.line(FAR_LINES)) else {
            return true;
        };
        if far.claim(charge, 0) {
            near.note_spill(charge.now_ns + charge.cost_ns);
            return true;
        }
        if let Some(counters) = maps.counters() {
            counters.overflows.add_unlocked(1);
        }
        far.take_over_lightest(charge)
    };
    let paid = charge.take_from(cell);
    near.note_spill(cell.load());
    paid
}

#[inline(always)]
fn spilled<'a, M: Maps>(maps: &'a M, near: &Line, charge: &Charge) -> Option<&'a Word> {
    if u64::from(near.spilled_until.load()) << SPILL_SHIFT <= charge.now_ns {
        return None;
    }
    let cell = maps.far_buckets(charge.line(FAR_LINES))?.find(charge)?;
    (cell.load() > charge.now_ns).then_some(cell)
}

impl Line {
    #[inline(always)]
    fn lanes(&self) -> impl Iterator<Item = (&HalfWord, &Word)> {
        self.tags.iter().zip(&self.full_at_ns)
    }

    #[inline(always)]
    fn find(&self, charge: &Charge) -> Option<&Word> {
        for (tag, cell) in self.lanes() {
            if tag.load() == charge.tag() {
                return Some(cell);
            }
        }
        None
    }

    /// Pays from a lane that owes no more than `forgiven_ns`, if there is one. CPUs that race for
    /// a lane may each lose the record of the one packet in hand.
    #[inline(always)]
    fn claim(&self, charge: &Charge, forgiven_ns: u64) -> bool {
        for (tag, cell) in self.lanes() {
            if cell.load() <= charge.now_ns + forgiven_ns {
                cell.store(charge.now_ns + charge.cost_ns);
                tag.store(charge.tag());
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn take_over_lightest(&self, charge: &Charge) -> &Word {
        let mut lightest = (&self.tags[0], &self.full_at_ns[0]);
        for lane in self.lanes().skip(1) {
            if lane.1.load() < lightest.1.load() {
                lightest = lane;
            }
        }
        // It may have belonged to a far slower rate.
        let empty_ns = charge.now_ns + charge.tolerance_ns;
        lightest.1.store(lightest.1.load().min(empty_ns));
        lightest.0.store(charge.tag());
        lightest.1
    }

    #[inline(always)]
    fn note_spill(&self, full_at_ns: u64) {
        let until = ((full_at_ns >> SPILL_SHIFT) + 1).min(u32::MAX.into()) as u32;
        if self.spilled_until.load() < until {
            self.spilled_until.store(until);
        }
    }
}

impl Charge {
    /// Names one of the several buckets that belong to the keyed `hash`.
    #[inline(always)]
    pub fn bucket(hash: u64, purpose: u64) -> u64 {
        (hash ^ purpose).wrapping_mul(SPREAD)
    }

    #[inline(always)]
    fn line(&self, lines: u32) -> u32 {
        (self.bucket >> (u64::BITS - lines.ilog2())) as u32
    }

    /// The bits below those of the far line.
    #[inline(always)]
    fn tag(&self) -> u32 {
        (self.bucket >> (u32::BITS - FAR_LINES.ilog2())) as u32
    }

    #[inline(always)]
    fn fits(&self, cell: &Word) -> bool {
        gcra::check(cell.load(), self.now_ns, self.cost_ns, self.tolerance_ns).is_ok()
    }

    #[inline(always)]
    fn take_from(&self, cell: &Word) -> bool {
        gcra::charge(cell, self.now_ns, self.cost_ns, self.tolerance_ns).is_ok()
    }
}
