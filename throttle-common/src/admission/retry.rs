//! When a client that found the pool full should come back.

use super::layout::budgets::{Pool, RANKS};
use super::layout::classes::USUAL_WORK_MILLI;
use crate::{atomic::Word, masked};

/// A lasting overload has more refused work than any wait would clear.
const MOST_BACKLOG_NS: u64 = 10_000_000_000;

/// Adds a refusal to the refused work, which comes after what is in flight and drains at the pool's capacity.
/// The wait is one to three times that backlog, so a burst comes back evenly, at about 0.6 of the capacity.
///
/// Ranks count in pairs, within a share and beyond it: a greedy client lengthens no visitor's wait. A client
/// moves between those, so it also has a backlog of its `own`.
#[inline(always)]
pub fn wait_ns(
    pool: &Pool,
    (rank, own): (u8, Option<&Word>),
    work_milli: u64,
    now_ns: u64,
    random: u64,
) -> Option<u64> {
    let drain_ns = pool.drain_ns.load();
    let in_flight_ns = drain_ns.wrapping_mul(pool.in_flight.load());
    let added_ns = drain_ns.wrapping_mul(work_milli) / USUAL_WORK_MILLI;
    let add_to = |until: &Word| {
        let before_ns = until.load().saturating_sub(now_ns).max(in_flight_ns);
        let backlog_ns = before_ns.saturating_add(added_ns).min(MOST_BACKLOG_NS);
        // A plain store: CPUs that race lose one refusal.
        until.store(now_ns.wrapping_add(backlog_ns));
        backlog_ns
    };
    let pair = pool.ranks.get(masked((rank | 1).into(), RANKS))?;
    let backlog_ns = add_to(&pair.refused_until_ns).max(own.map_or(0, add_to));
    Some(backlog_ns + ((2 * backlog_ns * (random & 0xffff)) >> 16))
}
