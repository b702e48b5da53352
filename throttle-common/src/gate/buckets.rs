//! The buckets of every budget, in two fixed arrays.
//!
//! A bucket that is full holds no information, so it takes room only while it is in debt: a source
//! that sends one packet, for the time that it takes to earn one. The near array fits in a CPU's
//! cache and nearly always has room. A line of it that had none says so, and only then is the far
//! array read. When that is full too, a newcomer takes over the lightest bucket, debt and all.

use bytemuck::Zeroable;

use super::Maps;
pub use super::charge::Payment;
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

/// The name of a bucket.
#[derive(Clone, Copy)]
pub struct Bucket(pub u64);

/// The time at which the bucket is full again, unless it is full now.
#[inline(always)]
pub(super) fn debt<M: Maps>(maps: &M, bucket: Bucket, now_ns: u64) -> Option<u64> {
    let near = maps.near_buckets(bucket.line(NEAR_LINES))?;
    let cell = near
        .find(bucket)
        .or_else(|| spilled(maps, near, bucket, now_ns))?;
    Some(cell.load()).filter(|&full_at_ns| full_at_ns > now_ns)
}

/// Takes the payment from the bucket, or leaves that untouched and returns false.
#[inline(always)]
pub fn pay<M: Maps>(maps: &M, bucket: Bucket, payment: &Payment) -> bool {
    let Some(near) = maps.near_buckets(bucket.line(NEAR_LINES)) else {
        return true;
    };
    let now_ns = payment.now_ns;
    let is_in_debt = |cell: &&Word| cell.load() > now_ns;
    if let Some(cell) = near.find(bucket) {
        return !(payment.opens || is_in_debt(&cell)) || payment.take_from(cell);
    }
    let cell = if let Some(cell) = spilled(maps, near, bucket, now_ns).filter(is_in_debt) {
        cell
    } else {
        if !payment.opens
            || near.claim(bucket, payment, 0)
            || near.claim(bucket, payment, NEGLIGIBLE_NS)
        {
            return true;
        }
        let Some(far) = maps.far_buckets(bucket.line(FAR_LINES)) else {
            return true;
        };
        // A second lane with its tag would hide behind the first.
        if let Some(cell) = far.find(bucket) {
            cell
        } else if far.claim(bucket, payment, 0) {
            near.note_spill(now_ns + payment.cost_ns);
            return true;
        } else {
            if let Some(cpu) = maps.cpu() {
                cpu.counters.overflows.add_unlocked(1);
            }
            far.take_over_lightest(bucket, payment)
        }
    };
    let paid = payment.take_from(cell);
    near.note_spill(cell.load());
    paid
}

#[inline(always)]
fn spilled<'a, M: Maps>(maps: &'a M, near: &Line, bucket: Bucket, now_ns: u64) -> Option<&'a Word> {
    if u64::from(near.spilled_until.load()) << SPILL_SHIFT <= now_ns {
        return None;
    }
    maps.far_buckets(bucket.line(FAR_LINES))?.find(bucket)
}

impl Line {
    #[inline(always)]
    fn lanes(&self) -> impl Iterator<Item = (&HalfWord, &Word)> {
        self.tags.iter().zip(&self.full_at_ns)
    }

    #[inline(always)]
    fn find(&self, bucket: Bucket) -> Option<&Word> {
        for (tag, cell) in self.lanes() {
            if tag.load() == bucket.tag() {
                return Some(cell);
            }
        }
        None
    }

    /// Pays from a lane that owes no more than `forgiven_ns`, if there is one. CPUs that race for
    /// a lane may each lose the record of the one packet in hand.
    #[inline(always)]
    fn claim(&self, bucket: Bucket, payment: &Payment, forgiven_ns: u64) -> bool {
        for (tag, cell) in self.lanes() {
            if cell.load() <= payment.now_ns + forgiven_ns {
                cell.store(payment.now_ns + payment.cost_ns);
                tag.store(bucket.tag());
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn take_over_lightest(&self, bucket: Bucket, payment: &Payment) -> &Word {
        let mut lightest = (&self.tags[0], &self.full_at_ns[0]);
        for lane in self.lanes().skip(1) {
            if lane.1.load() < lightest.1.load() {
                lightest = lane;
            }
        }
        // It may have belonged to a far slower rate.
        let empty_ns = payment.now_ns + payment.tolerance_ns;
        lightest.1.store(lightest.1.load().min(empty_ns));
        lightest.0.store(bucket.tag());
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

impl Bucket {
    /// One of the several that belong to the keyed `hash`.
    #[inline(always)]
    pub(super) fn of(hash: u64, purpose: u64) -> Self {
        Self((hash ^ purpose).wrapping_mul(SPREAD))
    }

    #[inline(always)]
    fn line(self, lines: u32) -> u32 {
        (self.0 >> (u64::BITS - lines.ilog2())) as u32
    }

    /// The bits below those of the far line.
    #[inline(always)]
    fn tag(self) -> u32 {
        (self.0 >> (u32::BITS - FAR_LINES.ilog2())) as u32
    }
}

impl Payment {
    #[inline(always)]
    fn take_from(&self, cell: &Word) -> bool {
        gcra::charge(cell, self.now_ns, self.cost_ns, self.tolerance_ns).is_ok()
    }
}
