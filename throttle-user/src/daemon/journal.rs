//! Logs events, and keeps the recent ones for `throttle events`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::api::{Event, EventKind};

/// Some hours of a busy incident, in under a megabyte. The log keeps the rest.
pub const EVENTS_KEPT: usize = 1024;

#[derive(Clone)]
pub struct Journal(Arc<Mutex<Pages>>);

struct Pages {
    recent: VecDeque<Event>,
    /// Sent to under the lock, so that a follower misses no event and sees none twice.
    followers: broadcast::Sender<Event>,
}

impl Journal {
    /// Records `events` from a task of the current runtime.
    pub fn spawn(events: broadcast::Receiver<Event>) -> Self {
        let journal = Self(Arc::new(Mutex::new(Pages {
            recent: VecDeque::new(),
            followers: broadcast::Sender::new(EVENTS_KEPT),
        })));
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

    fn record(&self, event: Event) {
        match event.kind {
            EventKind::Warning | EventKind::PolicyRefused => log::warn!("{event}"),
            _ => log::info!("{event}"),
        }
        let mut pages = self.pages();
        if pages.recent.len() == EVENTS_KEPT {
            pages.recent.pop_front();
        }
        pages.followers.send(event.clone()).ok();
        pages.recent.push_back(event);
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
