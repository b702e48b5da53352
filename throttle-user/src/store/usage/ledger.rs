//! Adds the kernel's counters to the database, each count exactly once.
//!
//! The kernel's counters are never reset. One transaction adds their growth to the periods and
//! notes how far they were read, so a crash at any point leaves both done or neither.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, params};

use super::{Baseline, Reading, VERSION, connect, counts_in, has_schema, select};
use crate::api::usage::{Period, Query, Row, UsageCounts};

/// How many periods with traffic are kept: a week of hours, a quarter of days, five years of
/// months. Counting them, and not their age, means that a wrong clock cannot erase history.
pub(super) fn periods_kept(period: Period) -> u32 {
    match period {
        Period::Hour => 7 * 24,
        Period::Day => 100,
        Period::Month => 5 * 12,
    }
}

/// The counts that must not be booked now, though the database may lack them: it has been moved
/// away, or replaced by an older copy. They would all land in the present hour.
#[derive(Clone, Copy)]
pub enum Floor<'a> {
    /// This process has booked them.
    Booked(&'a Baseline),
    /// The meters stood there when this process started. Only a new database skips them.
    AtStart(&'a Baseline),
}

/// A file's inode, size and time of change.
type Version = (u64, u64, i64, i64);

/// The writer of the usage database. After an error, drop it and open another: only the file
/// knows whether a commit that reported failure took hold.
pub struct Ledger {
    pub(super) database: Connection,
    path: PathBuf,
    /// As this writer left it.
    version: Option<Version>,
    instance: i64,
    stored: Baseline,
    /// The hour in which old periods were last removed.
    pruned_in: Option<Timestamp>,
}

impl Ledger {
    /// [`Self::resume`] for maps that have counted nothing yet.
    #[cfg(test)]
    pub fn open(state_dir: &Path, instance: u64) -> Result<Self> {
        Self::resume(state_dir, instance, Floor::AtStart(&Baseline::default()))
    }

    /// Opens or makes the database, for readings of the set of maps called `instance`.
    pub fn resume(state_dir: &Path, instance: u64, floor: Floor<'_>) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let path = super::path(state_dir);
        let mut database = connect(&path, flags)?;
        let transaction = database.transaction()?;
        let is_new = !has_schema(&transaction)?;
        if is_new {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        let instance = instance.cast_signed();
        let mut stored: HashMap<u32, UsageCounts> = transaction
            .prepare(
                "SELECT requests, cost, bytes, refused, meter FROM last_read WHERE instance = ?1",
            )?
            .query_map([instance], |row| Ok((row.get("meter")?, counts_in(row)?)))?
            .collect::<rusqlite::Result<_>>()?;
        let floor = match floor {
            Floor::Booked(floor) => Some(floor),
            Floor::AtStart(floor) => is_new.then_some(floor),
        };
        let is_behind = |(meter, counts): &(u32, UsageCounts)| {
            stored
                .get(meter)
                .is_none_or(|found| found.since(*counts).is_none())
        };
        let meters = floor.into_iter().flat_map(|floor| &floor.0);
        let skipped: Vec<_> = meters
            .map(|(meter, counts)| (*meter, *counts))
            .filter(is_behind)
            .collect();
        note_read(&transaction, instance, skipped.iter().copied(), &[])?;
        transaction.commit()?;
        stored.extend(skipped);
        Ok(Self {
            database,
            version: version_of(&path),
            path,
            instance,
            stored: Baseline(stored),
            pruned_in: None,
        })
    }

    /// Whether someone else has moved, replaced or changed the file. Then open it again.
    pub fn was_touched(&self) -> bool {
        self.version != version_of(&self.path)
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
        let moved = growth.iter().map(|(it, _)| (it.meter, it.counts));
        note_read(&transaction, self.instance, moved, &gone)?;
        if self.pruned_in != hour {
            prune(&transaction, self.instance)?;
        }
        transaction.commit()?;

        self.stored = Baseline::of(readings);
        self.pruned_in = hour;
        self.version = version_of(&self.path);
        Ok(())
    }

    /// Books all the counts of `readings`, whose meters are of maps that have gone.
    pub fn add_whole(&mut self, time: Timestamp, readings: &[Reading]) -> Result<()> {
        let growth = Baseline::default().growth(readings);
        let transaction = self.database.transaction()?;
        for period in Period::ALL {
            add(&transaction, period, time, &growth)?;
        }
        transaction.commit()?;
        self.version = version_of(&self.path);
        Ok(())
    }
}

fn version_of(path: &Path) -> Option<Version> {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

fn add(
    database: &Connection,
    period: Period,
    time: Timestamp,
    growth: &[(&Reading, UsageCounts)],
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
    moved: impl Iterator<Item = (u32, UsageCounts)>,
    gone: &[u32],
) -> Result<()> {
    let mut replace =
        database.prepare_cached("REPLACE INTO last_read VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    for (meter, counts) in moved {
        let [requests, cost, bytes, refused] = columns(counts);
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

fn columns(counts: UsageCounts) -> [i64; 4] {
    [counts.requests, counts.cost, counts.bytes, counts.refused].map(u64::cast_signed)
}
