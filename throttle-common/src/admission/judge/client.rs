//! Follows clients while their pool has a limit: their visits, and what their requests take.

use super::request::{Need, Request};
use super::share;
use crate::admission::layout::budgets::{
    ClientKeys, DEBT_CELLS, PRIORITIES, Pool, STANDINGS, Standing, USAGE_CELLS, VISIT_CELLS, Visits,
};
use crate::admission::memory::Maps;
use crate::admission::visit::{self, Part, Visitor};
use crate::admission::work::Usage;
use crate::masked;

/// Keeps every key from 0, which is none.
const IS_KEY: u32 = 1 << 31;

/// A visit is an address's, even within a tenant. Work is its principal's.
#[inline(never)]
pub(super) fn recognise(maps: &impl Maps, request: &mut Request, pool: &Pool) -> Option<()> {
    if request.is_anonymous {
        return None;
    }
    let (secret, pool_id) = (&request.at.host(maps)?.secret, request.pool.into());
    if !request.is_proxy {
        let [high, low] = request.source.words;
        request.keys.visitor = secret.hash(secret.hash(high, low), pool_id) as u32 | IS_KEY;
        request.part = visitor(maps, request.keys)?.ask(pool, request.at.now_ns);
    }
    // A route's cost replaces what is measured, and pipelined requests cannot be timed apart.
    if request.class.cost != 1 || request.begun != 1 {
        return None;
    }
    request.keys.principal = if request.tenant == 0 {
        request.keys.visitor
    } else {
        secret.hash(share::TENANT_SHARE - pool_id, request.tenant.into()) as u32 | IS_KEY
    };
    request.work_milli = usage(maps, request.keys)?.weigh(pool, request.work_milli);
    Some(())
}

/// Whether a newcomer is to be refused for the sake of visits that have just begun.
#[inline(always)]
pub(super) fn is_one_too_many(request: &Request, pool: &Pool) -> bool {
    request.part == Part::First
        && request.need != Need::Nothing
        && request.at.is_attended
        && !(request.was_held || request.is_cheap || request.is_reserved)
        && visits(request, pool)
            .is_some_and(|it| !visit::has_room_for_another(it, request.at.now_ns))
}

#[inline(never)]
pub(super) fn admit(maps: &impl Maps, request: &Request) -> Option<()> {
    let visits = visits(request, maps.pool(request.pool.into())?)?;
    let work_milli = request.total_work_milli();
    if request.part == Part::Rest && request.need != Need::Room && !request.is_reserved {
        visits.rest.add(request.begun.into());
        visits.rest_work_milli.add(work_milli);
    }
    let may_finish = usize::from(request.rank) % STANDINGS != Standing::OverShare as usize;
    visitor(maps, request.keys)?.admit(visits, work_milli, may_finish, request.at.now_ns);
    Some(())
}

#[inline(never)]
pub(super) fn refuse(maps: &impl Maps, request: &Request) -> Option<()> {
    visitor(maps, request.keys)?.refuse(visits(request, maps.pool(request.pool.into())?)?);
    Some(())
}

#[inline(always)]
pub fn visitor(maps: &impl Maps, keys: ClientKeys) -> Option<Visitor<'_>> {
    let key = Some(keys.visitor).filter(|it| *it != 0)?;
    let cell = maps.share(DEBT_CELLS as u32 + key % VISIT_CELLS as u32)?;
    Some(Visitor { cell, key })
}

#[inline(always)]
pub fn usage(maps: &impl Maps, keys: ClientKeys) -> Option<Usage<'_>> {
    let key = Some(keys.principal).filter(|it| *it != 0)?;
    let cell = maps.share((DEBT_CELLS + VISIT_CELLS) as u32 + key % USAGE_CELLS as u32)?;
    Some(Usage { cell, key })
}

#[inline(always)]
fn visits<'a>(request: &Request, pool: &'a Pool) -> Option<&'a Visits> {
    (pool.visits).get(masked(
        u32::from(request.rank) / STANDINGS as u32,
        PRIORITIES,
    ))
}
