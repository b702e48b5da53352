//! Adds the kernel's counters to the database, each count exactly once.
//!
//! The kernel's counters are never reset. One transaction adds their growth to the periods and
//! notes how far they were read, so a crash at any point leaves both done or neither.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, params};

use super::{Baseline, Reading, VERSION, connect, counts_in, has_schema, select};
use crate::api::usage::{Counts, Period, Query, Row};

/// How many periods with traffic are kept: a week of hours, a quarter of days, five years of
/// months. Counting them, and not their age, means that a wrong clock cannot erase history.
pub(super) fn periods_kept(period: Period) -> u32 {
    match period {
        Period::Hour => 7 * 24,
        Period::Day => 100,
        Period::Month => 5 * 12,
    }
}

/// The writer of the usage database. After an error, drop it and open another: only the file
/// knows whether a commit that reported failure took hold.
pub struct Ledger {
    pub(super) database: Connection,
    instance: i64,
    stored: Baseline,
    /// The hour in which old periods were last removed.
    pruned_in: Option<Timestamp>,
}

impl Ledger {
    /// Opens or makes the database, for readings of the set of maps called `instance`.
    pub fn open(state_dir: &Path, instance: u64) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let mut database = connect(&super::path(state_dir), flags)?;
        let transaction = database.transaction()?;
        if !has_schema(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        let instance = instance.cast_signed();
        let stored = transaction
            .prepare(
                "SELECT requests, cost, bytes, refused, meter FROM last_read WHERE instance = ?1",
            )?
            .query_map([instance], |row| Ok((row.get("meter")?, counts_in(row)?)))?
            .collect::<rusqlite::Result<_>>()?;
        transaction.commit()?;
        Ok(Self {
            database,
            instance,
            stored: Baseline(stored),
            pruned_in: None,
        })
    }

    /// How far the kernel's counters are included in the database.
    pub fn stored(&self) -> &Baseline {
        &self.stored
    }

    pub fn rows(&self, query: &Query) -> Result<Vec<Row>> {
        select(&self.database, query)
    }

    /// Books what the meters have gained under the periods that hold `time`. `readings` are all
    /// the meters that the kernel has. Nothing is written while they stand still.
    pub fn record(&mut self, time: Timestamp, readings: &[Reading]) -> Result<()> {
        let growth = self.stored.growth(readings);
        let present: HashSet<u32> = readings.iter().map(|it| it.meter).collect();
        let mut gone: Vec<u32> = self.stored.0.keys().copied().collect();
        gone.retain(|meter| !present.contains(meter));
        if growth.is_empty() && gone.is_empty() {
            return Ok(());
        }

        let hour = Some(Period::Hour.start(time));
        let transaction = self
            .database
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for period in Period::ALL {
            add(&transaction, period, time, &growth)?;
        }
        note_read(&transaction, self.instance, &growth, &gone)?;
        if self.pruned_in != hour {
            prune(&transaction, self.instance)?;
        }
        transaction.commit()?;

        self.stored = Baseline::of(readings);
        self.pruned_in = hour;
        Ok(())
    }
}

fn add(
    database: &Connection,
    period: Period,
    time: Timestamp,
    growth: &[(&Reading, Counts)],
) -> Result<()> {
    let mut upsert = database.prepare_cached(
        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET
         requests = requests + ?5, cost = cost + ?6, bytes = bytes + ?7, refused = refused + ?8",
    )?;
    let (name, start) = (period.name(), period.start(time).as_second());
    for (reading, added) in growth {
        let (tenant, service) = (&*reading.tenant, &*reading.service);
        let [requests, cost, bytes, refused] = columns(*added);
        upsert.execute(params![
            name, start, tenant, service, requests, cost, bytes, refused
        ])?;
    }
    Ok(())
}

fn note_read(
    database: &Connection,
    instance: i64,
    growth: &[(&Reading, Counts)],
    gone: &[u32],
) -> Result<()> {
    let mut replace =
        database.prepare_cached("REPLACE INTO last_read VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    for (Reading { meter, counts, .. }, _) in growth {
        let [requests, cost, bytes, refused] = columns(*counts);
        replace.execute(params![instance, meter, requests, cost, bytes, refused])?;
    }
    let mut delete =
        database.prepare_cached("DELETE FROM last_read WHERE instance = ?1 AND meter = ?2")?;
    for meter in gone {
        delete.execute(params![instance, meter])?;
    }
    Ok(())
}

fn prune(database: &Connection, instance: i64) -> Result<()> {
    database.execute("DELETE FROM last_read WHERE instance != ?1", [instance])?;
    for period in Period::ALL {
        database.execute(
            "DELETE FROM usage WHERE period = ?1 AND start <= (
                 SELECT DISTINCT start FROM usage WHERE period = ?1
                 ORDER BY start DESC LIMIT 1 OFFSET ?2)",
            params![period.name(), periods_kept(period)],
        )?;
    }
    Ok(())
}

fn columns(counts: Counts) -> [i64; 4] {
    [counts.requests, counts.cost, counts.bytes, counts.refused].map(u64::cast_signed)
}
