//! The daemon as a member of the fleet that its config names, if it names one.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::{broadcast, watch};
use tokio::task::spawn_blocking;

use super::engine::Engine;
use super::mailbox::Mailbox;
use super::metering::Metering;
use super::policy_manager::PolicyManager;
use crate::api::admission::QuotaPart;
use crate::api::fleet::Report;
use crate::api::usage::Row;
use crate::api::{Event, EventKind, Status};
use crate::fleet::stored::{self, Standing};
use crate::fleet::{Host, Member, usage};
use crate::policy::{Fleet, FleetLayer, Layers, Policy};
use crate::store;

/// The most by which the stored parts and time of last contact trail those in memory.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// `layers` over the stored copy of the fleet's policy, and that copy. One that cannot be used
/// is passed over: etcd has the original.
pub fn over_stored_policy(layers: Layers, state_dir: &Path) -> (Layers, FleetLayer) {
    let merge = || -> Result<_> {
        let Some(settings) = layers.policy([], SystemTime::now())?.fleet else {
            return Ok(None);
        };
        let stored = stored::read_policy(state_dir, &settings)?;
        stored
            .map(|layer| Ok((layers.with_fleet(Some(&layer))?, layer)))
            .transpose()
    };
    let merged = merge()
        .inspect_err(|error| log::warn!("starting without the fleet's stored policy: {error:#}"));
    merged
        .ok()
        .flatten()
        .unwrap_or((layers, FleetLayer::default()))
}

/// The parts of the daemon that a member reads and steers.
pub struct DaemonHandles {
    pub state_dir: PathBuf,
    pub engine: Mailbox<Engine>,
    pub manager: Mailbox<PolicyManager>,
    pub metering: Metering,
    pub events: broadcast::Sender<Event>,
    pub policy: watch::Receiver<Arc<Policy>>,
    pub status: watch::Receiver<Arc<Status>>,
}

impl DaemonHandles {
    /// Joins, leaves and joins again as reloads change `[fleet]`, until the engine stops.
    pub async fn follow(self, mut applied: FleetLayer) {
        let mut policy = self.policy.clone();
        loop {
            let settings = policy.borrow().fleet.clone();
            let changed = async {
                policy
                    .wait_for(|now| now.fleet != settings)
                    .await
                    .map(|now| now.fleet.clone())
            };
            let Ok(next) = (match &settings {
                None => changed.await,
                Some(settings) => tokio::select! {
                    changed = changed => changed,
                    never = self.take_part(settings, &mut applied) => match never {},
                },
            }) else {
                return;
            };
            if settings.is_some_and(|left| next.is_none_or(|next| next.prefix != left.prefix)) {
                self.leave().await;
                applied = FleetLayer::default();
            }
        }
    }

    async fn take_part(&self, settings: &Fleet, applied: &mut FleetLayer) -> Infallible {
        let stored =
            stored::read_standing(&self.state_dir, settings).inspect_err(|error| self.warn(error));
        let standing = stored.ok().flatten().unwrap_or_else(Standing::newcomer);
        self.metering
            .set_used_elsewhere(standing.used_elsewhere.clone());
        let host = Daemon {
            handles: self,
            prefix: &settings.prefix,
            standing: watch::Sender::new(standing.clone()),
            connected: watch::Sender::new(false),
        };
        let hostname = || {
            nix::unistd::gethostname()
                .unwrap_or_default()
                .display()
                .to_string()
        };
        let member = Member::new(
            host,
            settings.clone(),
            settings.host.clone().unwrap_or_else(hostname),
            &standing,
        );
        tokio::select! {
            never = member.run(applied) => never,
            never = member.host().keep_standing() => never,
        }
    }

    async fn leave(&self) {
        self.engine.tell(|engine| engine.describe_fleet(None));
        self.metering.set_used_elsewhere(Vec::new());
        // The policy manager announces a failure.
        drop(
            self.manager
                .ask(|manager| manager.set_fleet_layer(None))
                .await,
        );
    }

    async fn save(&self, write: impl FnOnce(&Path) -> Result<()> + Send + 'static) -> Result<()> {
        let state_dir = self.state_dir.clone();
        spawn_blocking(move || write(&state_dir)).await?
    }

    fn warn(&self, error: &anyhow::Error) {
        self.events
            .send(Event::new(
                EventKind::Warning,
                "fleet",
                format!("{error:#}"),
            ))
            .ok();
    }
}

struct Daemon<'a> {
    handles: &'a DaemonHandles,
    prefix: &'a str,
    standing: watch::Sender<Standing>,
    connected: watch::Sender<bool>,
}

impl Daemon<'_> {
    async fn keep_standing(&self) -> Infallible {
        let (mut connected, mut saved, mut failing) = (self.connected.subscribe(), None, false);
        loop {
            let (prefix, standing) = (self.prefix.to_owned(), self.standing.borrow().clone());
            if saved.as_ref() != Some(&standing) || failing {
                saved = Some(standing.clone());
                let written = self
                    .handles
                    .save(move |dir| stored::write_standing(dir, prefix, &standing))
                    .await;
                failing = written
                    .inspect_err(|error| {
                        if !failing {
                            self.handles.warn(error);
                        }
                    })
                    .is_err();
            }
            drop(tokio::time::timeout(SAVE_INTERVAL, connected.changed()).await);
        }
    }
}

impl Host for Daemon<'_> {
    fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.handles.policy.borrow())
    }

    fn status(&self) -> Arc<Status> {
        Arc::clone(&self.handles.status.borrow())
    }

    async fn apply(&self, layer: FleetLayer) -> Result<()> {
        let (prefix, copy) = (self.prefix.to_owned(), layer.clone());
        self.handles
            .manager
            .ask(move |manager| manager.set_fleet_layer(Some(&layer)))
            .await??;
        if let Err(error) = self
            .handles
            .save(move |dir| stored::write_policy(dir, prefix, &copy))
            .await
        {
            self.handles.warn(
                &error.context("the fleet's policy is in force, but a restart would need etcd"),
            );
        }
        Ok(())
    }

    fn set_parts(&self, parts: Vec<QuotaPart>) {
        self.standing
            .send_modify(|standing| standing.parts.clone_from(&parts));
        self.handles
            .engine
            .tell(move |engine| engine.set_quota_parts(&parts));
    }

    async fn current_usage(&self) -> Vec<Row> {
        self.handles.metering.current().await.unwrap_or_default()
    }

    async fn past_usage(&self) -> Vec<Row> {
        let (state_dir, now) = (self.handles.state_dir.clone(), Timestamp::now());
        let read = move || usage::past(now).map(|query| store::usage::read(&state_dir, &query));
        // Metering reports a database that cannot be read.
        spawn_blocking(read)
            .await
            .into_iter()
            .flatten()
            .flatten()
            .flatten()
            .collect()
    }

    fn set_used_elsewhere(&self, rows: Vec<Row>) {
        self.standing
            .send_modify(|standing| standing.used_elsewhere.clone_from(&rows));
        self.handles.metering.set_used_elsewhere(rows);
    }

    fn show(&self, report: &Report) {
        self.standing.send_modify(|standing| {
            (standing.last_contact, standing.hosts) = (report.last_contact, report.hosts);
        });
        self.connected
            .send_if_modified(|was| std::mem::replace(was, report.connected) != report.connected);
        let report = report.clone();
        self.handles
            .engine
            .tell(move |engine| engine.describe_fleet(Some(report)));
    }

    fn announce(&self, event: Event) {
        self.handles.events.send(event).ok();
    }
}
