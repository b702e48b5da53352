//! The budgets that requests are charged to. They outlive reloads, and all zeros limits nothing.

use bytemuck::Zeroable;

use crate::atomic::Word;

/// A principal's use of its fair share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Standing {
    /// It was admitted a moment ago, and is asking for the rest of its visit.
    Visiting,
    Quiet,
    AtShare,
    OverShare,
}

pub const STANDINGS: usize = 4;
pub const PRIORITIES: usize = 4;
pub const RANKS: usize = PRIORITIES * STANDINGS;

/// Rank 0 is the best. Work within a tenant's reserved share has it too.
#[inline(always)]
pub const fn rank(priority: u8, standing: Standing) -> usize {
    priority as usize * STANDINGS + standing as usize
}

/// The parts of the array `SHARES`, of [`Word`], in order: every principal's debt under two hashes,
/// the visits of addresses, and what principals' requests take.
pub const DEBT_CELLS: usize = 1 << 19;
pub const VISIT_CELLS: usize = 1 << 16;
pub const USAGE_CELLS: usize = 1 << 16;
pub const SHARE_CELLS: usize = DEBT_CELLS + VISIT_CELLS + USAGE_CELLS;

/// Where in `SHARES` a request's sender is followed while its pool has a limit. A key of 0 is none.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct ClientKeys {
    pub visitor: u32,
    pub principal: u32,
}

/// After this long without a heartbeat, which is more than a restart takes, a pool falls back on
/// [`Pool::unattended_ceiling`] and the degradation level lapses.
pub const UNATTENDED_NS: u64 = 5_000_000_000;

/// Parts of a whole are in millionths.
pub const WHOLE_PPM: u64 = 1_000_000;

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Rank {
    /// Set by the daemon: a request is admitted while the pool holds fewer than this. 0 is open.
    pub ceiling: Word,
    /// In thousandths of a usual request: a route's cost, or else the work to expect of its class
    /// and principal. They count requests that passed levels and quotas, and one that is deferred once.
    pub offered_work_milli: Word,
    pub admitted_work_milli: Word,
    /// In requests. CPUs that race lose one.
    pub offered: Word,
    /// When the pool would be done with the work that was refused.
    pub refused_until_ns: Word,
}

/// The visits of one priority, while the pool has a limit.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Visits {
    /// Set by the daemon: the time that the pool needs for the rest of a visit. 0 paces no newcomer.
    pub rest_ns: Word,
    /// When it would be done with those that have begun.
    pub expected_until_ns: Word,
    /// Visits whose first request was admitted, those of them that had a later one refused, and those
    /// whose first was. A dry run counts what would have happened.
    pub admitted: Word,
    pub cut_short: Word,
    pub turned_away: Word,
    /// The later requests that were admitted, and their work.
    pub rest: Word,
    pub rest_work_milli: Word,
}

/// The mmapped array `POOLS`, indexed by id.
///
/// For `http`, `tls` and `tcp` a pool holds requests in flight. For `opaque` and `udp` it is a
/// leaky bucket of connections or packets, which drains one each [`Pool::interval_ns`].
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Pool {
    // Set by the daemon.
    /// How long a complete, unanswered request keeps its slot; 0 for a default.
    pub lease_ns: Word,
    /// The same for one that is still arriving, or whose end cannot be seen.
    pub short_lease_ns: Word,
    /// The same for one whose client has gone, from when it left; 0 is the short lease.
    pub abandoned_lease_ns: Word,
    /// The bucket that all cheap classes share: one request over the limit in each interval, and
    /// a burst of so many. An interval of 0 spares none.
    pub spared_interval_ns: Word,
    pub spared_burst: Word,
    /// Added to the ceiling for the first request of a `tls` or `tcp` connection, which was
    /// already let in at its SYN. Keep it 0 for a fixed limit.
    pub fresh_headroom: Word,
    /// The ceiling on requests in flight for every rank, once the daemon is late. 0 is open.
    pub unattended_ceiling: Word,
    /// 0 is open.
    pub interval_ns: Word,
    /// 1 if the limit is configured. As a rate, it then does not lapse with the heartbeat.
    pub is_fixed: Word,
    /// 1 if its calls go to any host, so that each has a [`Remote`](super::remotes::Remote).
    pub has_remotes: Word,
    /// One in 2 to this power of finished requests gives a sample.
    pub sample_shift: Word,
    /// 1 while requests are many and quick, and no rule could refuse one. Most plain `GET`s are then only
    /// counted; see [`SAMPLED_ONE_IN`](crate::admission::slots::SAMPLED_ONE_IN).
    pub is_sampling: Word,
    /// The debt that a usual request adds at weight 1; a debt shrinks with the clock. 0 leaves
    /// everyone [`Standing::Quiet`]. Work that is over its share adds no debt, but for a visit's.
    pub fair_cost_ns: Word,
    /// The most debt of a quiet principal, and of one at its share.
    pub quiet_debt_ns: Word,
    pub share_debt_ns: Word,
    /// The time that the whole pool takes for a usual request, for reserved shares; 0 reserves nothing.
    pub capacity_cost_ns: Word,
    /// The same for `Retry-After`; 0 leaves that at a second.
    pub drain_ns: Word,
    /// Since when clients' visits and work are followed; 0 while they are not.
    pub followed_since_ns: Word,
    /// The latency of a quick request, and what a usual one [takes](crate::admission::work); 0 is unknown.
    pub quick_ns: Word,
    pub usual_ns: Word,
    /// Everything is refused until then, with the time left as `Retry-After`.
    pub paused_until_ns: Word,
    /// How long a request may be parked; 0 is no queue.
    pub queue_wait_ns: Word,
    pub queue_length: Word,
    /// The worst priority now parked. A better one is parked even in a full queue.
    pub queue_worst_priority: Word,

    pub ranks: [Rank; RANKS],
    pub visits: [Visits; PRIORITIES],

    // Kept by the programs.
    pub in_flight: Word,
    pub bucket: Word,
    pub spared_bucket: Word,
    /// When a request of a connection that cannot be closed was last deferred.
    pub deferred_ns: Word,
    /// Rises with each frame sent to the TAP. The daemon lowers it after it is done with one.
    pub queued: Word,
    /// Requests, connections or packets. `refused` counts those that found the pool full or
    /// paused, once each, however the refusal was made and in a dry run too.
    pub admitted: Word,
    pub refused: Word,
    /// Requests that were answered or abandoned: those that samples are drawn from.
    pub completed: Word,
    /// Of the followed requests that have ended: the latest arrival and the latest end, the time that
    /// they took, and their classes' work.
    pub front_asked_ns: Word,
    pub last_ended_ns: Word,
    pub took_ns: Word,
    pub took_work_milli: Word,
    /// Of requests refused by a degradation level.
    pub switched_off_cost: Word,
    /// The latest `Retry-After` value of a third party's 429 or 5xx, as bytes in memory order
    /// padded with zeros, and then a count that rises after each.
    pub retry_after: [Word; 4],
    pub retry_after_count: Word,
}

impl Pool {
    /// Counts requests that have ended. True if they are to give a sample.
    #[inline(always)]
    pub fn complete(&self, requests: u64) -> bool {
        let (shift, last) = (
            self.sample_shift.load() % u64::from(u64::BITS),
            self.completed.add(requests).wrapping_sub(1),
        );
        last >> shift != last.wrapping_add(requests) >> shift
    }
}

/// The mmapped array `TENANTS`, indexed by id. Nothing is kept for tenant 0.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Tenant {
    // Set by the daemon.
    /// This host's parts of the tenant's quotas, in millionths; 0 is the whole.
    pub requests_ppm: Word,
    pub bytes_ppm: Word,
    pub concurrency_ppm: Word,
    /// Until its time, requests are refused that would take `admitted_cost` past `max_cost`, or
    /// that find `bytes` at `max_bytes`.
    pub max_cost: Word,
    pub max_cost_until_ns: Word,
    pub max_bytes: Word,
    pub max_bytes_until_ns: Word,

    // Kept by the programs.
    pub requests_bucket: Word,
    pub bytes_bucket: Word,
    pub in_flight: Word,
    pub offered_cost: Word,
    pub admitted_cost: Word,
    pub bytes: Word,
    /// Requests refused for a quota, and for any other reason.
    pub over_quota: Word,
    pub shed: Word,
}
