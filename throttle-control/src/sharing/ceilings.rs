//! From one limit to a ceiling for each rank.

use std::ops::Range;

use throttle_common::admission::layout::budgets::{RANKS, STANDINGS};

use super::demand::{AT_SHARE, Demand, OVER_SHARE, QUIET};

/// Ranks that fit in capacity drain their own queue, so their headroom is seldom used. Four
/// slots turn away under 1% of a rank that needs a third of a small server.
const MIN_HEADROOM: f64 = 4.0;

/// How far below the limit the ranks that cannot fit are held, at least and at most. The least
/// leaves a small gap, so that they still fill the lulls of a rank that only just overflows.
const CUT: Range<f64> = 0.1..0.5;

/// How many may be in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// What the pool should hold when it is overloaded.
    pub target: f64,
    /// What no rank may exceed: a fixed limit, or `max_limit`.
    pub hard: f64,
}

/// The marginal rank is held to the limit, better ranks get headroom above it, and worse ones are
/// held below it. Unused share is thereby lent out with no bookkeeping.
///
/// Under a hard limit, headroom can only be had by keeping slots from the marginal rank. That
/// happens only while `shedding`, so no slot stands idle on a pool that refuses nothing.
pub fn ceilings(limit: Limit, demand: &Demand, shedding: bool) -> [u32; RANKS] {
    let margin = tier(demand.marginal_rank());
    let hard = limit.hard.max(1.0);
    let kept = if shedding {
        slots_to_keep(hard, demand.load_before(margin.start))
    } else {
        0.0
    };
    let level = limit.target.min(hard - kept).max(1.0).floor();
    let above = (level + level.max(MIN_HEADROOM)).min(hard);
    let cut = if shedding {
        ((demand.load_before(margin.end) - 1.0) / 2.0).clamp(CUT.start, CUT.end)
    } else {
        0.0
    };
    let below = (level * (1.0 - cut)).max(1.0);
    std::array::from_fn(|rank| match rank {
        _ if rank < margin.start => above as u32,
        _ if rank < margin.end => level as u32,
        _ => below as u32,
    })
}

/// The ranks that share a ceiling with `rank`. Every backlogged principal moves to and fro between
/// "at share" and "over share", so a step between those two would only blur the limit that the
/// controller set. One that gets less than its share becomes quiet, and that is what protects it.
fn tier(rank: usize) -> Range<usize> {
    let first = rank - rank % STANDINGS;
    if rank % STANDINGS == QUIET {
        rank..rank + 1
    } else {
        first + AT_SHARE..first + OVER_SHARE + 1
    }
}

/// Two standard deviations of the slots that the better ranks hold, and never more than half.
fn slots_to_keep(slots: f64, their_load: f64) -> f64 {
    (2.0 * (slots * their_load).sqrt())
        .round()
        .min((slots / 2.0).floor())
}
