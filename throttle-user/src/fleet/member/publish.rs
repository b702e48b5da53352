//! What a host tells the fleet.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use super::Host;
use super::session::Session;
use crate::api::admission::Pool;
use crate::api::{Event, EventKind};
use crate::fleet::roster::{Limit, Record};
use crate::fleet::usage::Publisher;
use crate::fleet::{keys, pace};

/// Past periods change only when their last counts reach the database, just after they end.
const PAST_USAGE_INTERVAL: Duration = Duration::from_mins(5);

impl<H: Host> Session<'_, H> {
    /// The host counts as connected from its first record, which proves that it can write.
    pub async fn publish_record(&self, lease: i64, url: &str) -> Result<Infallible> {
        let member = self.member;
        let key = format!("{}{}", keys::HOSTS, member.key);
        let (mut reports, mut published) = (member.report.subscribe(), None);
        loop {
            let record = self.record();
            let value = serde_json::to_vec(&record)?;
            let next =
                Instant::now() + pace::jittered(pace::RECORD.interval(member.hosts(), value.len()));
            if published.as_ref() != Some(&record) {
                self.etcd.put(&key, value, lease).await?;
            }
            if published.is_none() {
                member.host.announce(Event::new(
                    EventKind::Fleet,
                    "etcd",
                    format!("connected to {url}"),
                ));
                member.update(|report| {
                    (report.connected, report.etcd_error) = (true, None);
                    report.last_contact = Some(Timestamp::now());
                });
            }
            // Someone who has just pushed a policy is waiting to see what became of it.
            let outcome = reports.wait_for(|now| {
                (now.revision, &now.policy_error) != (record.revision, &record.policy_error)
            });
            if timeout_at(next, outcome).await.is_ok() {
                sleep(pace::acknowledging(member.hosts())).await;
            }
            published = Some(record);
        }
    }

    pub async fn publish_demand(&self, lease: i64) -> Result<Infallible> {
        let member = self.member;
        let key = format!("{}{}", keys::DEMAND, member.key);
        // A rate takes two readings.
        self.observe();
        let mut next = Instant::now();
        loop {
            sleep(pace::sampling(member.hosts())).await;
            self.observe();
            member.share_out();
            let now = Instant::now();
            let news = (now >= next).then(|| member.quotas().news()).flatten();
            if let Some(demand) = news {
                let value = demand.encode();
                next = now + pace::DEMAND.interval(member.hosts(), value.len());
                let revision = self.etcd.put(&key, value, lease).await?;
                member.quotas().mark_published(revision, demand);
            }
        }
    }

    pub async fn publish_usage(&self) -> Result<Infallible> {
        let (member, mut publisher) = (self.member, Publisher::default());
        let (mut written, mut next_past) = (0, Instant::now());
        loop {
            // Jitter can halve the wait.
            sleep(pace::jittered(
                2 * pace::USAGE.interval(member.hosts(), written),
            ))
            .await;
            let mut rows = member.host.current_usage().await;
            if Instant::now() >= next_past {
                next_past = Instant::now() + PAST_USAGE_INTERVAL;
                rows.extend(member.host.past_usage().await);
            }
            written = publisher.publish(&self.etcd, &member.key, &rows).await?;
        }
    }

    fn observe(&self) {
        let admission = &self.member.host.status().admission;
        self.member
            .quotas()
            .observe(&admission.tenants, admission.tenants_read_at_ns);
    }

    fn record(&self) -> Record {
        let status = self.member.host.status();
        let report = self.member.report.borrow();
        let limit = |pool: &Pool| Limit {
            pool: pool.name.to_string(),
            limit: pool.limit.map(|limit| limit.round() as u64),
            unit: pool.unit,
            shedding: pool.shedding,
        };
        Record {
            host: self.member.name.clone(),
            labels: self.member.settings.labels.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            revision: report.revision,
            policy_error: report.policy_error.clone(),
            dry_run: status.dry_run,
            shedding: status.admission.pools.iter().any(|pool| pool.shedding),
            limits: status.admission.pools.iter().map(limit).collect(),
        }
    }
}
