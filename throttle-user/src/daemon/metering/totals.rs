//! What each tenant has used today and this month, and so what is left of its totals.
//!
//! It starts from the database and then follows the kernel's counters in memory, so totals hold
//! when the disk is full.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use crate::api::usage::{Period, Query, Row, UsageCounts};
use crate::policy::Tenant;
use crate::store::usage::{Baseline, Ledger, Reading};

/// What a tenant may still use, and when that starts afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub left: u64,
    pub until: Timestamp,
}

/// One period's use.
struct PeriodUse {
    period: Period,
    start: Timestamp,
    /// By tenant, then by service.
    here: HashMap<Arc<str>, HashMap<Arc<str>, UsageCounts>>,
    /// On the fleet's other hosts, by tenant.
    elsewhere: HashMap<String, UsageCounts>,
}

impl PeriodUse {
    fn new(period: Period, now: Timestamp) -> Self {
        Self {
            period,
            start: period.start(now),
            here: HashMap::new(),
            elsewhere: HashMap::new(),
        }
    }

    fn from_ledger(ledger: &Ledger, period: Period, now: Timestamp) -> Result<Self> {
        let mut used = Self::new(period, now);
        for row in ledger.rows(&Query::during(period, now))? {
            used.add(row.tenant.into(), row.service.into(), row.counts);
        }
        Ok(used)
    }

    fn add(&mut self, tenant: Arc<str>, service: Arc<str>, counts: UsageCounts) {
        let services = self.here.entry(tenant).or_default();
        *services.entry(service).or_default() += counts;
    }

    fn allowance(&self, tenant: &str, total: u64, of: fn(&UsageCounts) -> u64) -> Allowance {
        let here = self.here.get(tenant).into_iter().flat_map(HashMap::values);
        let used = here.chain(self.elsewhere.get(tenant)).map(of);
        Allowance {
            left: used.fold(total, u64::saturating_sub),
            until: self.period.end(self.start),
        }
    }
}

pub struct Totals {
    /// The present day and month.
    periods: [PeriodUse; 2],
    /// The day and month that the clock has stepped back from, until it is there again.
    ahead: [Option<PeriodUse>; 2],
    /// None until the first reading, if there was no database to start from.
    counted: Option<Baseline>,
}

impl Totals {
    /// Starts from nothing. What the kernel counted earlier is of unknown age, and is forgiven.
    pub fn new(now: Timestamp) -> Self {
        Self {
            periods: [Period::Day, Period::Month].map(|period| PeriodUse::new(period, now)),
            ahead: [None, None],
            counted: None,
        }
    }

    pub fn from_ledger(ledger: &Ledger, now: Timestamp) -> Result<Self> {
        let stored = |period| PeriodUse::from_ledger(ledger, period, now);
        Ok(Self {
            periods: [stored(Period::Day)?, stored(Period::Month)?],
            counted: Some(ledger.stored().clone()),
            ..Self::new(now)
        })
    }

    /// Adds the meters' growth to the periods of the last reading, then moves on to `now`'s. Those
    /// may have been used already, if the clock has been set.
    pub fn advance(&mut self, now: Timestamp, readings: &[Reading], ledger: Option<&Ledger>) {
        if let Some(earlier) = self.counted.replace(Baseline::of(readings)) {
            self.add(&earlier.growth(readings));
        }
        for (used, ahead) in self.periods.iter_mut().zip(&mut self.ahead) {
            let (period, start) = (used.period, used.period.start(now));
            if start == used.start {
                continue;
            }
            let entered = (ahead.take().filter(|it| it.start == start))
                .or_else(|| PeriodUse::from_ledger(ledger?, period, now).ok())
                .unwrap_or_else(|| PeriodUse::new(period, now));
            let left = std::mem::replace(used, entered);
            *ahead = (left.start > start).then_some(left);
        }
    }

    /// Adds all the counts of `readings`, whose meters are of maps that have gone.
    pub fn add_whole(&mut self, readings: &[Reading]) {
        self.add(&Baseline::default().growth(readings));
    }

    fn add(&mut self, growth: &[(&Reading, UsageCounts)]) {
        for used in &mut self.periods {
            for (it, added) in growth {
                used.add(Arc::clone(&it.tenant), Arc::clone(&it.service), *added);
            }
        }
    }

    /// Replaces what other hosts have used. Rows of other periods are ignored.
    pub fn set_elsewhere(&mut self, rows: &[Row]) {
        for used in &mut self.periods {
            let label = used.period.label(used.start);
            used.elsewhere.clear();
            for row in rows.iter().filter(|row| row.period == label) {
                *used.elsewhere.entry(row.tenant.clone()).or_default() += row.counts;
            }
        }
    }

    /// This host's use, today's and then this month's, in order of tenant and service.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for used in &self.periods {
            let (first, period) = (rows.len(), used.period.label(used.start));
            for (tenant, services) in &used.here {
                rows.extend(services.iter().map(|(service, counts)| Row {
                    period: period.clone(),
                    tenant: tenant.to_string(),
                    service: service.to_string(),
                    counts: *counts,
                }));
            }
            rows[first..].sort_by(|a, b| (&a.tenant, &a.service).cmp(&(&b.tenant, &b.service)));
        }
        rows
    }

    pub fn cost_left(&self, tenant: &Tenant) -> Option<Allowance> {
        let totals = [
            tenant.totals.requests_per_day,
            tenant.totals.requests_per_month,
        ];
        self.tighter(&tenant.name, totals, |used| used.cost)
    }

    pub fn bytes_left(&self, tenant: &Tenant) -> Option<Allowance> {
        let totals = [tenant.totals.bytes_per_day, tenant.totals.bytes_per_month];
        self.tighter(&tenant.name, totals, |used| used.bytes)
    }

    fn tighter(
        &self,
        tenant: &str,
        totals: [Option<u64>; 2],
        of: fn(&UsageCounts) -> u64,
    ) -> Option<Allowance> {
        let periods = self.periods.iter().zip(&self.ahead).zip(totals);
        periods
            .flat_map(|((used, ahead), total)| {
                // A step back across one midnight grants nothing. After a longer one, it is the
                // earlier reading of the clock that was wrong.
                let next = ahead
                    .as_ref()
                    .filter(|it| it.start == used.period.end(used.start));
                let binding = [used].into_iter().chain(next);
                binding.filter_map(move |it| Some(it.allowance(tenant, total?, of)))
            })
            // Of two that run out together, the later one's end is the true `Retry-After`.
            .min_by_key(|allowance| (allowance.left, Reverse(allowance.until)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy;

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    /// The same cost on each of two services.
    fn readings(cost_each: u64) -> [Reading; 2] {
        [1, 2].map(|meter| Reading {
            meter,
            tenant: "gold".into(),
            service: format!("service {meter}").into(),
            counts: UsageCounts {
                cost: cost_each,
                ..UsageCounts::default()
            },
        })
    }

    /// What is left of 100 a day and 160 a month, and until when.
    fn left(totals: &Totals) -> (u64, String) {
        let gold = Tenant {
            name: "gold".into(),
            totals: policy::Totals {
                requests_per_day: Some(100),
                requests_per_month: Some(160),
                ..policy::Totals::default()
            },
            ..Tenant::default()
        };
        assert_eq!(totals.bytes_left(&gold), None);
        let cost = totals.cost_left(&gold).unwrap();
        (cost.left, Period::Day.label(cost.until))
    }

    #[test]
    fn the_tighter_of_day_and_month_binds_until_its_own_end() {
        let mut totals = Totals::new(at("2026-03-14T12:00Z"));
        for (time, cost_each, wanted, until) in [
            ("2026-03-14T12:00Z", 0, 100, "2026-03-15"),
            ("2026-03-14T13:00Z", 40, 20, "2026-03-15"),
            ("2026-03-15T00:00Z", 50, 60, "2026-04-01"),
            ("2026-03-15T09:00Z", 120, 0, "2026-04-01"),
            ("2026-03-16T00:00Z", 120, 0, "2026-04-01"),
            ("2026-04-01T00:00Z", 120, 100, "2026-04-02"),
        ] {
            totals.advance(at(time), &readings(cost_each), None);
            assert_eq!(left(&totals), (wanted, until.to_owned()), "at {time}");
        }
    }

    #[test]
    fn totals_hold_however_the_clock_is_set_and_set_right() {
        for (today, wrong, left_meanwhile) in [
            ("2026-03-15T00:05Z", "2026-03-14T23:55Z", 20),
            ("2026-04-01T00:05Z", "2026-03-31T23:55Z", 20),
            ("2026-03-15T12:00Z", "1970-01-01T00:00Z", 100),
            ("2026-03-15T23:55Z", "2026-03-16T00:05Z", 80),
            ("2026-03-15T12:00Z", "2099-01-01T00:00Z", 100),
        ] {
            for restarts_meanwhile in [false, true] {
                let dir = tempfile::tempdir().unwrap();
                let mut ledger = Ledger::open(dir.path(), 1).unwrap();
                ledger.record(at(today), &readings(40)).unwrap();
                let mut totals = Totals::from_ledger(&ledger, at(today)).unwrap();
                totals.advance(at(wrong), &readings(40), Some(&ledger));
                assert_eq!(left(&totals).0, left_meanwhile, "at {wrong}");
                if restarts_meanwhile {
                    totals = Totals::from_ledger(&ledger, at(wrong)).unwrap();
                }
                totals.advance(at(today), &readings(40), Some(&ledger));
                assert_eq!(left(&totals).0, 20, "after {wrong}");
            }
        }
    }

    #[test]
    fn stored_usage_counts_once_after_a_crash_and_after_a_reboot() {
        let dir = tempfile::tempdir().unwrap();
        let now = at("2026-03-14T12:00Z");
        Ledger::open(dir.path(), 1)
            .unwrap()
            .record(now, &readings(10))
            .unwrap();
        for (instance, wanted) in [(1, 100 - 2 * 15), (2, 100 - 2 * (10 + 15))] {
            let ledger = Ledger::open(dir.path(), instance).unwrap();
            let mut totals = Totals::from_ledger(&ledger, now).unwrap();
            totals.advance(now, &readings(15), None);
            assert_eq!(left(&totals).0, wanted);
        }
    }

    #[test]
    fn other_hosts_use_counts_in_its_own_period_and_is_not_passed_on() {
        let [mut here, mut there] = [0, 1].map(|_| Totals::new(at("2026-03-14T12:00Z")));
        for (totals, cost_each) in [(&mut here, 5), (&mut there, 30)] {
            totals.advance(at("2026-03-14T12:00Z"), &readings(0), None);
            totals.advance(at("2026-03-14T13:00Z"), &readings(cost_each), None);
        }
        let own = here.rows();
        for (time, wanted) in [
            ("2026-03-14T13:00Z", 100 - 70),
            ("2026-03-14T14:00Z", 100 - 70),
        ] {
            here.advance(at(time), &readings(5), None);
            here.set_elsewhere(&there.rows());
            assert_eq!((left(&here).0, here.rows()), (wanted, own.clone()));
        }
        here.advance(at("2026-03-15T00:00Z"), &readings(5), None);
        here.set_elsewhere(&there.rows());
        assert_eq!(left(&here).0, 160 - 70);
    }
}
