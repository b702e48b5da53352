//! The one model: classify a request, then charge its level, its quotas and its pool.

pub mod classify;
mod quota;
mod share;
pub mod tally;

use bytemuck::Zeroable;

use super::kernel::Kernel;
use super::layout::budgets::{Pool, RANKS};
use super::layout::records::{Reason, Refusal};
use super::layout::rules::ClassRules;
use super::slots::{self, Ticket};
use super::work::Work;
use crate::{address::Address, gcra};

const NS_PER_S: u64 = 1_000_000_000;
/// A full pool has room again within a request's time; a level is held for some seconds.
const BUSY_RETRY_NS: u64 = NS_PER_S;
const SWITCHED_OFF_RETRY_NS: u64 = 5 * NS_PER_S;

/// What a request needs of its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Need {
    /// Its connection holds a slot already, or it is exempt.
    Nothing = 0,
    Slot,
    /// That a slot be free: it is a SYN, and its requests will take their own.
    Room,
    /// A place in the leaky bucket.
    Rate,
}

/// The work that one packet brings: mostly one request, and several if they are pipelined.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Request {
    /// Whose share it uses, unless it is a tenant's.
    pub source: Address,
    pub class: ClassRules,
    pub refusal: Refusal,
    /// Requests that begin in the packet and so need capacity, and those whose heads end in it
    /// and so are billed.
    pub begun: u32,
    pub billed: u32,
    pub tenant: u16,
    pub service: u16,
    pub pool: u16,
    /// The pool's count once it had entered.
    pub in_flight: u16,
    pub need: Need,
    pub rank: u8,
    /// `source` is a proxy's, and stands for many.
    pub is_proxy: bool,
    /// It came from a proxy, whoever `source` is.
    pub is_proxied: bool,
    /// Who sent it may be said in a later segment.
    pub is_anonymous: bool,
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
    pub is_rehearsed: bool,
    pub has_entered: bool,
}

impl Request {
    #[inline(always)]
    fn cost(&self, requests: u32) -> u64 {
        u64::from(self.class.cost) * u64::from(requests)
    }

    /// Always false, for the caller to return.
    #[inline(always)]
    fn refuse(&mut self, reason: Reason, wait_ns: u64) -> bool {
        /// Nine digits.
        const MAX_RETRY_AFTER_S: u64 = 999_999_999;
        self.refusal.reason = reason;
        self.refusal.retry_after_s = wait_ns.div_ceil(NS_PER_S).clamp(1, MAX_RETRY_AFTER_S) as u32;
        false
    }
}

/// Whether the request may pass. If so it has its place in the pool; if not, its refusal.
#[inline(never)]
pub fn check(kernel: &impl Kernel, work: &mut Work) -> Option<bool> {
    if work.request.class.exempt != 0 {
        return Some(true);
    }
    let pool = kernel.pool(work.request.pool.into())?;
    if work.request.begun != 0 && !is_open(kernel, work, pool)? {
        return Some(false);
    }
    if work.request.tenant != 0 && !quota::check(kernel, work)? {
        return Some(false);
    }
    if work.request.begun == 0 {
        return Some(true);
    }
    // A SYN is offered work only if it is refused, since its requests are counted otherwise.
    if !work.request.is_repeat {
        share::rank(kernel, work, work.request.need != Need::Room);
    }
    let is_admitted = enter(kernel, work, pool)?;
    if !is_admitted && work.request.need == Need::Room {
        share::rank(kernel, work, true);
    }
    Some(is_admitted)
}

/// Charges a request that passes, whether or not [`check`] agreed.
#[inline(never)]
pub fn admit(kernel: &impl Kernel, work: &mut Work) -> Option<()> {
    let request = &mut work.request;
    if request.class.exempt != 0 {
        kernel
            .service(request.service)?
            .exempt
            .add(request.begun.into());
        return None;
    }
    if request.need == Need::Slot && !request.has_entered {
        let claim = Ticket::claim(request.pool, request.tenant, 0);
        request.in_flight = slots::force_entry(kernel, claim) as u16;
    }
    if request.tenant != 0 {
        quota::charge(kernel, work);
    }
    tally::admission(kernel, work)
}

#[inline(always)]
fn is_open(kernel: &impl Kernel, work: &mut Work, pool: &Pool) -> Option<bool> {
    let request = &mut work.request;
    let off_at_level = u64::from(request.class.off_at_level);
    let paused_ns = pool.paused_until_ns.load().saturating_sub(work.now_ns);
    Some(if !work.is_steered {
        true
    } else if off_at_level != 0 && kernel.settings()?.level.load() >= off_at_level {
        request.refuse(Reason::SwitchedOff, SWITCHED_OFF_RETRY_NS)
    } else {
        paused_ns == 0 || request.refuse(Reason::Paused, paused_ns)
    })
}

#[inline(never)]
fn enter(kernel: &impl Kernel, work: &mut Work, pool: &Pool) -> Option<bool> {
    let request = &mut work.request;
    let mut ceiling = rank_of(pool, request)?.ceiling.load();
    if !work.is_steered && (request.need != Need::Rate || pool.interval_is_fixed.load() == 0) {
        ceiling = 0;
    }
    let has_room = match request.need {
        Need::Nothing => true,
        Need::Room => ceiling == 0 || pool.in_flight.load() < ceiling,
        Need::Rate => {
            let interval_ns = pool.interval_ns.load();
            let tolerance_ns = interval_ns.wrapping_mul(ceiling);
            tolerance_ns == 0
                || gcra::charge(&pool.bucket, work.now_ns, interval_ns, tolerance_ns).is_ok()
        }
        Need::Slot if request.must_queue => false,
        Need::Slot => {
            if request.is_first && ceiling != 0 {
                ceiling = ceiling.wrapping_add(pool.fresh_headroom.load());
            }
            if request.tenant != 0 && !quota::enter(kernel, work)? {
                return Some(false);
            }
            take_place(kernel, &mut work.request, pool, ceiling)
        }
    };
    if !has_room {
        slots::expire_any(kernel, work.now_ns, kernel.random());
    }
    Some(has_room || work.request.refuse(Reason::Busy, BUSY_RETRY_NS))
}

#[inline(always)]
fn take_place(kernel: &impl Kernel, request: &mut Request, pool: &Pool, ceiling: u64) -> bool {
    if let Some(in_flight) = slots::enter(&pool.in_flight, ceiling) {
        (request.in_flight, request.has_entered) = (in_flight.min(u16::MAX.into()) as u16, true);
    } else if request.tenant != 0
        && let Some(tenant) = kernel.tenant(request.tenant.into())
    {
        tenant.in_flight.sub(1);
    }
    request.has_entered
}

#[inline(always)]
fn rank_of<'a>(pool: &'a Pool, request: &Request) -> Option<&'a super::layout::budgets::Rank> {
    let index = super::scan::masked(request.rank.into(), RANKS.next_power_of_two());
    pool.ranks.get(index)
}
