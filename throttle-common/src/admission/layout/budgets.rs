//! The budgets that requests are charged to. They outlive reloads, and all zeros limits nothing.

use bytemuck::Zeroable;

use crate::atomic::Word;

/// A principal's use of its fair share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Standing {
    Quiet,
    AtShare,
    OverShare,
}

pub const STANDINGS: usize = 3;
pub const RANKS: usize = 4 * STANDINGS;

/// Rank 0 is the best. Work within a tenant's reserved share has it too.
#[inline(always)]
pub const fn rank(priority: u8, standing: Standing) -> usize {
    priority as usize * STANDINGS + standing as usize
}

/// The length of the array `SHARES`, of [`Word`]: every principal's debt, under two hashes.
pub const SHARE_CELLS: usize = 1 << 19;

/// Parts of a whole are in millionths.
pub const WHOLE_PPM: u64 = 1_000_000;

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Rank {
    /// Set by the daemon: a request is admitted while the pool holds fewer than this. 0 is open.
    pub ceiling: Word,
    /// In thousandths of a usual request: a route's cost, or else its class's work. They count
    /// requests that passed levels and quotas, and one that is deferred counts once.
    pub offered_work_milli: Word,
    pub admitted_work_milli: Word,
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
    /// 0 is open.
    pub interval_ns: Word,
    /// 1 if the limit is configured. As a rate, it then does not lapse with the heartbeat.
    pub is_fixed: Word,
    /// 1 if its calls go to any host, so that each has a [`Remote`](super::remotes::Remote).
    pub has_remotes: Word,
    /// One in 2 to this power of finished requests gives a sample.
    pub sample_shift: Word,
    /// The debt that a usual request adds at weight 1; a debt shrinks with the clock. 0 leaves
    /// everyone [`Standing::Quiet`]. Work that is over its share adds no debt.
    pub fair_cost_ns: Word,
    /// The most debt of a quiet principal, and of one at its share. A debt is cut down to the
    /// second plus one request's, so that none lingers from a lower fair rate.
    pub quiet_debt_ns: Word,
    pub share_debt_ns: Word,
    /// The time that the whole pool takes for a usual request, for reserved shares; 0 reserves nothing.
    pub capacity_cost_ns: Word,
    /// Everything is refused until then, with the time left as `Retry-After`.
    pub paused_until_ns: Word,
    /// How long a request may be parked; 0 is no queue.
    pub queue_wait_ns: Word,
    pub queue_length: Word,
    /// The worst priority now parked. A better one is parked even in a full queue.
    pub queue_worst_priority: Word,

    pub ranks: [Rank; RANKS],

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
    /// Of requests refused by a degradation level.
    pub switched_off_cost: Word,
    /// The latest `Retry-After` value of a third party's 429 or 5xx, as bytes in memory order
    /// padded with zeros, and then a count that rises after each.
    pub retry_after: [Word; 4],
    pub retry_after_count: Word,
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
