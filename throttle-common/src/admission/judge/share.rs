//! Ranks a request by its priority, and by how much of its fair share its principal has used.
//!
//! A principal's debt lies in two cells that it may share with others, and the smaller counts: a
//! quiet source is mistaken for a loud one only if it collides in both.

use super::quota;
use super::request::Request;
use crate::admission::debt::Debt;
use crate::admission::layout::budgets::{self, DEBT_CELLS, Pool, Standing};
use crate::admission::layout::rules::{TenantRules, priority};
use crate::admission::memory::Maps;
use crate::admission::visit::Part;

/// Keep a tenant's two debts apart from each other, and from every address's.
pub(super) const TENANT_SHARE: u64 = u64::MAX;
const TENANT_RESERVE: u64 = u64::MAX - 1;
/// How much of its reserved share a tenant may use at once.
const RESERVE_BURST_NS: u64 = 250_000_000;

/// A debt to read, and perhaps to add to.
struct Draw {
    principal: u64,
    cost_ns: u64,
    /// Beyond this debt nothing is added, unless it `may_overdraw`.
    allowed_ns: u64,
    may_overdraw: bool,
    is_charged: bool,
}

/// With `is_offered`, also counts the request against the reserve and the rank.
#[inline(never)]
pub fn rank(maps: &impl Maps, request: &mut Request, is_offered: bool) -> Option<()> {
    let pool = maps.pool(request.pool.into())?;
    let rules = maps.tenant_rules(request.at.half(), request.tenant)?;
    let rank = if request.is_anonymous {
        budgets::rank(priority::LOW, Standing::OverShare)
    } else if is_reserved(maps, request, pool, rules, is_offered)? {
        request.is_reserved = true;
        0
    } else {
        let steps = u32::from(request.class.priority).wrapping_add(rules.priority);
        let priority = steps.saturating_sub(priority::NORMAL.into());
        let priority = priority.min(priority::LOW.into()) as u8;
        budgets::rank(priority, standing(maps, request, pool, rules, false)?)
    };
    request.rank = rank as u8;
    if is_offered {
        request.is_repeat = true;
        let rank = request.rank_in(pool)?;
        rank.offered_work_milli.add(request.total_work_milli());
        rank.offered
            .add_unlocked(u64::from(request.begun) * request.weight());
    }
    Some(())
}

/// Adds a request that was let in to its principal's debt. Refused ones cost nothing, so whoever gets
/// less than its share becomes quiet, however much it asks.
#[inline(never)]
pub fn charge(maps: &impl Maps, request: &Request) -> Option<()> {
    if request.is_anonymous || request.is_reserved {
        return None;
    }
    let pool = maps.pool(request.pool.into())?;
    let rules = maps.tenant_rules(request.at.half(), request.tenant)?;
    standing(maps, request, pool, rules, true).map(drop)
}

#[inline(always)]
fn is_reserved(
    maps: &impl Maps,
    request: &Request,
    pool: &Pool,
    rules: &TenantRules,
    is_charged: bool,
) -> Option<bool> {
    let unit_ns = pool.capacity_cost_ns.load();
    if rules.reserved_ppm == 0 || unit_ns == 0 {
        return Some(false);
    }
    let whole_ns = unit_ns.wrapping_mul(request.total_work_milli()) / 1000;
    let cost_ns = quota::stretch(whole_ns, rules.reserved_ppm.into());
    let draw = Draw {
        principal: (request.at.host(maps)?.secret).hash(TENANT_RESERVE, request.tenant.into()),
        cost_ns,
        allowed_ns: RESERVE_BURST_NS.max(cost_ns),
        may_overdraw: false,
        is_charged,
    };
    Some(debt_ns(maps, request, &draw) <= draw.allowed_ns)
}

#[inline(always)]
fn standing(
    maps: &impl Maps,
    request: &Request,
    pool: &Pool,
    rules: &TenantRules,
    is_charged: bool,
) -> Option<Standing> {
    let unit_ns = pool.fair_cost_ns.load();
    let [high, low] = match request.tenant {
        _ if unit_ns == 0 => return Some(Standing::Quiet),
        0 if request.is_proxy => return Some(Standing::AtShare),
        0 => request.source.words,
        tenant => [TENANT_SHARE, tenant.into()],
    };
    let draw = Draw {
        principal: request.at.host(maps)?.secret.hash(high, low),
        cost_ns: unit_ns
            .wrapping_mul(request.total_work_milli())
            .checked_div(rules.weight_milli.into())?,
        allowed_ns: pool.share_debt_ns.load(),
        may_overdraw: request.part == Part::Rest,
        is_charged,
    };
    Some(match debt_ns(maps, request, &draw) {
        _ if request.part == Part::Rest => Standing::Visiting,
        debt_ns if debt_ns > draw.allowed_ns => Standing::OverShare,
        debt_ns if debt_ns > pool.quiet_debt_ns.load() => Standing::AtShare,
        _ => Standing::Quiet,
    })
}

/// The debt before this request. Plain stores: CPUs that race forgive one request each.
#[inline(never)]
fn debt_ns(maps: &impl Maps, request: &Request, draw: &Draw) -> u64 {
    let hash = request.at.host(maps).map_or(0, |host| {
        host.secret.hash(draw.principal, request.pool.into())
    });
    let cell = |bits: u64| maps.share((bits % DEBT_CELLS as u64) as u32);
    let (Some(first), Some(second)) = (cell(hash), cell(hash >> 32)) else {
        return 0;
    };
    let (now_ns, allowed_ns) = (request.at.now_ns, draw.allowed_ns);
    let owed_ns = |word: u64| Debt(word).at(now_ns, allowed_ns);
    let (first_ns, second_ns) = (owed_ns(first.load()), owed_ns(second.load()));
    let debt_ns = first_ns.min(second_ns);
    if draw.is_charged {
        let added_ns = if debt_ns > draw.allowed_ns && !draw.may_overdraw {
            0
        } else {
            draw.cost_ns
        };
        let word = |own_ns: u64| Debt::new(own_ns.max(debt_ns + added_ns), now_ns, allowed_ns).0;
        first.store(word(first_ns));
        second.store(word(second_ns));
    }
    debt_ns
}
