//! What a principal's requests really take, where their class does not tell: on one endpoint, or in TLS.
//!
//! Latency will not do, since a quick request may have waited behind slow ones. But a request was at
//! work for as long as later ones were passing it, and at least since the last answer freed a worker.

use super::layout::budgets::Pool;
use super::layout::classes::USUAL_WORK_MILLI;
use crate::atomic::Word;

/// The mean follows about this much of a principal's latest work.
const MEMORY_MILLI: u64 = 8 * USUAL_WORK_MILLI;
/// A principal's requests count as at most so many times their class's work, and as at least that part.
const MOST_TIMES: u64 = 64;
/// Less of a difference from the class, in thousandths, may be chance.
const ALIKE_MILLI: core::ops::Range<u64> = 667..1500;
const TAG_SHIFT: u32 = 48;

/// The time that the server spent on a request that has just ended.
#[inline(always)]
pub fn took_ns(pool: &Pool, asked_ns: u64, ended_ns: u64) -> u64 {
    // Plain stores: CPUs that race misjudge one request.
    let (front_ns, last_ns) = (pool.front_asked_ns.load(), pool.last_ended_ns.load());
    pool.front_asked_ns.store(front_ns.max(asked_ns));
    pool.last_ended_ns.store(last_ns.max(ended_ns));
    let passed_ns = (front_ns.saturating_sub(asked_ns)).wrapping_add(pool.quick_ns.load());
    (passed_ns.max(ended_ns.saturating_sub(last_ns))).min(ended_ns.saturating_sub(asked_ns))
}

/// The time that a principal takes for the work of a usual request, in a cell that the next principal
/// to be answered may take over.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub cell: &'a Word,
    /// Its high half tells the principal from others in the cell.
    pub key: u32,
}

impl Usage<'_> {
    /// `work_milli` is what the request's class usually takes.
    #[inline(always)]
    pub fn add(self, pool: &Pool, took_ns: u64, work_milli: u64) {
        pool.took_ns.add(took_ns);
        pool.took_work_milli.add(work_milli);
        let usual_ns = pool.usual_ns.load();
        let mean_ns = self.mean_ns().unwrap_or(usual_ns);
        let mean_ns = (mean_ns.wrapping_mul(MEMORY_MILLI))
            .wrapping_add(took_ns.wrapping_mul(USUAL_WORK_MILLI))
            / work_milli.saturating_add(MEMORY_MILLI);
        if usual_ns != 0 {
            let tag = u64::from(self.key >> 16);
            (self.cell).store(tag << TAG_SHIFT | mean_ns.min((1 << TAG_SHIFT) - 1));
        }
    }

    /// The work to expect of the principal's next request, of a class that usually takes `work_milli`.
    #[inline(always)]
    pub fn weigh(self, pool: &Pool, work_milli: u64) -> u64 {
        let Some(mean_ns) = self.mean_ns() else {
            return work_milli;
        };
        // Slow requests are seen at work for only part of their time, which makes quick ones look dear.
        let is_quick =
            mean_ns.wrapping_mul(work_milli) < pool.quick_ns.load().wrapping_mul(ALIKE_MILLI.end);
        match mean_ns.wrapping_mul(1000).checked_div(pool.usual_ns.load()) {
            Some(milli) if is_quick && milli > 1000 => work_milli,
            Some(milli) if !ALIKE_MILLI.contains(&milli) => {
                let milli = milli.clamp(1000 / MOST_TIMES, 1000 * MOST_TIMES);
                (work_milli.wrapping_mul(milli) / 1000).max(1)
            }
            _ => work_milli,
        }
    }

    #[inline(always)]
    fn mean_ns(self) -> Option<u64> {
        let word = self.cell.load();
        (word >> TAG_SHIFT == u64::from(self.key >> 16)).then_some(word & ((1 << TAG_SHIFT) - 1))
    }
}
