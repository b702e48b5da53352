//! From one limit to a ceiling for each rank.

use std::ops::Range;

use throttle_common::admission::layout::budgets::{RANKS, STANDINGS};

use super::demand::{AT_SHARE, Demand, OVER_SHARE, QUIET, VISITING};
use super::visits::Visits;

/// Ranks that fit in capacity drain their own queue, so their headroom is seldom used. Four
/// slots turn away under 1% of a rank that needs a third of a small server.
const MIN_HEADROOM: f64 = 4.0;

/// Light requests pile up while heavy ones have every worker. They get room for this many seconds
/// of them, if they are lighter by more than chance.
const LIGHT_WAIT_S: f64 = 0.75;
const LIGHTER: f64 = 2.0;

/// Visits that fit in capacity still come together by chance. They get room for this many, as far
/// as that is harmless, and always for the fewest.
const VISITS_AT_ONCE: Range<f64> = 2.0..5.0;

/// How far below the limit the ranks that cannot fit are held, at least and at most. The least
/// leaves a small gap, so that they still fill the lulls of a rank that only just overflows.
const CUT: Range<f64> = 0.1..0.5;

/// How many may be in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// What the pool should hold when it is overloaded.
    pub target: f64,
    /// The most that it can hold before clients wait too long.
    pub harmless: f64,
    /// What no rank may exceed: a fixed limit, or `max_limit`.
    pub hard: f64,
    /// How many the server works on at once, if that is known.
    pub workers: Option<f64>,
    /// The requests that the server is known to get through.
    pub answers_per_second: f64,
}

/// The marginal rank is held to the limit, better ranks get headroom above it, and worse ones are
/// held below it. Unused share is thereby lent out with no bookkeeping. A visit that has begun may
/// go on for as long as its requests would be answered in time.
///
/// Under a hard limit, headroom can only be had by keeping slots from the marginal rank. That
/// happens only while `shedding`, so no slot stands idle on a pool that refuses nothing.
pub fn ceilings(limit: Limit, demand: &Demand, visits: &Visits, shedding: bool) -> [u32; RANKS] {
    let margin = tier(demand.marginal_rank());
    let visiting = margin.start - margin.start % STANDINGS + VISITING;
    let (hard, rest) = (limit.hard.max(1.0), visits.rest_requests());
    let all_but_room_for = |ranks| hard - f64::from(shedding) * slots_to_keep(hard, ranks);
    let most_visiting = all_but_room_for(demand.load_before(visiting));
    // Visits take no slot from a worker: a page that is larger than the limit would still break.
    let leaving_room = |visits: f64, under: f64, of: f64| {
        let least = (limit.workers).map_or(hard, |it| (it + MIN_HEADROOM).max(of / 2.0));
        least.max(under - f64::from(shedding) * visits * rest)
    };
    // On a slow server, the rest of one visit is enough to make the wait too long.
    let for_visits = leaving_room(VISITS_AT_ONCE.end, most_visiting, hard).min(leaving_room(
        1.0,
        limit.harmless,
        limit.target,
    ));
    let others = demand.load_before(margin.start) - demand.load_of(visiting);
    let level = (limit.target.min(all_but_room_for(others)).min(for_visits))
        .max(1.0)
        .floor();

    let headroom = headroom(level, limit.answers_per_second, demand, &margin);
    let room_for = |visits| level + headroom + visits * rest;
    let above =
        (limit.harmless).clamp(room_for(VISITS_AT_ONCE.start), room_for(VISITS_AT_ONCE.end));
    let whole = limit.harmless.max(above) + rest.min(limit.harmless);
    // A better priority must find room behind any visit.
    let ahead = if rest < 1.0 { above } else { whole + headroom };
    let cut = if shedding {
        ((demand.load_before(margin.end) - 1.0) / 2.0).clamp(CUT.start, CUT.end)
    } else {
        0.0
    };
    let below = (level * (1.0 - cut)).max(1.0);
    // Standings move by themselves, also while no daemon runs. They must not leave workers idle.
    let is_loud = demand.load_before(RANKS) - demand.load_before(margin.end) > 1.0;
    let beside = below.max(
        limit
            .workers
            .map_or(0.0, |it| it + f64::from(!is_loud))
            .min(level - 1.0),
    );
    std::array::from_fn(|rank| {
        let ceiling = match rank {
            _ if rank < visiting && rank % STANDINGS == VISITING => whole.max(ahead),
            _ if rank < visiting => ahead,
            _ if rank == visiting => whole.min(most_visiting),
            _ if rank < margin.start => above,
            _ if rank < margin.end => level,
            _ if rank / STANDINGS == margin.start / STANDINGS => beside,
            _ => below,
        };
        ceiling.min(hard) as u32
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

/// As much work again as the limit holds.
fn headroom(level: f64, answers_per_second: f64, demand: &Demand, margin: &Range<usize>) -> f64 {
    let (better, least) = (0..margin.start, level.max(MIN_HEADROOM));
    let times = demand.mean_work(margin.start..RANKS) / demand.mean_work(better.clone());
    if times > LIGHTER {
        // A rank seems to fit for as long as all of it is admitted. Only the answers show that it does.
        let waiting = LIGHT_WAIT_S * demand.requests_per_second(better).min(answers_per_second);
        (least * times).min(waiting).max(least)
    } else {
        least
    }
}

/// Two standard deviations of the slots that the better ranks hold, and never more than half.
fn slots_to_keep(slots: f64, their_load: f64) -> f64 {
    (2.0 * (slots * their_load.max(0.0)).sqrt())
        .round()
        .min((slots / 2.0).floor())
}
