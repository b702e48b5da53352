//! Counts verdicts and bytes for the daemon.

use super::quota;
use crate::admission::kernel::Kernel;
use crate::admission::layout::records::{
    LastRefusal, MeterKey, NO_SERVICE, REASONS, Reason, Refused, Service,
};
use crate::admission::scan::masked;
use crate::admission::work::Work;
use crate::atomic::Word;

#[inline(always)]
pub(super) fn admission(kernel: &impl Kernel, work: &Work) -> Option<()> {
    let request = &work.request;
    if request.begun != 0 {
        let pool = kernel.pool(request.pool.into())?;
        pool.admitted.add(request.begun.into());
        (super::rank_of(pool, request)?.admitted_work_milli)
            .add(request.cost(request.begun) * 1000);
        kernel
            .service(request.service)?
            .admitted
            .add(request.begun.into());
        if pool.fair_cost_ns.load() != 0 {
            let entry = refused_entry(kernel, work)?;
            if entry.source() == request.source {
                entry.admitted.add_unlocked(1);
            }
        }
    }
    if request.billed != 0 {
        let meter = kernel.meter(meter_key(work))?;
        meter.requests.add(request.billed.into());
        meter.cost.add(request.cost(request.billed));
    }
    Some(())
}

/// The request did not pass its check. Counts once, however often it is deferred or parked.
#[inline(never)]
pub fn turned_away(kernel: &impl Kernel, work: &mut Work) -> Option<()> {
    if core::mem::replace(&mut work.request.was_held, true) {
        return None;
    }
    let request = &work.request;
    let (pool, cost) = (
        kernel.pool(request.pool.into())?,
        request.cost(request.begun.max(1)),
    );
    match request.refusal.reason {
        Reason::Busy | Reason::Paused => drop(pool.refused.add(request.begun.into())),
        Reason::SwitchedOff => drop(pool.switched_off_cost.add(cost)),
        Reason::OverQuota | Reason::Connections | Reason::Blocked => {}
    }
    if request.tenant != 0 {
        kernel.tenant(request.tenant.into())?.offered_cost.add(cost);
    }
    Some(())
}

/// The request is refused for good.
#[inline(never)]
pub fn refusal(kernel: &impl Kernel, work: &Work) -> Option<()> {
    let request = &work.request;
    by_reason(kernel, work, |service| &service.refused)?;
    if request.service == NO_SERVICE {
        return None;
    }
    let is_quota = request.refusal.reason == Reason::OverQuota;
    if request.tenant != 0 {
        let tenant = kernel.tenant(request.tenant.into())?;
        (if is_quota {
            &tenant.over_quota
        } else {
            &tenant.shed
        })
        .add(1);
    }
    let meter = kernel.meter(meter_key(work))?;
    (if is_quota {
        &meter.over_quota
    } else {
        &meter.shed
    })
    .add(1);
    Some(())
}

/// It would be, but for a dry run.
#[inline(never)]
pub fn rehearsal(kernel: &impl Kernel, work: &Work) -> Option<()> {
    by_reason(kernel, work, |service| &service.would_refuse)
}

#[inline(never)]
pub fn bytes(kernel: &impl Kernel, work: &Work, key: MeterKey) -> Option<()> {
    let bytes = work.segment.payload_length().into();
    if key.tenant != 0 {
        quota::charge_bytes(kernel, work, key.tenant, bytes);
    }
    let meter = kernel.meter(key)?;
    if work.segment.is_from_client {
        meter.request_bytes.add(bytes);
    } else {
        meter.response_bytes.add(bytes);
    }
    Some(())
}

#[inline(always)]
fn by_reason(
    kernel: &impl Kernel,
    work: &Work,
    counters: impl Fn(&Service) -> &[Word; REASONS],
) -> Option<()> {
    let request = &work.request;
    let reason = request.refusal.reason as u8;
    let index = masked(reason.into(), REASONS.next_power_of_two());
    counters(kernel.service(request.service)?)
        .get(index)?
        .add(1);
    let refusal = LastRefusal {
        service: request.service,
        tenant: request.tenant,
        reason,
        rank: request.rank,
        is_proxied: request.is_proxied.into(),
    };
    refused_entry(kernel, work)?.record(request.source, refusal, work.now_ns);
    Some(())
}

#[inline(always)]
fn refused_entry<'a>(kernel: &'a impl Kernel, work: &Work) -> Option<&'a Refused> {
    kernel.refused(Refused::index(
        &work.host(kernel)?.secret,
        work.request.source,
    ))
}

#[inline(always)]
fn meter_key(work: &Work) -> MeterKey {
    MeterKey {
        tenant: work.request.tenant,
        service: work.request.service,
    }
}
