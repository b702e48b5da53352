//! The sums that one host makes for all. Were each to read every other's demand, etcd's load
//! would grow with the square of the fleet.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};
use jiff::Timestamp;
use tokio::time::sleep;

use super::demand::{Demand, Tally};
use super::etcd::{self, Etcd};
use super::member::{Host, Member};
use super::usage::{self, Spent};
use super::{keys, pace};

const CLEANING_INTERVAL: Duration = Duration::from_hours(1);

/// Takes the tallier's key if it is free. The watch tells every host who has it.
pub async fn apply_for_the_job(etcd: &Etcd, host: &str, lease: i64) -> Result<()> {
    let key = etcd.absolute(keys::TALLIER);
    let free = Compare::create_revision(&*key, CompareOp::Equal, 0);
    let take = TxnOp::put(key, host, Some(PutOptions::new().with_lease(lease)));
    etcd.transact(Txn::new().when([free]).and_then([take]))
        .await
        .map(drop)
}

/// Writes a new tally whenever a host has come, gone or published.
pub async fn sum_demand(etcd: &Etcd, lease: i64) -> Result<Infallible> {
    let mut hosts: HashMap<Vec<u8>, Demand> = HashMap::new();
    let mut read_at = 0;
    loop {
        let newer = GetOptions::new()
            .with_prefix()
            .with_min_mod_revision(read_at + 1);
        let answer = etcd.get(keys::DEMAND, newer).await?;
        let changed = answer.kvs().iter();
        hosts.extend(changed.map(|entry| (entry.key().to_owned(), Demand::decode(entry.value()))));
        // The count is of all keys, old or new, so it shows that a lease has ended.
        if hosts.len() as i64 > answer.count() {
            hosts.clear();
            read_at = 0;
            continue;
        }
        read_at = etcd::revision(answer.header());
        let count = hosts.len() as u32;
        if !answer.kvs().is_empty() {
            let tally = Tally {
                revision: read_at,
                hosts: count,
                demand: Demand::sum(hosts.values()),
            };
            write(etcd, lease, keys::TALLY, tally.encode()).await?;
        }
        sleep(pace::tallying(count)).await;
    }
}

/// Writes what is spent of tenants' totals, and clears old usage away.
pub async fn sum_usage(etcd: &Etcd, lease: i64, member: &Member<impl Host>) -> Result<Infallible> {
    let (mut written, mut next_cleaning) = (None, Instant::now());
    loop {
        let (began, now, policy) = (Instant::now(), Timestamp::now(), member.host().policy());
        if began >= next_cleaning {
            usage::remove_old(etcd, now).await?;
            next_cleaning = began + CLEANING_INTERVAL;
        }
        match Spent::read(etcd, &policy.tenants, now).await {
            Ok(spent) if written.as_ref() == Some(&spent) => {}
            Ok(spent) => {
                write(etcd, lease, keys::SPENT, spent.encode()).await?;
                written = Some(spent);
            }
            // One damaged key must not stop the tally of demand.
            Err(error) => log::warn!("cannot sum the fleet's usage: {error:#}"),
        }
        // However much there is to read, it takes no more than a tenth of the time.
        sleep((pace::USAGE.interval(member.hosts(), 0) / 2).max(9 * began.elapsed())).await;
    }
}

/// Does nothing if the job has passed to another host.
async fn write(etcd: &Etcd, lease: i64, key: &str, value: Vec<u8>) -> Result<()> {
    let still_ours = Compare::lease(etcd.absolute(keys::TALLIER), CompareOp::Equal, lease);
    let put = TxnOp::put(etcd.absolute(key), value, None);
    etcd.transact(Txn::new().when([still_ours]).and_then([put]))
        .await
        .map(drop)
}
