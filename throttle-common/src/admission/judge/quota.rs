//! What a tenant is granted, however idle the server is.
//!
//! A quota is read first and charged once the request is admitted, so a refusal costs nothing. CPUs
//! that race may overdraw by one request each, which the tenant repays.

use super::request::{BUSY_RETRY_NS, Need, Request};
use crate::admission::layout::budgets::{Tenant, WHOLE_PPM};
use crate::admission::layout::records::Reason;
use crate::admission::layout::rules::TenantRules;
use crate::admission::memory::Maps;
use crate::admission::segment::Moment;
use crate::admission::slots;
use crate::{atomic::Word, gcra};

/// A host's burst shrinks with its part of a quota, but with none it would lose what comes unevenly.
const SMALLEST_BURST: u64 = 4;

#[inline(never)]
pub fn check(maps: &impl Maps, request: &mut Request) -> Option<bool> {
    let (rules, tenant) = look_up(maps, request)?;
    let now_ns = request.at.now_ns;
    let cost = request.cost(request.billed.max(1));
    let wait_for = |bucket: &Word, cost_ns, tolerance_ns| {
        gcra::check(bucket.load(), now_ns, cost_ns, tolerance_ns).err()
    };

    // The longest wait is the true one.
    let mut wait_ns = 0;
    if rules.requests.is_limited() {
        let (whole_ns, part_ppm) = (rules.requests.tolerance_ns, tenant.requests_ppm.load());
        let cost_ns = stretch(rules.requests.cost_ns(cost), part_ppm);
        let tolerance_ns = (SMALLEST_BURST * cost_ns)
            .min(stretch(whole_ns, part_ppm))
            .max(whole_ns);
        wait_ns = wait_for(&tenant.requests_bucket, cost_ns, tolerance_ns).unwrap_or(0);
    }
    if rules.bytes.is_limited() {
        let debt_ns = wait_for(&tenant.bytes_bucket, 0, rules.bytes.tolerance_ns);
        wait_ns = wait_ns.max(debt_ns.unwrap_or(0));
    }
    if tenant.admitted_cost.load().wrapping_add(cost) > tenant.max_cost.load() {
        wait_ns = wait_ns.max(tenant.max_cost_until_ns.load().saturating_sub(now_ns));
    }
    if tenant.bytes.load() >= tenant.max_bytes.load() {
        wait_ns = wait_ns.max(tenant.max_bytes_until_ns.load().saturating_sub(now_ns));
    }
    // A slot that is held in another's name is about to move to this tenant's.
    let needs_place =
        !matches!(request.need, Need::Nothing | Need::Timing) || request.changes_tenant;
    let ceiling = concurrency(rules, tenant, request.at.is_daemon_alive);
    if needs_place && ceiling != 0 && tenant.in_flight.load() >= ceiling {
        wait_ns = wait_ns.max(BUSY_RETRY_NS);
    }
    Some(wait_ns == 0 || request.refuse(Reason::OverQuota, wait_ns))
}

/// The exact check of the tenant's concurrency, which takes a place.
#[inline(always)]
pub fn enter(maps: &impl Maps, request: &mut Request) -> Option<bool> {
    let (rules, tenant) = look_up(maps, request)?;
    let ceiling = concurrency(rules, tenant, request.at.is_daemon_alive);
    let has_entered = slots::enter(&tenant.in_flight, ceiling).is_some();
    Some(has_entered || request.refuse(Reason::OverQuota, BUSY_RETRY_NS))
}

#[inline(never)]
pub fn charge(maps: &impl Maps, request: &Request) -> Option<()> {
    let (rules, tenant) = look_up(maps, request)?;
    let cost = request.cost(request.billed);
    if !request.was_held {
        tenant.offered_cost.add(cost);
    }
    tenant.admitted_cost.add(cost);
    if rules.requests.is_limited() && !request.is_dry_run {
        let cost_ns = stretch(rules.requests.cost_ns(cost), tenant.requests_ppm.load());
        owe(&tenant.requests_bucket, request.at.now_ns, cost_ns);
    }
    Some(())
}

#[inline(always)]
pub fn charge_bytes(maps: &impl Maps, at: &Moment, id: u16, bytes: u64) -> Option<()> {
    let (rules, tenant) = (maps.tenant_rules(at.half(), id)?, maps.tenant(id.into())?);
    tenant.bytes.add(bytes);
    // A dry run refuses nothing, so a debt would grow without end and outlast it.
    let full_at_ns = tenant.bytes_bucket.load();
    let is_in_debt = gcra::check(full_at_ns, at.now_ns, 0, rules.bytes.tolerance_ns).is_err();
    if rules.bytes.is_limited() && !(is_in_debt && at.host(maps)?.dry_run != 0) {
        let cost_ns = stretch(rules.bytes.cost_ns(bytes), tenant.bytes_ppm.load());
        owe(&tenant.bytes_bucket, at.now_ns, cost_ns);
    }
    Some(())
}

#[inline(always)]
fn look_up<'a>(maps: &'a impl Maps, request: &Request) -> Option<(&'a TenantRules, &'a Tenant)> {
    let id = request.tenant;
    Some((
        maps.tenant_rules(request.at.half(), id)?,
        maps.tenant(id.into())?,
    ))
}

/// 0 is open.
#[inline(always)]
fn concurrency(rules: &TenantRules, tenant: &Tenant, is_daemon_alive: bool) -> u64 {
    match (u64::from(rules.concurrency), tenant.concurrency_ppm.load()) {
        _ if !is_daemon_alive => 0,
        (whole @ 0, _) | (whole, 0) => whole,
        (whole, part_ppm) => ((whole * part_ppm + WHOLE_PPM / 2) / WHOLE_PPM).max(1),
    }
}

/// The cost to someone who has only a part of the rate; 0 is the whole.
#[inline(always)]
pub(super) fn stretch(cost_ns: u64, part_ppm: u64) -> u64 {
    /// About 36 years, as the longest burst is.
    const MAX_COST_NS: u64 = 1 << 60;
    match cost_ns.checked_div(part_ppm) {
        None => cost_ns,
        Some(quotient) if quotient > MAX_COST_NS / WHOLE_PPM => MAX_COST_NS,
        Some(quotient) => quotient * WHOLE_PPM + cost_ns % part_ppm * WHOLE_PPM / part_ppm,
    }
}

/// Charges a bucket however deep in debt it is.
#[inline(always)]
fn owe(bucket: &Word, now_ns: u64, cost_ns: u64) {
    let full_at_ns = bucket.load();
    let refilled = now_ns.wrapping_add(cost_ns);
    if full_at_ns >= now_ns || bucket.compare_exchange(full_at_ns, refilled).is_err() {
        bucket.add(cost_ns);
    }
}
