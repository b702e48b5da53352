//! When a client that found the pool full should come back.

use super::layout::budgets::{Pool, RANKS};
use super::layout::classes::USUAL_WORK_MILLI;
use crate::masked;

/// A lasting overload has more refused work than any wait would clear.
const MOST_BACKLOG_NS: u64 = 10_000_000_000;

/// Adds a refusal to the refused work of its rank, which drains at the pool's capacity. The wait is
/// one to three times that backlog, so a burst comes back evenly, at about 0.6 of the capacity.
///
/// Ranks count in pairs, within a share and beyond it: a greedy client lengthens no visitor's wait.
#[inline(always)]
pub fn wait_ns(pool: &Pool, rank: u8, work_milli: u64, now_ns: u64, random: u64) -> Option<u64> {
    let until = &(pool.ranks.get(masked((rank | 1).into(), RANKS))?).refused_until_ns;
    let added_ns = pool.drain_ns.load().wrapping_mul(work_milli) / USUAL_WORK_MILLI;
    let backlog_ns = (until.load().saturating_sub(now_ns)).saturating_add(added_ns);
    let backlog_ns = backlog_ns.min(MOST_BACKLOG_NS);
    // A plain store: CPUs that race lose one refusal.
    until.store(now_ns.wrapping_add(backlog_ns));
    Some(backlog_ns + ((2 * backlog_ns * (random & 0xffff)) >> 16))
}
