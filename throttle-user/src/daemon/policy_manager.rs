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
use super::layering::{self, Stack};
use super::mailbox::{Inbox, Mailbox};
use crate::api::{Event, EventKind, Outcome, RecordedChange, Status};
use crate::policy::{Change, Discovered, FleetLayer, Layers, OwnNetworks, Policy};
use crate::store::changes::{Changes, Undone, Writer};
use crate::store::lists;
use crate::text::printable;

/// How soon a failed save is tried again, and a jump of the wall clock noticed.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a new address of the host is compared with `block`, and list files are stored again.
const SLOW_UPKEEP_INTERVAL: Duration = Duration::from_secs(10);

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
    in_force: Stack,
    own_networks: OwnNetworks,
    access: Access,
    /// Why `access` is not what the policy asks for.
    ungranted: Option<String>,
    writer: Writer,
    /// Why the changes are not on disk.
    unsaved: Option<String>,
    /// Why the list files in force are not on disk.
    unsaved_lists: Option<String>,
    run_dir: PathBuf,
    state_dir: PathBuf,
    stager: Stager,
    engine: Mailbox<Engine>,
    events: broadcast::Sender<Event>,
}

impl PolicyManager {
    pub(super) fn spawn(setup: Setup, inbox: Inbox<Self>) -> Result<()> {
        let mut manager = Self {
            in_force: Stack {
                layers: setup.layers,
                changes: setup.changes.into(),
                policy: setup.policy,
                warnings: setup.warnings,
                is_whole: false,
            },
            own_networks: OwnNetworks::read(),
            access: setup.access,
            ungranted: None,
            writer: Writer::new(&setup.state_dir),
            unsaved: None,
            unsaved_lists: None,
            run_dir: setup.run_dir,
            state_dir: setup.state_dir,
            stager: setup.stager,
            engine: setup.engine,
            events: setup.events,
        };
        manager.save_lists();
        manager.report_warnings();
        let thread = thread::Builder::new().name("policy".to_owned());
        thread.spawn(move || manager.run(&inbox))?;
        Ok(())
    }

    fn run(mut self, inbox: &Inbox<Self>) {
        let mut next_upkeep = Instant::now();
        let mut next_slow_upkeep = next_upkeep + SLOW_UPKEEP_INTERVAL;
        loop {
            let expiry = self.in_force.policy.lists.next_expiry();
            let remaining = expiry.and_then(|due| due.duration_since(SystemTime::now()).ok());
            let deadline = next_upkeep.min(Instant::now() + remaining.unwrap_or(UPKEEP_INTERVAL));
            if inbox.serve_one(&mut self, deadline).is_err() {
                return;
            }
            self.lift_expired();
            if Instant::now() >= next_upkeep {
                self.upkeep();
                next_upkeep = Instant::now() + UPKEEP_INTERVAL;
            }
            if Instant::now() >= next_slow_upkeep {
                self.slow_upkeep();
                next_slow_upkeep = Instant::now() + SLOW_UPKEEP_INTERVAL;
            }
        }
    }

    fn upkeep(&mut self) {
        self.stager.tidy();
        if self.unsaved.is_some() || self.writer.has_idle_journal() {
            self.save_whole();
        }
        if !self.in_force.policy.lists.files.block.is_empty() {
            self.follow_own_networks();
        }
    }

    fn slow_upkeep(&mut self) {
        if self.unsaved_lists.is_some() {
            self.save_lists();
        }
        self.own_networks = OwnNetworks::read();
        self.report_warnings();
    }

    /// A network that the host joins may be one that a list file blocks.
    fn follow_own_networks(&mut self) {
        if self.in_force.layers.is_on_host(&OwnNetworks::read()) {
            return;
        }
        // The next round tries again.
        if let Err(error) = self.apply_layers(self.in_force.layers.clone()) {
            log::warn!("cannot spare this host's networks from the list files: {error:#}");
        }
        self.report_warnings();
    }

    fn save_lists(&mut self) {
        let failure = lists::save(&self.in_force.layers, &self.state_dir).err();
        self.unsaved_lists = failure.map(|error| {
            format!("the list files are in force, but a restart would find no good copy of them: {error:#}")
        });
    }

    /// Fails unless the next process, of whichever version, would find every change.
    pub fn save_for_restart(&mut self) -> Result<()> {
        if self.unsaved.is_some() || self.writer.has_journal() {
            self.save_whole();
        }
        match &self.unsaved {
            Some(why) => bail!("the daemon stays, since {why}"),
            None if self.writer.has_journal() => bail!(
                "the daemon stays, since changes.json in {} cannot be written; make room there",
                self.state_dir.display()
            ),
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
        self.in_force.changes.list()
    }

    pub fn reload(&mut self) -> Result<Outcome> {
        let reloaded = self.apply_files();
        let message = match self.in_force.layers.path() {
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
        let applied = (self.in_force.layers.with_fleet(layer).map_err(Into::into))
            .and_then(|layers| self.apply_layers(layers));
        self.announce("fleet", message, None, applied)
    }

    pub fn set_discovered(&mut self, found: Discovered, message: String) -> Result<Outcome> {
        let applied = (self
            .in_force
            .layers
            .with_discovered(found)
            .map_err(Into::into))
        .and_then(|layers| self.apply_layers(layers));
        self.announce("discovery", message, None, applied)
    }

    pub fn change(&mut self, change: Change) -> Result<Outcome> {
        anyhow::ensure!(
            !change.has_expired(SystemTime::now()),
            "{change}: that time has passed"
        );
        let (message, listing) = (change.to_string(), change.listing());
        let mut changes = self.changes_to_edit();
        let id = match change {
            Change::Unblock { prefix } => self.unblock(&mut changes, prefix.trunc())?,
            change => Some(changes.add(change, Timestamp::now())),
        };
        if id.is_none() {
            let message = format!("{message}: it is not blocked");
            return Ok(self.outcome(message, None, Vec::new()));
        }
        let mut outcome = self.commit(changes, message, id)?;
        let lists = &self.in_force.policy.lists;
        outcome
            .warnings
            .extend(listing.and_then(|it| layering::overruled(it, lists)));
        Ok(outcome)
    }

    pub fn undo(&mut self, id: u64) -> Result<Outcome> {
        let mut changes = self.changes_to_edit();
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
            self.in_force
                .changes
                .latest()
                .context("there is no change to undo")?,
        )
    }

    pub fn undo_all(&mut self) -> Result<Outcome> {
        let mut changes = self.changes_to_edit();
        let count = changes.remove_all().len();
        self.commit(changes, format!("undid all changes ({count})"), None)
    }

    fn unblock(&self, changes: &mut Changes, prefix: IpNet) -> Result<Option<u64>> {
        changes.unblock(prefix, Timestamp::now(), |left| {
            let without = self.in_force.with_changes(left.clone().into(), None)?;
            Ok(layering::blocks_any_of(&without.policy, prefix))
        })
    }

    fn lift_expired(&mut self) {
        let now = SystemTime::now();
        let is_due = |recorded: &RecordedChange| recorded.change.has_expired(now);
        let next_expiry = self.in_force.policy.lists.next_expiry();
        if next_expiry.is_none_or(|due| due > now) && !self.changes().iter().any(is_due) {
            return;
        }
        let mut changes = self.changes_to_edit();
        let lifted = changes.remove_expired(now);
        let message = match lifted.as_slice() {
            [only] => format!("expired: {}", only.change),
            _ => "timed entries expired".to_owned(),
        };
        // A failure is announced, and the next round tries again.
        self.commit(changes, message, None).ok();
    }

    fn changes_to_edit(&self) -> Changes {
        Changes::clone(&self.in_force.changes)
    }

    fn commit(&mut self, changes: Changes, message: String, id: Option<u64>) -> Result<Outcome> {
        let applied =
            (self.in_force.with_changes(changes.into(), id)).and_then(|it| self.apply(it));
        if applied.is_ok() {
            self.unsaved = why_unsaved(self.writer.save(&self.in_force.changes));
        }
        self.announce("changes", message, id, applied)
    }

    fn apply_files(&mut self) -> Result<NewWarnings> {
        let layers = self.in_force.layers.reload()?;
        layers.check_named_files(&self.in_force.layers)?;
        let warnings = self.apply_layers(layers)?;
        self.save_lists();
        Ok(warnings)
    }

    fn apply_layers(&mut self, layers: Layers) -> Result<NewWarnings> {
        self.own_networks = OwnNetworks::read();
        self.apply(Stack::new(
            layers.on_host(&self.own_networks),
            Arc::clone(&self.in_force.changes),
            None,
        )?)
    }

    /// Puts `stack` in force. A failure changes nothing.
    fn apply(&mut self, stack: Stack) -> Result<NewWarnings> {
        let access = Access::for_group(stack.policy.group.as_deref())?;
        self.stager.stage(&stack.policy)?;
        let staged = Arc::clone(&stack.policy);
        (self.engine).ask_blocking(|engine| engine.apply_staged(staged))??;
        let known = self.policy_warnings();
        self.in_force = stack;
        self.ungranted = None;
        if access != self.access {
            match access.grant(&self.run_dir, &self.state_dir) {
                Ok(()) => self.access = access,
                Err(error) => self.ungranted = Some(format!("{error:#}")),
            }
        }
        let mut warnings = self.policy_warnings();
        warnings.retain(|it| !known.contains(it));
        Ok(warnings)
    }

    /// If it fails, what the journal holds is no less saved than before.
    fn save_whole(&mut self) {
        let failure = why_unsaved(self.writer.save_whole(&self.in_force.changes));
        if self.unsaved.is_some() {
            self.unsaved = failure;
            self.report_warnings();
        }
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

    fn policy_warnings(&self) -> Vec<String> {
        let mut warnings = self.own_networks.warnings(&self.in_force.policy);
        warnings.extend(
            self.in_force
                .warnings
                .iter()
                .chain(&self.ungranted)
                .cloned(),
        );
        warnings
    }

    fn all_warnings(&self) -> Vec<String> {
        let mut warnings = self.policy_warnings();
        warnings.extend(self.unsaved.iter().chain(&self.unsaved_lists).cloned());
        warnings
    }

    fn report_warnings(&self) {
        let (count, warnings) = (self.changes().len(), self.all_warnings());
        self.engine
            .tell(move |engine| engine.describe_policy(count, warnings));
    }
}

/// A full disk must not keep an operator from blocking a flood, so a failure is a warning.
fn why_unsaved(saved: Result<()>) -> Option<String> {
    let error = saved.err()?;
    Some(format!(
        "run-time changes are in force, but would not survive a restart: {error:#}"
    ))
}
