//! Records each overload, on a thread of its own, since the disk may be slow.

mod archive;
mod class_times;
mod parties;
#[cfg(test)]
mod tests;
mod timeline;
mod tracker;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use nix::unistd::gethostname;
use tokio::sync::broadcast;

use self::archive::Archive;
use self::tracker::Tracker;
use super::engine::{Ending, Engine};
use super::mailbox::{self, Inbox, Mailbox};
use crate::api::incident::{Incident, Summary};
use crate::api::{Event, EventKind};
use crate::store::incidents::Incidents;

/// A pool counts as shedding for a second after a refusal, so no overload falls between readings.
const READING_INTERVAL: Duration = Duration::from_millis(500);
/// What a crash loses of an incident that goes on. It is short enough for the next daemon to resume it.
const SAVING_INTERVAL: Duration = Duration::from_secs(5);

pub struct Recorder {
    tracker: Tracker,
    archive: Archive,
    events: broadcast::Sender<Event>,
    is_saving_failing: bool,
}

pub fn spawn(
    state_dir: &Path,
    engine: Mailbox<Engine>,
    events: broadcast::Sender<Event>,
) -> Result<Mailbox<Recorder>> {
    let (mailbox, inbox) = mailbox::pair();
    let files = Incidents::in_state_dir(state_dir);
    let host = gethostname()?.to_string_lossy().into_owned();
    thread::Builder::new()
        .name("incidents".to_owned())
        .spawn(move || Recorder::open(files, host, events).run(&engine, &inbox))?;
    Ok(mailbox)
}

impl Recorder {
    /// Oldest first.
    pub fn list(&self) -> Vec<Summary> {
        let ongoing = self.tracker.ongoing().map(|it| &it.summary);
        let mut all: Vec<_> = self.archive.summaries().chain(ongoing).cloned().collect();
        all.sort_by_key(|it| it.id);
        all
    }

    pub fn get(&self, id: u64) -> Result<Incident> {
        let ongoing = self.tracker.ongoing().find(|it| it.summary.id == id);
        ongoing.cloned().map_or_else(|| self.archive.read(id), Ok)
    }

    /// Stores everything. After a restart, the next daemon goes on with what is unfinished.
    pub fn finish(&mut self, ending: Ending) {
        if ending == Ending::Detach {
            let ended = self.tracker.end_all();
            self.file(ended);
        }
        self.save();
    }

    fn open(files: Incidents, host: String, events: broadcast::Sender<Event>) -> Self {
        let (archive, recovered) = Archive::open(files);
        let mut recorder = Self {
            tracker: Tracker::new(host, recovered.last_id.saturating_add(1)),
            archive,
            events,
            is_saving_failing: false,
        };
        recovered
            .errors
            .iter()
            .for_each(|error| recorder.warn(error));
        for incident in recovered.unfinished {
            let ended = recorder.tracker.resume(incident, Timestamp::now());
            recorder.file(ended);
        }
        recorder
    }

    fn run(mut self, engine: &Mailbox<Engine>, inbox: &Inbox<Self>) {
        let (mut read_at, mut saved_at) = (Instant::now(), Instant::now());
        let mut next_reading = read_at;
        while inbox.serve_one(&mut self, next_reading).is_ok() {
            if Instant::now() < next_reading {
                continue;
            }
            let reading = engine.ask_blocking(|it| (it.status(), it.clients(), Instant::now()));
            next_reading = Instant::now() + READING_INTERVAL;
            let Ok((status, clients, now)) = reading else {
                continue;
            };
            // The points' lengths are stored in milliseconds.
            let seconds = (now - read_at).as_secs_f64().max(1e-3);
            read_at = now;
            let ended = self.tracker.read(&status, &clients, seconds);
            let is_due = !ended.is_empty() || now - saved_at >= SAVING_INTERVAL;
            self.file(ended);
            if is_due {
                saved_at = now;
                self.save();
            }
        }
    }

    fn file(&mut self, ended: impl IntoIterator<Item = Incident>) {
        for incident in ended {
            let summary = &incident.summary;
            let message = format!("is over; see `throttle incidents {}`", summary.id);
            let event = Event::new(EventKind::Incident, &*summary.pool, message)
                .figure("id", summary.id as f64)
                .figure("seconds", summary.seconds)
                .figure("refused", summary.refused as f64);
            self.events.send(event).ok();
            self.archive.add(incident);
        }
    }

    fn save(&mut self) {
        let saved = self.archive.save(self.tracker.ongoing());
        if let (Err(error), false) = (&saved, self.is_saving_failing) {
            self.warn(error);
        }
        self.is_saving_failing = saved.is_err();
    }

    fn warn(&self, error: &anyhow::Error) {
        let warning = Event::new(EventKind::Warning, "incidents", format!("{error:#}"));
        self.events.send(warning).ok();
    }
}
