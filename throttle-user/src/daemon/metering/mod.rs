//! Metering: a thread that stores the kernel's usage counters, and holds tenants to their daily
//! and monthly totals. The control loop never waits for it, so a slow disk delays no tick.

mod caps;
mod predecessor;
mod totals;
mod worker;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::{broadcast, watch};

use self::worker::MeterWorker;
use super::mailbox::{self, Mailbox, Stopping};
use crate::api::Event;
use crate::api::usage::{Flushed, Row, UsageCounts};
use crate::kernel::Kernel;
use crate::kernel::meters::MeterTable;
use crate::policy::Policy;
use crate::policy::tables::admission::{IdTable, Ids};
use crate::store::usage::Reading;

/// The name behind each id that the maps have known, in the policy now or not.
#[derive(Clone, Debug, Default)]
struct Names {
    tenants: HashMap<u16, Arc<str>>,
    services: HashMap<u16, Arc<str>>,
}

impl Names {
    fn of(ids: &Ids) -> Self {
        let by_id =
            |table: &IdTable| (table.iter().map(|(id, name)| (id, Arc::clone(name)))).collect();
        Self {
            tenants: by_id(&ids.tenants),
            services: by_id(&ids.services),
        }
    }

    fn read(&self, meters: &MeterTable) -> Result<Vec<Reading>> {
        let name = |names: &HashMap<u16, Arc<str>>, id| {
            (names.get(&id).cloned()).unwrap_or_else(|| format!("#{id}").into())
        };
        let mut readings = Vec::new();
        let read = meters.for_each(|meter| {
            readings.push(Reading {
                meter: bytemuck::cast(meter.key),
                tenant: match meter.key.tenant {
                    0 => Arc::default(),
                    id => name(&self.tenants, id),
                },
                service: name(&self.services, meter.key.service),
                counts: UsageCounts {
                    requests: meter.requests,
                    cost: meter.cost,
                    bytes: meter.bytes,
                    refused: meter.refused,
                },
            });
        });
        read.context("cannot read the meters")?;
        Ok(readings)
    }
}

/// The way to the thread, which ends with the last clone.
#[derive(Clone)]
pub struct Metering {
    worker: Mailbox<MeterWorker>,
    warning: watch::Receiver<Option<String>>,
}

impl Metering {
    /// A database that cannot be opened is a warning, and no failure.
    pub fn start(
        kernel: &Kernel,
        run_dir: &Path,
        state_dir: &Path,
        events: broadcast::Sender<Event>,
    ) -> Result<Self> {
        let worker = MeterWorker::new(kernel, run_dir, state_dir, events)?;
        let warning = worker.watch_warning();
        let (mailbox, inbox) = mailbox::pair();
        thread::Builder::new()
            .name("metering".to_owned())
            .spawn(move || worker.run(&inbox))?;
        Ok(Self {
            worker: mailbox,
            warning,
        })
    }

    /// Takes up a policy that has come into force.
    pub fn follow(&self, policy: Arc<Policy>, ids: Arc<Ids>) {
        (self.worker).tell(move |it| it.follow(policy, Names::of(&ids)));
    }

    /// Books what an earlier version's programs counted, now that they have been replaced.
    pub fn take_over(&self) {
        self.worker.tell(MeterWorker::take_over);
    }

    /// Why usage is not being recorded in full, if it is not.
    pub fn warning(&self) -> Option<String> {
        self.warning.borrow().clone()
    }

    /// Stores what the kernel has counted so far.
    pub async fn flush(&self) -> Result<Flushed, Stopping> {
        self.worker.ask(MeterWorker::flush).await
    }

    /// [`Self::flush`], for the daemon's last act. It works after a detach.
    pub fn finish(self) {
        self.worker.ask_blocking(MeterWorker::flush).ok();
    }

    /// This host's use today and this month, as of the last second.
    pub async fn current(&self) -> Result<Vec<Row>, Stopping> {
        self.worker.ask(|it| it.current()).await
    }

    /// Counts the other hosts' [`Self::current`] rows against the totals too.
    pub fn set_used_elsewhere(&self, rows: Vec<Row>) {
        self.worker.tell(|it| it.set_used_elsewhere(rows));
    }
}
