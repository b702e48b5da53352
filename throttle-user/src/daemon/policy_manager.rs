//! Every change of policy, one at a time. Files and maps are written here, off the control loop.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use jiff::Timestamp;
use tokio::sync::broadcast;

use super::directories::Access;
use super::engine::{Ending, Engine, Stager};
use super::layering::{self, Merged};
use super::mailbox::{Inbox, Mailbox};
use crate::api::{Event, EventKind, Outcome, RecordedChange, Status};
use crate::policy::{Change, Discovered, FleetLayer, Layers, Policy};
use crate::store::changes::{Changes, Undone};
use crate::text::printable;

/// How soon a failed save is tried again, and a jump of the wall clock noticed.
const CHORE_INTERVAL: Duration = Duration::from_secs(1);

/// Those that a change brought. Repeating the standing ones after each would bury them.
type NewWarnings = Vec<String>;

/// The policy that the daemon started with, and the ways to the rest of the daemon.
pub(super) struct Setup {
    pub layers: Layers,
    pub changes: Changes,
    pub policy: Arc<Policy>,
    pub warnings: Vec<String>,
    pub access: Access,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    pub stager: Stager,
    pub engine: Mailbox<Engine>,
    pub events: broadcast::Sender<Event>,
}

pub struct PolicyManager {
    layers: Layers,
    changes: Changes,
    policy: Arc<Policy>,
    warnings: Vec<String>,
    access: Access,
    /// Why `changes` is not on disk.
    unsaved: Option<String>,
    run_dir: PathBuf,
    state_dir: PathBuf,
    stager: Stager,
    engine: Mailbox<Engine>,
    events: broadcast::Sender<Event>,
}

impl PolicyManager {
    pub(super) fn spawn(setup: Setup, inbox: Inbox<Self>) -> Result<()> {
        let manager = Self {
            layers: setup.layers,
            changes: setup.changes,
            policy: setup.policy,
            warnings: setup.warnings,
            access: setup.access,
            unsaved: None,
            run_dir: setup.run_dir,
            state_dir: setup.state_dir,
            stager: setup.stager,
            engine: setup.engine,
            events: setup.events,
        };
        let thread = thread::Builder::new().name("policy".to_owned());
        thread.spawn(move || manager.run(&inbox))?;
        Ok(())
    }

    fn run(mut self, inbox: &Inbox<Self>) {
        self.report_warnings();
        loop {
            let deadline = self.next_chores();
            if inbox.serve_one(&mut self, deadline).is_err() {
                return;
            }
            self.lift_expired();
            if self.unsaved.is_some() {
                self.save();
                self.report_warnings();
            }
            if Instant::now() >= deadline {
                self.stager.tidy();
            }
        }
    }

    /// Fails unless the next process would find every change.
    pub fn save_for_restart(&mut self) -> Result<()> {
        if self.unsaved.is_some() {
            self.save();
            self.report_warnings();
        }
        match &self.unsaved {
            Some(why) => bail!("the daemon stays, since {why}"),
            None => Ok(()),
        }
    }

    /// Has the engine end for a restart, and returns its last status. No change can come between
    /// the save and the end, since both are made on this thread.
    pub fn restart(&mut self) -> Result<Status> {
        self.save_for_restart()?;
        Ok(self.engine.ask_blocking(|engine| {
            engine.end(Ending::Restart);
            engine.status()
        })?)
    }

    pub fn changes(&self) -> &[RecordedChange] {
        self.changes.list()
    }

    pub fn reload(&mut self) -> Result<Outcome> {
        let reloaded = (self.layers.reload().map_err(Into::into))
            .and_then(|layers| self.apply(layers, self.changes.clone(), None));
        let message = match self.layers.path() {
            Some(path) => format!("reloaded {}", printable(&path.display().to_string())),
            None => "nothing to reload: the daemon was started without --config".to_owned(),
        };
        let outcome = self.announce("config", message, None, reloaded)?;
        Ok(Outcome {
            warnings: self.all_warnings(),
            ..outcome
        })
    }

    pub fn set_fleet_layer(&mut self, layer: Option<&FleetLayer>) -> Result<Outcome> {
        let message = layer.map_or("no policy".to_owned(), |layer| {
            format!("revision {}", layer.revision)
        });
        let applied = (self.layers.with_fleet(layer).map_err(Into::into))
            .and_then(|layers| self.apply(layers, self.changes.clone(), None));
        self.announce("fleet", message, None, applied)
    }

    pub fn set_discovered(&mut self, found: Discovered, message: String) -> Result<Outcome> {
        let applied = (self.layers.with_discovered(found).map_err(Into::into))
            .and_then(|layers| self.apply(layers, self.changes.clone(), None));
        self.announce("discovery", message, None, applied)
    }

    pub fn change(&mut self, change: Change) -> Result<Outcome> {
        anyhow::ensure!(
            !change.has_expired(SystemTime::now()),
            "{change}: that time has passed"
        );
        let message = change.to_string();
        let mut changes = self.changes.clone();
        let id = match change {
            Change::Unblock { prefix } => self.unblock(&mut changes, prefix.trunc())?,
            change => Some(changes.add(change, Timestamp::now())),
        };
        if id.is_none() {
            let message = format!("{message}: it is not blocked");
            return Ok(self.outcome(message, None, Vec::new()));
        }
        self.commit(changes, message, id)
    }

    pub fn undo(&mut self, id: u64) -> Result<Outcome> {
        let mut changes = self.changes.clone();
        let Undone { change, restored } = changes.undo(id, SystemTime::now())?;
        let back = match restored.as_slice() {
            [] => String::new(),
            [only] => format!("; change {} is back: {}", only.id, only.change),
            several => format!("; {} earlier changes are back", several.len()),
        };
        self.commit(
            changes,
            format!("undid change {id}: {}{back}", change.change),
            None,
        )
    }

    pub fn undo_latest(&mut self) -> Result<Outcome> {
        self.undo(
            self.changes
                .latest()
                .context("there is no change to undo")?,
        )
    }

    pub fn undo_all(&mut self) -> Result<Outcome> {
        let mut changes = self.changes.clone();
        let count = changes.remove_all().len();
        self.commit(changes, format!("undid all changes ({count})"), None)
    }

    fn unblock(&self, changes: &mut Changes, prefix: IpNet) -> Result<Option<u64>> {
        changes.unblock(prefix, Timestamp::now(), |left| {
            let merged = layering::merge(&self.layers, left, None)?;
            Ok(layering::blocks_any_of(&merged.policy, prefix))
        })
    }

    fn lift_expired(&mut self) {
        let now = SystemTime::now();
        let is_due = |recorded: &RecordedChange| recorded.change.has_expired(now);
        if self.policy.lists.next_expiry().is_none_or(|due| due > now)
            && !self.changes().iter().any(is_due)
        {
            return;
        }
        let mut changes = self.changes.clone();
        let lifted = changes.remove_expired(now);
        let message = match lifted.as_slice() {
            [only] => format!("expired: {}", only.change),
            _ => "timed entries expired".to_owned(),
        };
        // A failure is announced, and the next round of chores tries again.
        self.commit(changes, message, None).ok();
    }

    fn next_chores(&self) -> Instant {
        let expiry = self.policy.lists.next_expiry();
        let remaining = expiry.and_then(|due| due.duration_since(SystemTime::now()).ok());
        Instant::now() + remaining.map_or(CHORE_INTERVAL, |left| left.min(CHORE_INTERVAL))
    }

    fn commit(&mut self, changes: Changes, message: String, id: Option<u64>) -> Result<Outcome> {
        let applied = self.apply(self.layers.clone(), changes, id);
        if applied.is_ok() {
            self.save();
        }
        self.announce("changes", message, id, applied)
    }

    /// Puts the merge of `layers` and `changes` in force. A failure changes nothing.
    fn apply(
        &mut self,
        layers: Layers,
        changes: Changes,
        new_id: Option<u64>,
    ) -> Result<NewWarnings> {
        let Merged { policy, warnings } = layering::merge(&layers, &changes, new_id)?;
        let access = Access::for_group(policy.group.as_deref())?;
        let policy = Arc::new(policy);
        self.stager.stage(&policy)?;
        let staged = Arc::clone(&policy);
        (self.engine).ask_blocking(|engine| engine.apply_staged(staged))??;
        (self.layers, self.changes) = (layers, changes);
        self.policy = policy;
        let known = std::mem::replace(&mut self.warnings, warnings);
        if access != self.access {
            match access.grant(&self.run_dir, &self.state_dir) {
                Ok(()) => self.access = access,
                Err(error) => self.warnings.push(format!("{error:#}")),
            }
        }
        let new = self.warnings.iter().filter(|it| !known.contains(it));
        Ok(new.cloned().collect())
    }

    /// A full disk must not keep an operator from blocking a flood, so a failure is a warning.
    fn save(&mut self) {
        let saved = (self.changes.save(&self.state_dir))
            .context("run-time changes are in force, but would not survive a restart");
        self.unsaved = saved.err().map(|error| format!("{error:#}"));
    }

    fn announce(
        &self,
        subject: &str,
        message: String,
        id: Option<u64>,
        applied: Result<NewWarnings>,
    ) -> Result<Outcome> {
        let event = match &applied {
            Ok(_) => Event::new(EventKind::PolicyApplied, subject, &message),
            Err(error) => Event::new(EventKind::PolicyRefused, subject, format!("{error:#}")),
        };
        self.events.send(event).ok();
        self.report_warnings();
        Ok(self.outcome(message, id, applied.context("nothing was changed")?))
    }

    fn outcome(&self, message: String, id: Option<u64>, mut warnings: NewWarnings) -> Outcome {
        warnings.extend(self.unsaved.clone());
        Outcome {
            message,
            id,
            warnings,
        }
    }

    fn all_warnings(&self) -> Vec<String> {
        self.warnings.iter().chain(&self.unsaved).cloned().collect()
    }

    fn report_warnings(&self) {
        let (count, warnings) = (self.changes().len(), self.all_warnings());
        self.engine
            .tell(move |engine| engine.describe_policy(count, warnings));
    }
}
