//! The facts that a request is judged by.

use bytemuck::Zeroable;

use crate::admission::layout::budgets::{ClientKeys, Pool, RANKS, Rank};
use crate::admission::layout::records::{Reason, Refusal};
use crate::admission::layout::rules::{ClassRules, strictness};
use crate::admission::segment::Moment;
use crate::admission::slots;
use crate::admission::visit::Part;
use crate::{address::Address, masked};

const NS_PER_S: u64 = 1_000_000_000;
/// For a limit that has room again within a request's time.
pub(super) const BUSY_RETRY_NS: u64 = NS_PER_S;

/// What a request needs of its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Need {
    /// Its connection holds a slot already, or it is exempt.
    Nothing = 0,
    Slot,
    /// Only to be timed: it waits for an event, and not for a worker.
    Timing,
    /// That a slot be free: it is a new connection, whose requests will take their own.
    Room,
    /// A place in the leaky bucket.
    Rate,
}

/// The work that one batch brings: mostly one request, and several if they are pipelined.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Request {
    pub at: Moment,
    /// Behind a proxy, the forwarded address.
    pub client: Address,
    /// The client's prefix: whose share it uses, unless it is a tenant's.
    pub source: Address,
    pub server: Address,
    /// Of each unit of its class's cost.
    pub work_milli: u64,
    pub keys: ClientKeys,
    pub class: ClassRules,
    pub refusal: Refusal,
    /// Requests that begin and so need capacity, and those whose heads end and so are billed.
    pub begun: u32,
    pub billed: u32,
    /// An index into `CLASSES`.
    pub learned: u16,
    pub tenant: u16,
    pub service: u16,
    pub pool: u16,
    /// The pool's count once it had entered.
    pub in_flight: u16,
    /// An index into `REMOTES`; 0 if its server has no entry.
    pub(super) remote: u16,
    pub need: Need,
    pub rank: u8,
    pub(super) part: Part,
    /// `client` is a proxy, and stands for many.
    pub is_proxy: bool,
    /// It came from a proxy, whoever `client` is.
    pub is_proxied: bool,
    /// It lies within its tenant's reserved share.
    pub(super) is_reserved: bool,
    /// Its head may name another client.
    pub(super) may_forward: bool,
    /// Who sent it may be said in a later segment.
    pub is_anonymous: bool,
    pub is_cheap: bool,
    /// The pool's limit is for other remote hosts than its own, or it could not be refused.
    pub(super) is_unlimited: bool,
    /// Its connection's slot is in another tenant's name.
    pub changes_tenant: bool,
    /// It is the first of a connection that was let in at its SYN.
    pub is_first: bool,
    /// It has been counted as offered, and has its rank.
    pub is_repeat: bool,
    /// It has been counted as turned away.
    pub was_held: bool,
    /// Others are parked, so it has to queue behind them.
    pub must_queue: bool,
    /// It would have been refused, so it must not use up a quota.
    pub is_dry_run: bool,
    pub has_entered: bool,
    /// It is timed in place of others, which were only counted.
    pub is_sampled: bool,
}

impl Request {
    #[inline(always)]
    pub fn is_strict(&self) -> bool {
        self.class.strictness == strictness::ALWAYS
    }

    #[inline(always)]
    pub(super) fn cost(&self, requests: u32) -> u64 {
        u64::from(self.class.cost) * u64::from(requests)
    }

    /// How many requests it stands for.
    #[inline(always)]
    pub(super) fn weight(&self) -> u64 {
        slots::weight(self.is_sampled)
    }

    /// Of the requests that begin.
    #[inline(always)]
    pub(super) fn total_work_milli(&self) -> u64 {
        self.cost(self.begun)
            .wrapping_mul(self.work_milli)
            .wrapping_mul(self.weight())
    }

    #[inline(always)]
    pub(super) fn rank_in<'a>(&self, pool: &'a Pool) -> Option<&'a Rank> {
        (pool.ranks).get(masked(self.rank.into(), RANKS.next_power_of_two()))
    }

    /// Always false, for the caller to return.
    #[inline(always)]
    pub(super) fn refuse(&mut self, reason: Reason, wait_ns: u64) -> bool {
        /// Nine digits.
        const MAX_RETRY_AFTER_S: u64 = 999_999_999;
        self.refusal.reason = reason;
        self.refusal.retry_after_s = wait_ns.div_ceil(NS_PER_S).clamp(1, MAX_RETRY_AFTER_S) as u32;
        false
    }
}
