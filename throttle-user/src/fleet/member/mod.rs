//! A host as one of a fleet. Whatever happens to etcd, it only ever stops changing things.

mod follow;
mod policy;
mod publish;
mod session;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::sleep;

use self::policy::Wanted;
use super::pace;
use super::quotas::Quotas;
use super::stored::Standing;
use crate::api::admission::QuotaPart;
use crate::api::fleet::Report;
use crate::api::usage::Row;
use crate::api::{Event, EventKind, Status};
use crate::policy::{Fleet, FleetLayer, Policy};

/// Soon enough to move to another member of etcd well within a lease.
const FIRST_RETRY: Duration = Duration::from_millis(50);

/// What a member needs of the daemon around it.
pub trait Host: Send + Sync {
    /// The merge of all layers that is in force.
    fn policy(&self) -> Arc<Policy>;
    fn status(&self) -> Arc<Status>;
    /// Puts `layer` under the host's own, or fails and changes nothing.
    fn apply(&self, layer: FleetLayer) -> impl Future<Output = Result<()>> + Send;
    fn set_parts(&self, parts: Vec<QuotaPart>);
    /// Today's rows and this month's, in order.
    fn current_usage(&self) -> impl Future<Output = Vec<Row>> + Send;
    /// The rows of earlier periods that [`super::usage::past`] selects, in order.
    fn past_usage(&self) -> impl Future<Output = Vec<Row>> + Send;
    fn set_used_elsewhere(&self, rows: Vec<Row>);
    fn show(&self, report: &Report);
    fn announce(&self, event: Event);
}

pub struct Member<H> {
    host: H,
    settings: Fleet,
    name: String,
    /// The last part of this host's keys.
    key: String,
    wanted: watch::Sender<Option<Wanted>>,
    report: watch::Sender<Report>,
    quotas: Mutex<Quotas>,
}

impl<H: Host> Member<H> {
    pub fn new(host: H, settings: Fleet, name: String, standing: &Standing) -> Self {
        Self {
            host,
            key: format!("{name}/{:08x}", standing.id),
            name,
            wanted: watch::Sender::new(None),
            report: watch::Sender::new(Report {
                settings: settings.clone(),
                last_contact: standing.last_contact,
                hosts: standing.hosts,
                ..Report::default()
            }),
            settings,
            quotas: Mutex::new(Quotas::resume(&standing.parts, standing.hosts)),
        }
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    /// Follows the fleet for ever, from the layer that is `applied` already.
    pub async fn run(&self, applied: &mut FleetLayer) -> Infallible {
        self.update(|report| report.revision = policy::number(applied));
        tokio::select! {
            never = self.apply_policies(applied) => never,
            never = self.stay_connected() => never,
        }
    }

    pub(super) fn hosts(&self) -> u32 {
        self.report.borrow().hosts
    }

    async fn stay_connected(&self) -> Infallible {
        let urls = &self.settings.etcd;
        let (mut endpoint, mut lease, mut delay) =
            (fastrand::usize(..urls.len()), None, FIRST_RETRY);
        loop {
            self.quotas().forget_published();
            self.share_out();
            sleep(pace::jittered(delay)).await;
            let Err(error) = Box::pin(self.session(&urls[endpoint], &mut lease)).await;
            let error = format!("etcd at {}: {error:#}", urls[endpoint]);
            let Report {
                connected,
                etcd_error,
                ..
            } = self.report.borrow().clone();
            if connected || etcd_error.is_none() {
                let message =
                    format!("out of touch, so keeping the last policy and quotas: {error}");
                self.host
                    .announce(Event::new(EventKind::Fleet, "etcd", message));
            }
            self.update(|report| (report.connected, report.etcd_error) = (false, Some(error)));
            delay = if connected {
                FIRST_RETRY
            } else {
                (2 * delay).min(pace::retrying(self.hosts()))
            };
            endpoint = (endpoint + 1) % urls.len();
        }
    }

    fn share_out(&self) {
        let parts = self.quotas().parts();
        self.host.set_parts(parts);
    }

    /// Always as of the policy in force.
    fn quotas(&self) -> MutexGuard<'_, Quotas> {
        let mut quotas = self.quotas.lock().unwrap_or_else(PoisonError::into_inner);
        quotas.configure(&self.host.policy());
        quotas
    }

    fn update(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_modify(change);
        self.host.show(&self.report.borrow());
    }
}
