//! Takes entries from the control loop, and writes them on a thread of its own. What that thread
//! cannot keep up with is lost, so that no disk can delay a tick.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::broadcast;

use super::entry::PackedWindow;
use super::{Decided, Entry, RecordingFile, Step};
use crate::api::admission::Unit;
use crate::api::{Event, EventKind};
use crate::control::{Decision, Settings, Window};

/// What a crash loses.
const WRITING_INTERVAL: Duration = Duration::from_secs(1);
/// The entries that wait for the disk are counted in rows of a window, of up to 48 bytes.
const MAX_WAITING_ROWS: usize = 250_000;
const ENTRY_ROWS: usize = 12;
const SNAPSHOT_ROWS: usize = 500;
/// A replay begins at the oldest snapshot that is left, and so passes over this part of the file at most.
const SNAPSHOTS_IN_FILE: u64 = 16;
/// Unpacked. Larger members would pack no better.
const MAX_BATCH_BYTES: u64 = 1 << 20;

/// Dropping it waits for the last entries to be written.
pub struct Recorder {
    queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Queue {
    /// `None` ends the thread.
    sender: Sender<Option<Waiting>>,
    rows: AtomicUsize,
    /// Rises whenever every pool should give a snapshot.
    snapshots_asked: AtomicU64,
}

/// An entry's rows, and what makes it: that is the writer's work too.
type Waiting = (usize, Box<dyn FnOnce() -> Entry + Send>);

impl Recorder {
    /// A failure to write is reported to `events`.
    pub fn spawn(file: RecordingFile, events: broadcast::Sender<Event>) -> io::Result<Self> {
        let (queue, receiver) = Queue::new();
        let writer = Writer {
            file,
            queue: Arc::clone(&queue),
            events,
            since_snapshot: 0,
            is_failing: false,
        };
        let thread = thread::Builder::new().name("recorder".into());
        let thread = Some(thread.spawn(move || writer.run(&receiver))?);
        Ok(Self { queue, thread })
    }

    pub fn track(&self, pool: u16, port: u16) -> Track {
        Track {
            queue: Arc::clone(&self.queue),
            pool,
            port,
            next_number: 0,
            snapshots_given: self.queue.snapshots_asked.load(Relaxed),
            configured: None,
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.queue.sender.send(None).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Queue {
    fn new() -> (Arc<Self>, Receiver<Option<Waiting>>) {
        let (sender, receiver) = mpsc::channel();
        let queue = Self {
            sender,
            rows: AtomicUsize::new(0),
            snapshots_asked: AtomicU64::new(0),
        };
        (Arc::new(queue), receiver)
    }
}

/// One pool's part of a recording.
#[derive(Clone, Debug)]
pub struct Track {
    queue: Arc<Queue>,
    pool: u16,
    port: u16,
    next_number: u64,
    snapshots_given: u64,
    configured: Option<(Unit, Settings)>,
}

impl Track {
    pub fn resumed(&mut self, snapshot: String) {
        self.send(SNAPSHOT_ROWS, || Step::Snapshot(snapshot));
    }

    pub fn configured(&mut self, unit: Unit, settings: Settings) {
        self.configured = Some((unit, settings));
        self.send(0, move || Step::Configure(unit, settings));
    }

    pub fn forgot_class(&mut self, class: u32) {
        self.send(0, move || Step::ForgetClass(class));
    }

    pub fn updated(
        &mut self,
        (window, latencies): (&Window, &[Duration]),
        unit: Unit,
        decision: &(Option<f64>, Decision),
    ) {
        let (window, decision) = (PackedWindow::new(window, latencies), *decision);
        self.send(window.rows(), move || {
            Step::Update(window, Decided::new(unit, &decision))
        });
    }

    pub fn wants_snapshot(&self) -> bool {
        self.snapshots_given != self.queue.snapshots_asked.load(Relaxed)
    }

    /// The settings follow it, in case a change of them was lost.
    pub fn snapshot(&mut self, limiter: impl Serialize + Send + 'static) {
        self.snapshots_given = self.queue.snapshots_asked.load(Relaxed);
        self.send(SNAPSHOT_ROWS, move || {
            Step::Snapshot(serde_json::to_string(&limiter).unwrap_or_default())
        });
        if let Some((unit, settings)) = self.configured {
            self.configured(unit, settings);
        }
    }

    fn send(&mut self, rows: usize, step: impl FnOnce() -> Step + Send + 'static) {
        let (pool, port, number, rows) =
            (self.pool, self.port, self.next_number, rows + ENTRY_ROWS);
        self.next_number += 1;
        if self.queue.rows.load(Relaxed) >= MAX_WAITING_ROWS {
            self.snapshots_given = u64::MAX;
            return;
        }
        self.queue.rows.fetch_add(rows, Relaxed);
        let entry = move || Entry {
            pool,
            port,
            number,
            step: step(),
        };
        self.queue.sender.send(Some((rows, Box::new(entry)))).ok();
    }
}

struct Writer {
    file: RecordingFile,
    queue: Arc<Queue>,
    events: broadcast::Sender<Event>,
    /// In bytes of the file.
    since_snapshot: u64,
    is_failing: bool,
}

impl Writer {
    fn run(mut self, receiver: &Receiver<Option<Waiting>>) {
        let batch_bytes = MAX_BATCH_BYTES.min(self.file.max_bytes / 2) as usize;
        let mut is_open = true;
        while is_open {
            let (time, due) = (Timestamp::now(), Instant::now() + WRITING_INTERVAL);
            let mut lines = Vec::new();
            while is_open && lines.len() < batch_bytes {
                match receiver.recv_timeout(due.saturating_duration_since(Instant::now())) {
                    Ok(Some((rows, entry))) => {
                        serde_json::to_writer(&mut lines, &entry()).ok();
                        lines.push(b'\n');
                        self.queue.rows.fetch_sub(rows, Relaxed);
                    }
                    Err(RecvTimeoutError::Timeout) => break,
                    Ok(None) | Err(RecvTimeoutError::Disconnected) => is_open = false,
                }
            }
            if !lines.is_empty() {
                self.write(time, &lines);
            }
        }
    }

    fn write(&mut self, time: Timestamp, lines: &[u8]) {
        let written = self.file.append(time, lines);
        if let (Err(error), false) = (&written, self.is_failing) {
            let warning = Event::new(EventKind::Warning, "recording", format!("{error:#}"));
            self.events.send(warning).ok();
        }
        let was_failing = std::mem::replace(&mut self.is_failing, written.is_err());
        let Ok((before, after)) = written else {
            return;
        };
        self.since_snapshot += after - before;
        // An empty file may have taken the place of one that was moved away.
        let is_due = self.since_snapshot >= self.file.max_bytes / SNAPSHOTS_IN_FILE;
        if is_due || was_failing || before == 0 {
            self.since_snapshot = 0;
            self.queue.snapshots_asked.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_hangs_holds_nothing_up_and_what_is_lost_leaves_a_gap() {
        let (queue, receiver) = Queue::new();
        let recorder = Recorder {
            queue,
            thread: None,
        };
        let mut track = recorder.track(0, 80);
        (0..100_000).for_each(|class| track.forgot_class(class));
        assert_eq!(
            receiver.try_iter().count(),
            MAX_WAITING_ROWS.div_ceil(ENTRY_ROWS)
        );
        assert!(track.wants_snapshot());

        recorder.queue.rows.store(0, Relaxed);
        track.snapshot(());
        let (_, entry) = receiver.try_recv().unwrap().unwrap();
        assert_eq!(entry().number, 100_000);
        assert!(!track.wants_snapshot());
    }
}
