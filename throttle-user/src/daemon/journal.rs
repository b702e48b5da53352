//! Logs events, and keeps the recent ones for `throttle events`, through restarts too.

use std::collections::VecDeque;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::api::{Event, EventKind};
use crate::store::events::Events;

/// Some hours of a busy incident, in under a megabyte. The log keeps the rest.
pub const EVENTS_KEPT: usize = 1024;

/// What a crash loses of them.
const SAVING_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Journal {
    pages: Arc<Mutex<Pages>>,
    /// Locked while it is written, so that an older list cannot replace a newer.
    file: Arc<Mutex<Events>>,
}

struct Pages {
    recent: VecDeque<Event>,
    is_saved: bool,
    /// Sent to under the lock, so that a follower misses no event and sees none twice.
    followers: broadcast::Sender<Event>,
}

impl Journal {
    /// Records `events` from a task of the current runtime.
    pub fn spawn(events: broadcast::Receiver<Event>, state_dir: &Path) -> Self {
        let file = Events::in_state_dir(state_dir);
        let mut earlier = file.read().unwrap_or_else(|error| {
            log::warn!(
                "starting without the earlier events: {}",
                error.root_cause()
            );
            Vec::new()
        });
        let pages = Pages {
            recent: earlier
                .split_off(earlier.len().saturating_sub(EVENTS_KEPT))
                .into(),
            is_saved: true,
            followers: broadcast::Sender::new(EVENTS_KEPT),
        };
        let journal = Self {
            pages: Arc::new(Mutex::new(pages)),
            file: Arc::new(Mutex::new(file)),
        };
        tokio::spawn(journal.clone().keep_saving());
        let recorder = journal.clone();
        tokio::spawn(received(events).for_each(move |event| {
            recorder.record(event);
            std::future::ready(())
        }));
        journal
    }

    pub fn recent(&self) -> Vec<Event> {
        self.pages().recent.iter().cloned().collect()
    }

    /// The recent events, then each new one.
    pub fn follow(&self) -> impl Stream<Item = Event> + use<> {
        let pages = self.pages();
        stream::iter(pages.recent.clone()).chain(received(pages.followers.subscribe()))
    }

    /// Blocks until the events so far are on disk. A failure loses nothing that the log lacks.
    pub fn save(&self) {
        let file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if !mem::replace(&mut self.pages().is_saved, true)
            && let Err(error) = file.write(&self.recent())
        {
            log::debug!("{error:#}");
        }
    }

    async fn keep_saving(self) {
        loop {
            tokio::time::sleep(SAVING_INTERVAL).await;
            if !self.pages().is_saved {
                let journal = self.clone();
                tokio::task::spawn_blocking(move || journal.save())
                    .await
                    .ok();
            }
        }
    }

    fn record(&self, event: Event) {
        match event.kind {
            EventKind::Warning | EventKind::PolicyRefused | EventKind::Unprotected => {
                log::warn!("{event}");
            }
            _ => log::info!("{event}"),
        }
        let mut pages = self.pages();
        if pages.recent.len() == EVENTS_KEPT {
            pages.recent.pop_front();
        }
        pages.followers.send(event.clone()).ok();
        pages.recent.push_back(event);
        pages.is_saved = false;
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A reader that falls behind gets a warning in place of what it missed.
fn received(events: broadcast::Receiver<Event>) -> impl Stream<Item = Event> {
    stream::unfold(events, |mut events| async {
        let event = match events.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(missed)) => Event::new(
                EventKind::Warning,
                "events",
                "came faster than they were read",
            )
            .figure("missed", missed as f64),
            Err(RecvError::Closed) => return None,
        };
        Some((event, events))
    })
}
