//! Metered usage, in an SQLite database in the state directory.

mod baseline;
mod ledger;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, params};

use crate::api::usage::{Query, Row, UsageCounts};
pub use baseline::{Baseline, Reading};
pub use ledger::{Floor, Ledger};

/// The schema's version, kept as SQLite's `user_version`. A file with no schema yet has 0.
const VERSION: i32 = 1;

/// Outlasts a flush or a query of the largest database. A flush that gives up loses nothing.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The database of the state directory.
pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("usage.db")
}

/// The rows that `query` selects, in order of period, tenant and service.
pub fn read(state_dir: &Path, query: &Query) -> Result<Vec<Row>> {
    let path = path(state_dir);
    let rows = || {
        // SQLite would say only "unable to open". Asking by name, and not by opening the file,
        // matters: closing any descriptor of it would drop this process's locks.
        nix::unistd::access(&path, nix::unistd::AccessFlags::R_OK).map_err(std::io::Error::from)?;
        // Writable if permitted, so that a flush cut short by a crash can be rolled back.
        let database = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if !has_schema(&database)? {
            return Ok(Vec::new());
        }
        select(&database, query)
    };
    rows().with_context(|| format!("cannot read usage from {}", path.display()))
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let database = Connection::open_with_flags(path, flags)?;
    database.busy_timeout(LOCK_TIMEOUT)?;
    Ok(database)
}

fn has_schema(database: &Connection) -> Result<bool> {
    match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => Ok(false),
        VERSION => Ok(true),
        other => bail!("it has version {other}, and this throttle knows only version {VERSION}"),
    }
}

fn select(database: &Connection, query: &Query) -> Result<Vec<Row>> {
    let mut statement = database.prepare(
        "SELECT requests, cost, bytes, refused, start, tenant, service FROM usage
         WHERE period = ?1 AND start >= ?2 AND start < ?3
           AND (?4 IS NULL OR tenant = ?4) AND (?5 IS NULL OR service = ?5)
         ORDER BY start, tenant, service",
    )?;
    let by = query.by;
    let since = query.since.map_or(i64::MIN, |it| by.start(it).as_second());
    let until = query.until.map_or(i64::MAX, Timestamp::as_second);
    let filters = params![by.name(), since, until, query.tenant, query.service];
    let rows = statement.query_and_then(filters, |row| {
        Ok(Row {
            period: by.label(Timestamp::from_second(row.get("start")?)?),
            tenant: row.get("tenant")?,
            service: row.get("service")?,
            counts: counts_in(row)?,
        })
    })?;
    rows.collect()
}

/// The counts in a row's first four columns.
fn counts_in(row: &rusqlite::Row<'_>) -> rusqlite::Result<UsageCounts> {
    let column = |index: usize| row.get(index).map(i64::cast_unsigned);
    Ok(UsageCounts {
        requests: column(0)?,
        cost: column(1)?,
        bytes: column(2)?,
        refused: column(3)?,
    })
}
