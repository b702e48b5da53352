//! Metered usage over the fleet. Each host keeps its own counts in etcd, under no lease, so that
//! they outlive it.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use etcd_client::DeleteOptions;
use jiff::{SignedDuration, Timestamp};

use super::etcd::{self, Etcd};
use super::fingerprint::fingerprint;
use super::keys;
use crate::api::usage::{Period, Query, Row, UsageCounts};
use crate::policy::{Tenant, Totals};

/// The periods that are published, and for how many days after their end they are kept.
const KEPT: [(Period, i64); 2] = [(Period::Day, 7), (Period::Month, 93)];
/// Under etcd's limit on a request even with the longest names.
const PAGE_ROWS: usize = 2_000;

/// A tenant, a service, and then requests, cost, bytes and refusals.
type Line = (String, String, [u64; 4]);

/// The periods before the present ones that etcd still keeps at `now`.
pub fn past(now: Timestamp) -> [Query; 2] {
    KEPT.map(|(by, days)| Query {
        since: now.checked_sub(SignedDuration::from_hours(24 * days)).ok(),
        until: Some(by.start(now)),
        ..Query::all(by)
    })
}

/// The sums over all hosts for every day or month that is kept, in order.
pub async fn read(etcd: &Etcd, by: Period) -> Result<Vec<Row>> {
    sum(etcd, by, "").await
}

async fn sum(etcd: &Etcd, by: Period, under: &str) -> Result<Vec<Row>> {
    let root = keys::usage(by);
    let mut sums: BTreeMap<String, HashMap<(String, String), UsageCounts>> = BTreeMap::new();
    let (mut last_host, mut seen) = (String::new(), HashSet::new());
    etcd.scan(&format!("{root}{under}"), |entry| {
        let key = &etcd.relative(entry).strip_prefix(&root).unwrap_or_default();
        let (period, _) = key.split_once('/').unwrap_or_default();
        let (host, _) = key.rsplit_once('/').unwrap_or_default();
        if host != last_host {
            host.clone_into(&mut last_host);
            seen.clear();
        }
        let sums = sums.entry(period.to_owned()).or_default();
        for (tenant, service, [requests, cost, bytes, refused]) in etcd::json::<Vec<Line>>(entry)? {
            // While a host rewrites its pages, a row can be on two.
            if seen.insert(fingerprint(&[tenant.as_bytes(), service.as_bytes()])) {
                *sums.entry((tenant, service)).or_default() += UsageCounts {
                    requests,
                    cost,
                    bytes,
                    refused,
                };
            }
        }
        Ok(())
    })
    .await?;
    let mut rows = Vec::new();
    for (period, sums) in sums {
        let sorted: BTreeMap<_, _> = sums.into_iter().collect();
        let row = |((tenant, service), counts)| Row {
            period: period.clone(),
            tenant,
            service,
            counts,
        };
        rows.extend(sorted.into_iter().map(row));
    }
    Ok(rows)
}

pub(super) async fn remove_old(etcd: &Etcd, now: Timestamp) -> Result<()> {
    for Query { by, since, .. } in past(now) {
        let root = keys::usage(by);
        let end = etcd.absolute(&format!("{root}{}", by.label(since.unwrap_or(now))));
        etcd.delete(&root, DeleteOptions::new().with_range(end))
            .await?;
    }
    Ok(())
}

/// Writes one host's usage, and remembers each page so as to skip those that have not changed.
#[derive(Default)]
pub(super) struct Publisher(HashMap<String, u64>);

impl Publisher {
    /// Takes all rows of some periods, in order. Returns how many bytes it wrote.
    pub async fn publish(&mut self, etcd: &Etcd, host: &str, rows: &[Row]) -> Result<usize> {
        let mut pages = Vec::new();
        for rows in rows.chunk_by(|a, b| a.period == b.period) {
            let period = &rows[0].period;
            let by = if period.len() == "2026-03".len() {
                Period::Month
            } else {
                Period::Day
            };
            for (page, rows) in rows.chunks(PAGE_ROWS).enumerate() {
                let lines: Vec<_> = rows.iter().map(line).collect();
                let key = format!("{}{period}/{host}/{page}", keys::usage(by));
                pages.push((key, serde_json::to_vec(&lines)?));
            }
        }
        let mut written = 0;
        // New rows push others to later pages, so from the last page none is ever missing.
        while let Some((key, value)) = pages.pop() {
            let content = fingerprint(&[&value]);
            if self.0.get(&key) != Some(&content) {
                written += value.len();
                etcd.put(&key, value, 0).await?;
                self.0.insert(key, content);
            }
        }
        Ok(written)
    }
}

fn line(
    Row {
        tenant,
        service,
        counts,
        ..
    }: &Row,
) -> (&str, &str, [u64; 4]) {
    (
        tenant,
        service,
        [counts.requests, counts.cost, counts.bytes, counts.refused],
    )
}

/// The cost and the bytes that tenants have used of their totals, by period and tenant.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Spent(BTreeMap<u64, [u64; 2]>);

impl Spent {
    /// Over the whole fleet, today and this month.
    pub async fn read(etcd: &Etcd, tenants: &[Tenant], now: Timestamp) -> Result<Self> {
        let limited: HashSet<&str> = with_totals(tenants).collect();
        let mut rows = Vec::new();
        if !limited.is_empty() {
            for (by, _) in KEPT {
                rows.extend(sum(etcd, by, &format!("{}/", by.label(now))).await?);
            }
        }
        Ok(Self::of(
            rows.iter().filter(|row| limited.contains(&*row.tenant)),
        ))
    }

    /// What other hosts than the one with the rows `own` have used. It falls short by what that
    /// host has used since it last published.
    pub fn elsewhere(&self, own: &[Row], tenants: &[Tenant], now: Timestamp) -> Vec<Row> {
        let own = Self::of(own);
        let mut rows = Vec::new();
        for period in KEPT.map(|(by, _)| by.label(now)) {
            for tenant in with_totals(tenants) {
                let of = |spent: &Self| {
                    spent
                        .0
                        .get(&id(&period, tenant))
                        .copied()
                        .unwrap_or_default()
                };
                let [cost, bytes] =
                    [0, 1].map(|index| of(self)[index].saturating_sub(of(&own)[index]));
                let counts = UsageCounts {
                    cost,
                    bytes,
                    ..UsageCounts::default()
                };
                rows.push(Row {
                    period: period.clone(),
                    tenant: tenant.into(),
                    service: String::new(),
                    counts,
                });
            }
        }
        rows
    }

    pub fn encode(&self) -> Vec<u8> {
        let words = self
            .0
            .iter()
            .flat_map(|(id, [cost, bytes])| [id, cost, bytes]);
        words.flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let entries = bytes
            .as_chunks()
            .0
            .as_chunks()
            .0
            .iter()
            .map(|words| words.map(u64::from_le_bytes));
        Self(
            entries
                .map(|[id, cost, bytes]| (id, [cost, bytes]))
                .collect(),
        )
    }

    fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let mut spent = Self::default();
        for Row {
            period,
            tenant,
            counts,
            ..
        } in rows
        {
            let [cost, bytes] = spent.0.entry(id(period, tenant)).or_default();
            (*cost, *bytes) = (
                cost.saturating_add(counts.cost),
                bytes.saturating_add(counts.bytes),
            );
        }
        spent
    }
}

fn id(period: &str, tenant: &str) -> u64 {
    fingerprint(&[period.as_bytes(), tenant.as_bytes()])
}

fn with_totals(tenants: &[Tenant]) -> impl Iterator<Item = &str> {
    let limited = tenants
        .iter()
        .filter(|tenant| tenant.totals != Totals::default());
    limited.map(|tenant| tenant.name.as_str())
}
