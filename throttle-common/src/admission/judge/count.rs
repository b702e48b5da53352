//! Counts verdicts, responses and bytes for the daemon.

use super::request::{Need, Request};
use super::{client, quota};
use crate::admission::layout::records::{
    LastRefusal, MeterKey, NO_SERVICE, REASONS, Reason, Refused, Service,
};
use crate::admission::memory::Maps;
use crate::admission::protocol::Side;
use crate::admission::segment::Moment;
use crate::{atomic::Word, masked};

#[inline(always)]
pub(super) fn admission(maps: &impl Maps, request: &Request) -> Option<()> {
    if request.begun != 0 {
        let (pool, begun) = (maps.pool(request.pool.into())?, request.begun.into());
        pool.admitted.add(begun);
        if request.need != Need::Timing {
            (request.rank_in(pool)?.admitted_work_milli).add(request.total_work_milli());
        }
        maps.service(request.service)?.admitted.add(begun);
        let class = maps.class(request.learned.into())?;
        class.admitted.add(begun * request.weight());
        class.note_client(&request.source);
        if !request.is_dry_run {
            client_entry(maps, request)?.record_admission(
                request.source,
                request.weight(),
                request.at.now_ns,
            );
        }
    }
    if request.billed != 0 {
        let meter = maps.meter(meter_key(request))?;
        meter.requests.add(request.billed.into());
        meter.cost.add(request.cost(request.billed));
    }
    Some(())
}

/// The request did not pass its check. Counts once, however often it is deferred or parked.
#[inline(always)]
pub(super) fn turned_away(maps: &impl Maps, request: &mut Request) -> Option<()> {
    if core::mem::replace(&mut request.was_held, true) {
        return None;
    }
    let pool = maps.pool(request.pool.into())?;
    let cost = request.cost(request.begun.max(1));
    match request.refusal.reason {
        Reason::Busy | Reason::Paused => {
            pool.refused.add(request.begun.into());
            (maps.class(request.learned.into())?.refused).add(request.begun.into());
        }
        Reason::SwitchedOff => drop(pool.switched_off_cost.add(cost)),
        Reason::OverQuota | Reason::Connections | Reason::Blocked => {}
    }
    if request.tenant != 0 {
        maps.tenant(request.tenant.into())?.offered_cost.add(cost);
    }
    Some(())
}

/// The request is refused for good.
#[inline(never)]
pub fn refusal(maps: &impl Maps, request: &Request) -> Option<()> {
    client::refuse(maps, request);
    by_reason(maps, request, |service| &service.refused)?;
    if request.service == NO_SERVICE {
        return None;
    }
    let is_quota = request.refusal.reason == Reason::OverQuota;
    if request.tenant != 0 {
        let tenant = maps.tenant(request.tenant.into())?;
        (if is_quota {
            &tenant.over_quota
        } else {
            &tenant.shed
        })
        .add(1);
    }
    let meter = maps.meter(meter_key(request))?;
    (if is_quota {
        &meter.over_quota
    } else {
        &meter.shed
    })
    .add(1);
    Some(())
}

/// It would be, but for a dry run.
#[inline(always)]
pub(super) fn would_refuse(maps: &impl Maps, request: &Request) -> Option<()> {
    client::refuse(maps, request);
    by_reason(maps, request, |service| &service.would_refuse)
}

#[inline(never)]
pub fn bytes(maps: &impl Maps, at: &Moment, key: MeterKey, side: Side, bytes: u32) -> Option<()> {
    if key.tenant != 0 {
        quota::charge_bytes(maps, at, key.tenant, bytes.into());
    }
    maps.meter(key)?.add_bytes(side, bytes);
    Some(())
}

/// A third party has asked for a pause.
#[inline(always)]
pub fn retry_after(maps: &impl Maps, pool: u16, text: &[u64; 4]) -> Option<()> {
    let pool = maps.pool(pool.into())?;
    for (word, bytes) in pool.retry_after.iter().zip(text) {
        word.store(*bytes);
    }
    pool.retry_after_count.add(1);
    Some(())
}

#[inline(always)]
fn by_reason(
    maps: &impl Maps,
    request: &Request,
    counters: impl Fn(&Service) -> &[Word; REASONS],
) -> Option<()> {
    let reason = request.refusal.reason as u8;
    let index = masked(reason.into(), REASONS.next_power_of_two());
    counters(maps.service(request.service)?).get(index)?.add(1);
    let refusal = LastRefusal {
        service: request.service,
        tenant: request.tenant,
        reason,
        rank: request.rank,
        is_proxied: request.is_proxied.into(),
        is_dry_run: request.is_dry_run.into(),
    };
    client_entry(maps, request)?.record(request.source, refusal, request.at.now_ns);
    Some(())
}

#[inline(always)]
pub(super) fn client_entry<'a>(maps: &'a impl Maps, request: &Request) -> Option<&'a Refused> {
    maps.refused(Refused::index(
        &request.at.host(maps)?.secret,
        request.source,
    ))
}

#[inline(always)]
fn meter_key(request: &Request) -> MeterKey {
    MeterKey {
        tenant: request.tenant,
        service: request.service,
    }
}
