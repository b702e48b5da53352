//! Tenants' budgets: reading their counts, and carrying their quotas over a change of policy.

use std::sync::Arc;

use throttle_common::admission::layout::budgets::{Tenant as Budget, WHOLE_PPM};
use throttle_common::admission::layout::rules::TenantRules;
use throttle_common::atomic::Word;
use throttle_common::gcra::Rate;

use crate::api::admission::{QuotaPart, Tenant};
use crate::kernel::admission::Budgets;
use crate::policy::Policy;
use crate::policy::tables::admission::Ids;

pub struct Tenants {
    /// Those in force, by id.
    rules: Vec<TenantRules>,
    /// In the policy's order, like `report`.
    ids: Vec<u16>,
    report: Arc<[Tenant]>,
    read_at_ns: u64,
}

impl Tenants {
    pub fn new(rules: Vec<TenantRules>) -> Self {
        Self {
            rules,
            ids: Vec::new(),
            report: Arc::default(),
            read_at_ns: 0,
        }
    }

    /// Outside a fleet, this also gives each tenant its whole quotas.
    pub fn configure(&mut self, policy: &Policy, ids: &Ids, budgets: &Budgets, now_ns: u64) {
        let names = policy.tenants.iter().map(|tenant| tenant.name.as_str());
        let ids: Vec<_> = names.clone().map(|name| ids.tenants.id(name)).collect();
        let of_each = ids.iter().map(|&id| &budgets.tenants[usize::from(id)]);
        if policy.fleet.is_none() {
            (of_each.clone().flat_map(parts)).for_each(|part| part.store(0));
        }
        self.report = (names.zip(of_each).map(|(name, it)| read(name.into(), it))).collect();
        (self.ids, self.read_at_ns) = (ids, now_ns);
    }

    /// A bucket holds its debt as a time. This keeps the debt the same in requests or bytes, so that
    /// a tenant raised from 10 a day to 1,000 a second need not wait out the day.
    pub fn change_rules(&mut self, rules: &[(u16, TenantRules)], budgets: &Budgets, now_ns: u64) {
        let convert = |bucket: &Word, before: Rate, after: Rate| {
            if before != after {
                let debt_ns = bucket.load().saturating_sub(now_ns) as f64;
                let owed = debt_ns * before.units_per_second() / after.units_per_second();
                let owed_ns = if before.is_limited() { owed as u64 } else { 0 };
                bucket.store(now_ns + owed_ns.min(after.tolerance_ns));
            }
        };
        for &(id, after) in rules {
            let budget = &budgets.tenants[usize::from(id)];
            let before = std::mem::replace(&mut self.rules[usize::from(id)], after);
            convert(&budget.requests_bucket, before.requests, after.requests);
            convert(&budget.bytes_bucket, before.bytes, after.bytes);
        }
    }

    /// Under a tiny part one request runs up a long debt, which must shrink when the part grows.
    /// Debt within the burst stays, or a part that wavers would be forgiven some at every rise.
    pub fn set_part(&self, id: u16, part: &QuotaPart, budgets: &Budgets, now_ns: u64) {
        // Never 0, which means the whole.
        let ppm = |part: f64| ((part * WHOLE_PPM as f64).round() as u64).clamp(1, WHOLE_PPM);
        let resize = |word: &Word, part: f64, bucket: &Word, rate: Rate| {
            let (before, after) = (word.swap(ppm(part)), ppm(part));
            if (1..after).contains(&before) {
                let excess_ns = bucket.load().saturating_sub(now_ns + rate.tolerance_ns);
                bucket.sub(excess_ns / after * (after - before));
            }
        };
        let (it, rules) = (
            &budgets.tenants[usize::from(id)],
            self.rules[usize::from(id)],
        );
        resize(
            &it.requests_ppm,
            part.requests,
            &it.requests_bucket,
            rules.requests,
        );
        resize(&it.bytes_ppm, part.bytes, &it.bytes_bucket, rules.bytes);
        it.concurrency_ppm.store(ppm(part.concurrency));
    }

    pub fn read(&mut self, budgets: &Budgets, now_ns: u64) {
        let of_each = (self.ids.iter()).map(|&id| &budgets.tenants[usize::from(id)]);
        let pairs = self.report.iter().zip(of_each);
        if (pairs.clone()).any(|(it, budget)| counts_of(it) != counts(budget)) {
            self.report = (pairs.map(|(it, budget)| read(Arc::clone(&it.name), budget))).collect();
        }
        self.read_at_ns = now_ns;
    }

    pub fn report(&self) -> Arc<[Tenant]> {
        Arc::clone(&self.report)
    }

    pub fn read_at_ns(&self) -> u64 {
        self.read_at_ns
    }
}

/// For an id that has passed to a new name. Its requests in flight still end by themselves.
pub fn clear(budget: &Budget) {
    let buckets = [&budget.requests_bucket, &budget.bytes_bucket];
    let [_in_flight, counters @ ..] = counters(budget);
    (parts(budget).into_iter().chain(buckets).chain(counters)).for_each(|word| word.store(0));
}

fn parts(budget: &Budget) -> [&Word; 3] {
    [
        &budget.requests_ppm,
        &budget.bytes_ppm,
        &budget.concurrency_ppm,
    ]
}

fn counters(it: &Budget) -> [&Word; 6] {
    [
        &it.in_flight,
        &it.offered_cost,
        &it.admitted_cost,
        &it.bytes,
        &it.over_quota,
        &it.shed,
    ]
}

fn counts(budget: &Budget) -> [u64; 6] {
    counters(budget).map(|word| (word.load() as i64).max(0) as u64)
}

fn counts_of(it: &Tenant) -> [u64; 6] {
    [
        it.in_flight,
        it.offered_cost,
        it.admitted_cost,
        it.bytes,
        it.over_quota,
        it.shed,
    ]
}

fn read(name: Arc<str>, budget: &Budget) -> Tenant {
    let [
        in_flight,
        offered_cost,
        admitted_cost,
        bytes,
        over_quota,
        shed,
    ] = counts(budget);
    Tenant {
        name,
        in_flight,
        offered_cost,
        admitted_cost,
        bytes,
        over_quota,
        shed,
    }
}
