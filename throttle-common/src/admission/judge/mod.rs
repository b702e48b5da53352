//! The fourth stage, and the one model: classify a request, then charge its level, its quotas and
//! its pool. Facts come in and a verdict goes out; it touches no packet.

pub mod classify;
pub mod client;
pub mod count;
mod quota;
pub mod remote;
mod request;
mod share;

pub use self::request::{Need, Request};
use super::layout::budgets::Pool;
use super::layout::records::Reason;
use super::memory::Kernel;
use super::retry;
use super::slots::{self, Ticket};
use crate::gcra;

/// A level is held for some seconds, and a block for longer.
const SWITCHED_OFF_RETRY_NS: u64 = 5_000_000_000;
const BLOCKED_RETRY_NS: u64 = 60_000_000_000;
/// For so long after a deferral, which is two of TCP's tries, a new connection leaves one place free.
/// A client's pool would otherwise replace each connection that it gives up, and never shrink.
const KEPT_PLACE_NS: u64 = 600_000_000;

/// Whether the request is to be refused, for the reason that it then holds. If not, it is to be
/// [admitted](admit); that includes all in a dry run.
#[inline(always)]
pub fn refuses(kernel: &impl Kernel, request: &mut Request) -> bool {
    // The gate has seen only the proxy's address.
    let is_blocked = request.is_proxied && !request.is_proxy && kernel.is_blocked(&request.client);
    let passes = if is_blocked {
        request.refuse(Reason::Blocked, BLOCKED_RETRY_NS)
    } else {
        check(kernel, request) != Some(false)
    };
    !passes && enforces(kernel, request)
}

/// Counts a request that failed its check. False in a dry run, where it passes all the same.
#[inline(never)]
pub fn enforces(kernel: &impl Kernel, request: &mut Request) -> bool {
    count::turned_away(kernel, request);
    request.is_dry_run = request.at.host(kernel).is_none_or(|host| host.dry_run != 0);
    if request.is_dry_run {
        count::would_refuse(kernel, request);
    }
    !request.is_dry_run
}

/// Charges a request that passes, whether or not its check agreed.
#[inline(always)]
pub fn admit(kernel: &impl Kernel, request: &mut Request) -> Option<()> {
    if request.class.exempt != 0 {
        (kernel.service(request.service)?.exempt).add(request.begun.into());
        return None;
    }
    if request.keys.visitor != 0 {
        client::admit(kernel, request);
    }
    if request.need == Need::Room {
        return None;
    }
    if request.need == Need::Slot && !request.has_entered {
        let claim = Ticket::claim(request.pool, request.tenant, 0);
        request.in_flight = slots::force_entry(kernel, claim) as u16;
    }
    if request.need == Need::Slot && request.is_sampled {
        (kernel.pool(request.pool.into())?.in_flight).add(request.weight() - 1);
    }
    if request.tenant != 0 {
        quota::charge(kernel, request);
    }
    remote::count_call(kernel, request);
    count::admission(kernel, request)
}

/// Whether the request may pass. If so it has its place in the pool; if not, its refusal.
#[inline(always)]
fn check(kernel: &impl Kernel, request: &mut Request) -> Option<bool> {
    if request.class.exempt != 0 {
        return Some(true);
    }
    let pool = kernel.pool(request.pool.into())?;
    if request.begun != 0 && !is_open(kernel, request, pool)? {
        return Some(false);
    }
    if request.tenant != 0 && !quota::check(kernel, request)? {
        return Some(false);
    }
    if request.begun == 0 || request.need == Need::Timing {
        request.in_flight = pool.in_flight.load().min(u16::MAX.into()) as u16;
        return Some(true);
    }
    if pool.followed_since_ns.load() != 0 {
        client::recognise(kernel, request, pool);
    }
    // A SYN is offered work only if it is refused, since its requests are counted otherwise.
    if !request.is_repeat {
        share::rank(kernel, request, request.need != Need::Room);
    }
    let is_admitted = if client::is_one_too_many(request, pool) {
        refuse_as_busy(kernel, request, pool)
    } else {
        enter(kernel, request, pool)?
    };
    if request.need == Need::Room {
        if !is_admitted {
            share::rank(kernel, request, true);
        }
    } else if is_admitted {
        share::charge(kernel, request);
    }
    Some(is_admitted)
}

#[inline(always)]
fn is_open(kernel: &impl Kernel, request: &mut Request, pool: &Pool) -> Option<bool> {
    let off_at_level = u64::from(request.class.off_at_level) * u64::from(request.at.is_attended);
    let paused_ns = pool
        .paused_until_ns
        .load()
        .saturating_sub(request.at.now_ns);
    Some(if !request.at.is_daemon_alive {
        true
    } else if off_at_level != 0 && kernel.settings()?.level.load() >= off_at_level {
        request.refuse(Reason::SwitchedOff, SWITCHED_OFF_RETRY_NS)
    } else if paused_ns != 0 {
        request.refuse(Reason::Paused, paused_ns)
    } else {
        pool.has_remotes.load() == 0 || remote::check(kernel, request, pool)?
    })
}

#[inline(always)]
fn enter(kernel: &impl Kernel, request: &mut Request, pool: &Pool) -> Option<bool> {
    let has_room = find_room(kernel, request, pool)?;
    if !has_room && request.refusal.reason == Reason::Busy {
        slots::expire_any(kernel, request.at.now_ns, kernel.random());
        refuse_as_busy(kernel, request, pool);
    }
    Some(has_room)
}

/// False also if its tenant has all the slots that it may, which is then its refusal.
#[inline(never)]
fn find_room(kernel: &impl Kernel, request: &mut Request, pool: &Pool) -> Option<bool> {
    let now_ns = request.at.now_ns;
    let mut ceiling = ceiling(request, pool)?;
    Some(match request.need {
        Need::Nothing | Need::Timing => true,
        Need::Room => {
            let is_awaited = now_ns.wrapping_sub(pool.deferred_ns.load()) < KEPT_PLACE_NS;
            ceiling == 0 || pool.in_flight.load() + u64::from(is_awaited && ceiling > 1) < ceiling
        }
        Need::Rate => {
            let interval_ns = pool.interval_ns.load();
            let tolerance_ns = interval_ns.wrapping_mul(ceiling);
            tolerance_ns == 0
                || gcra::charge(&pool.bucket, now_ns, interval_ns, tolerance_ns).is_ok()
        }
        Need::Slot if request.must_queue => is_spared(request, pool),
        Need::Slot => {
            if request.is_first && request.at.is_attended && ceiling != 0 {
                ceiling = ceiling.wrapping_add(pool.fresh_headroom.load());
            }
            if request.tenant != 0 && !quota::enter(kernel, request)? {
                return Some(false);
            }
            take_place(kernel, request, pool, ceiling) || is_spared(request, pool)
        }
    })
}

/// 0 is open.
#[inline(always)]
fn ceiling(request: &Request, pool: &Pool) -> Option<u64> {
    let is_rate = request.need == Need::Rate;
    let has_lapsed = !(request.at.is_daemon_alive || (is_rate && pool.is_fixed.load() != 0));
    Some(if has_lapsed || request.is_unlimited {
        0
    } else if request.at.is_attended || is_rate {
        request.rank_in(pool)?.ceiling.load()
    } else {
        pool.unattended_ceiling.load()
    })
}

/// Always false. A request that was held before has been counted as refused work.
#[inline(never)]
fn refuse_as_busy(kernel: &impl Kernel, request: &mut Request, pool: &Pool) -> bool {
    let (random, now_ns) = (kernel.random(), request.at.now_ns);
    let work_milli = request.total_work_milli() * u64::from(!request.was_held);
    let own = count::client_entry(kernel, request).filter(|it| it.source() == request.source);
    let asker = (request.rank, own.map(|it| &it.refused_until_ns));
    let wait_ns = retry::wait_ns(pool, asker, work_milli, now_ns, random);
    request.refuse(Reason::Busy, wait_ns.unwrap_or(0))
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

/// A cheap request, such as a health check, may pass a full pool.
#[inline(never)]
fn is_spared(request: &Request, pool: &Pool) -> bool {
    let interval_ns = pool.spared_interval_ns.load();
    let tolerance_ns = interval_ns.wrapping_mul(pool.spared_burst.load());
    request.is_cheap
        && interval_ns != 0
        && gcra::charge(
            &pool.spared_bucket,
            request.at.now_ns,
            interval_ns,
            tolerance_ns,
        )
        .is_ok()
}
