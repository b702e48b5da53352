//! The metering thread: it stores the meters, and reads them each second where totals need that.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nix::unistd::{AccessFlags, access};
use throttle_common::admission::layout::records::{MAX_METERS, MeterKey};
use tokio::sync::{broadcast, watch};

use super::Names;
use super::caps::Cap;
use super::predecessor::Predecessor;
use super::totals::Totals;
use crate::api::usage::{Flushed, Period, Row};
use crate::api::{Event, EventKind};
use crate::daemon::mailbox::Inbox;
use crate::kernel::Kernel;
use crate::kernel::meters::Meters;
use crate::policy::{self, Policy};
use crate::store::usage::{self, Baseline, Floor, Ledger, Reading};

/// How old the figures that a fleet shares may be. The programs enforce totals in between.
const READ_INTERVAL: Duration = Duration::from_secs(1);

/// The most that a power cut can lose. A crash of the daemon loses nothing.
const STORE_INTERVAL: Duration = Duration::from_secs(10);

pub struct MeterWorker {
    meters: Meters,
    instance: u64,
    state_dir: PathBuf,
    /// None after a failure, until it is opened again.
    ledger: Option<Ledger>,
    /// How far the meters were booked when the ledger was last open, or else stood at the start.
    booked: Baseline,
    /// Whether `totals` started from the database.
    knows_history: bool,
    totals: Totals,
    predecessor: Option<Predecessor>,
    /// What the predecessor counted last, until it is stored.
    inherited: Vec<Reading>,
    used_elsewhere: Vec<Row>,
    /// None until the engine has one in force.
    policy: Option<Arc<Policy>>,
    names: Names,
    /// The id and the place in the policy of each tenant that has totals.
    capped: Vec<(u16, usize)>,
    last_read: Timestamp,
    next_read: Instant,
    next_store: Instant,
    warning: watch::Sender<Option<String>>,
    events: broadcast::Sender<Event>,
}

impl MeterWorker {
    pub fn new(
        kernel: &Kernel,
        run_dir: &Path,
        state_dir: &Path,
        events: broadcast::Sender<Event>,
    ) -> Result<Self> {
        let now = Timestamp::now();
        let meters = Meters::open(kernel)?;
        let mut worker = Self {
            booked: Baseline::of(&Names::default().read(&meters.table)?),
            meters,
            predecessor: Predecessor::find(kernel, run_dir, state_dir).unwrap_or_else(|error| {
                log::warn!("the last usage that the earlier version counted is lost: {error:#}");
                None
            }),
            inherited: Vec::new(),
            instance: kernel.instance(),
            state_dir: std::path::absolute(state_dir)?,
            ledger: None,
            knows_history: false,
            totals: Totals::new(now),
            used_elsewhere: Vec::new(),
            policy: None,
            names: Names::default(),
            capped: Vec::new(),
            last_read: now,
            next_read: Instant::now(),
            next_store: Instant::now(),
            warning: watch::Sender::new(None),
            events,
        };
        // Now, so that totals bind from the first request. The first store reports a failure.
        worker.open_ledger().ok();
        Ok(worker)
    }

    pub fn run(mut self, inbox: &Inbox<Self>) {
        loop {
            let due = self.next_read;
            if inbox.serve_one(&mut self, due).is_err() {
                return;
            }
            if Instant::now() >= self.next_read {
                self.update();
            }
        }
    }

    pub fn watch_warning(&self) -> watch::Receiver<Option<String>> {
        self.warning.subscribe()
    }

    pub(super) fn follow(&mut self, policy: Arc<Policy>, names: Names) {
        let is_renamed = |old: &HashMap<u16, Arc<str>>, new: &HashMap<u16, Arc<str>>| {
            old.iter().any(|(id, name)| new.get(id) != Some(name))
        };
        if is_renamed(&self.names.tenants, &names.tenants)
            || is_renamed(&self.names.services, &names.services)
        {
            // What an id has counted so far belongs to its last holder.
            self.flush();
        }
        self.names = names;
        self.choose_capped(&policy);
        self.policy = Some(policy);
        self.update();
    }

    /// Lifts the caps of all other tenants, so that these cost nothing each second.
    fn choose_capped(&mut self, policy: &Policy) {
        let with_totals: HashMap<_, _> = (policy.tenants.iter().enumerate())
            .filter(|(_, tenant)| tenant.totals != policy::Totals::default())
            .map(|(position, tenant)| (&*tenant.name, position))
            .collect();
        self.capped.clear();
        for (&id, name) in &self.names.tenants {
            if let Some(&position) = with_totals.get(&**name) {
                self.capped.push((id, position));
            } else {
                for cap in Cap::both(&self.meters.tenants[usize::from(id)]) {
                    cap.set(None, 0);
                }
            }
        }
    }

    pub(super) fn take_over(&mut self) {
        match self.predecessor.take().map(Predecessor::unbooked) {
            Some(Ok(unbooked)) => {
                self.totals.add_whole(&unbooked);
                self.inherited = unbooked;
                self.flush();
            }
            Some(Err(error)) => {
                log::warn!("the last usage that the earlier version counted is lost: {error:#}");
            }
            None => {}
        }
    }

    pub fn flush(&mut self) -> Flushed {
        self.next_store = Instant::now();
        self.update();
        Flushed {
            state_dir: self.state_dir.clone(),
            warning: self.warning.borrow().clone(),
        }
    }

    pub fn current(&self) -> Vec<Row> {
        self.totals.rows()
    }

    pub fn set_used_elsewhere(&mut self, rows: Vec<Row>) {
        self.used_elsewhere = rows;
    }

    /// Reads the meters, renews the caps, and stores the readings if that is due.
    fn update(&mut self) {
        let Some(policy) = self.policy.clone() else {
            self.next_read = Instant::now() + READ_INTERVAL;
            return;
        };
        // What the meters gained belongs to the hour in which the wait for it began.
        let since = std::mem::replace(&mut self.last_read, Timestamp::now());
        let is_new_hour = Period::Hour.start(since) != Period::Hour.start(self.last_read);
        let readings = self.read_and_cap(&policy);
        if is_new_hour || Instant::now() >= self.next_store {
            let stored = readings.and_then(|readings| self.store(since, readings, &policy));
            self.report(stored.err().map(|error| format!("{error:#}")));
            self.next_store = Instant::now() + STORE_INTERVAL;
        }
        self.next_read = self.time_of_next_read(&policy);
    }

    /// The kernel walks the whole table for a reading, and only caps and a fleet use one that is not stored.
    fn time_of_next_read(&self, policy: &Policy) -> Instant {
        let now = Instant::now();
        let due = if self.capped.is_empty() && policy.fleet.is_none() {
            self.next_store
        } else {
            now + READ_INTERVAL
        };
        let hour_left = (Period::Hour.end(self.last_read)).duration_since(Timestamp::now());
        due.min(now + Duration::try_from(hour_left).unwrap_or_default())
    }

    fn read_and_cap(&mut self, policy: &Policy) -> Result<Vec<Reading>> {
        let caps: Vec<_> = (self.capped.iter())
            .map(|&(id, position)| {
                let caps = Cap::both(&self.meters.tenants[usize::from(id)]);
                (
                    &policy.tenants[position],
                    caps.map(|cap| (cap.count(), cap)),
                )
            })
            .collect();
        let readings = self.names.read(&self.meters.table)?;
        (self.totals).advance(self.last_read, &readings, self.ledger.as_ref());
        self.totals.set_elsewhere(&self.used_elsewhere);
        for (tenant, [(cost_before, cost), (bytes_before, bytes)]) in caps {
            cost.set(self.totals.cost_left(tenant), cost_before);
            bytes.set(self.totals.bytes_left(tenant), bytes_before);
        }
        Ok(readings)
    }

    fn store(&mut self, time: Timestamp, readings: Vec<Reading>, policy: &Policy) -> Result<()> {
        let is_full = readings.len() >= MAX_METERS;
        self.write(time, readings, policy).map_err(|error| {
            self.close_ledger();
            // SQLite would say only that it cannot open or write the file.
            let cause = access(&self.state_dir, AccessFlags::W_OK).err();
            let path = usage::path(&self.state_dir);
            (cause.map_or(error, |it| io::Error::from(it).into()))
                .context(format!("usage is not being stored in {}", path.display()))
        })?;
        ensure!(
            !is_full,
            "all {MAX_METERS} meters are taken: further pairs of tenant and service go uncounted"
        );
        Ok(())
    }

    fn write(
        &mut self,
        time: Timestamp,
        mut readings: Vec<Reading>,
        policy: &Policy,
    ) -> Result<()> {
        if self.ledger.as_ref().is_some_and(Ledger::was_touched) {
            self.close_ledger();
        }
        self.open_ledger()?.record(time, &readings)?;
        if self.remove_retired(&mut readings, policy) {
            // So that a meter that is made again counts from zero.
            self.open_ledger()?.record(time, &readings)?;
        }
        if !self.inherited.is_empty() {
            let inherited = self.inherited.clone();
            self.open_ledger()?.add_whole(time, &inherited)?;
            self.inherited.clear();
        }
        Ok(())
    }

    /// Frees the meters of tenants and services that left the policy, and says if there were any.
    fn remove_retired(&self, stored: &mut Vec<Reading>, policy: &Policy) -> bool {
        let tenants: HashSet<_> = policy
            .tenants
            .iter()
            .map(|it| &*it.name)
            .chain([""])
            .collect();
        let services: HashSet<_> = policy.services.iter().map(|it| &*it.name).collect();
        let count = stored.len();
        stored.retain(|reading| {
            let key: MeterKey = bytemuck::cast(reading.meter);
            // An id with no name yet is from a policy that is on its way to this thread.
            let is_retired = |names: &HashMap<u16, Arc<str>>, id, current: &HashSet<&str>| {
                names
                    .get(&id)
                    .is_some_and(|name| !current.contains(&**name))
            };
            let is_retired = is_retired(&self.names.tenants, key.tenant, &tenants)
                || is_retired(&self.names.services, key.service, &services);
            !(is_retired && self.meters.table.remove(key).is_ok())
        });
        stored.len() < count
    }

    fn open_ledger(&mut self) -> Result<&mut Ledger> {
        let ledger = if let Some(ledger) = self.ledger.take() {
            ledger
        } else if self.knows_history {
            Ledger::resume(&self.state_dir, self.instance, Floor::Booked(&self.booked))?
        } else {
            let ledger =
                Ledger::resume(&self.state_dir, self.instance, Floor::AtStart(&self.booked))?;
            self.totals = Totals::from_ledger(&ledger, self.last_read)?;
            self.totals.add_whole(&self.inherited);
            self.knows_history = true;
            ledger
        };
        Ok(self.ledger.insert(ledger))
    }

    fn close_ledger(&mut self) {
        if let Some(ledger) = self.ledger.take() {
            self.booked = ledger.stored().clone();
        }
    }

    fn report(&self, warning: Option<String>) {
        match (self.warning.send_replace(warning.clone()), warning) {
            (None, Some(warning)) => {
                let event = Event::new(EventKind::Warning, "metering", warning);
                self.events.send(event).ok();
            }
            (Some(_), None) => log::info!("usage is being stored again"),
            _ => {}
        }
    }
}
