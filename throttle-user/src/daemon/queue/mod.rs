//! The holding queue: requests that find their pool full wait here for a slot.
//!
//! The programs park a request's first segment on a TAP device, and have the last word when it
//! comes back. The daemon only chooses when that is.

mod line;
mod worker;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use tokio::sync::broadcast;

use self::worker::QueueWorker;
use crate::api::{Event, EventKind};
use crate::kernel::Kernel;
use crate::kernel::queue::Parking;
use crate::policy::Policy;

/// Dropping it answers every waiting request, so drop it while the programs are attached.
pub struct Queue {
    events: broadcast::Sender<Event>,
    running: Option<Running>,
}

struct Running {
    thread: JoinHandle<()>,
    stopping: Arc<AtomicBool>,
    /// Closing it ends the thread's wait.
    interrupt: PipeWriter,
}

impl Queue {
    pub fn new(kernel: &Kernel, events: broadcast::Sender<Event>) -> Result<Self> {
        Parking::reset(kernel)?;
        Ok(Self {
            events,
            running: None,
        })
    }

    /// Makes the device and its thread when a policy first asks for a queue. They then stay, idle
    /// if no pool has one.
    pub fn stage(&mut self, kernel: &Kernel, policy: &Policy) -> Result<()> {
        let is_running = (self.running.as_ref()).is_some_and(|it| !it.thread.is_finished());
        if is_running || policy.pools.iter().all(|pool| pool.queue.is_none()) {
            return Ok(());
        }
        let worker =
            QueueWorker::new(Parking::open(kernel).context("cannot make the holding queue")?);
        let (interrupted, interrupt) = io::pipe()?;
        let stopping = Arc::new(AtomicBool::new(false));
        let (is_stopping, events) = (Arc::clone(&stopping), self.events.clone());
        let thread = thread::Builder::new().name("queue".into()).spawn(move || {
            if let Err(error) = serve(worker, &interrupted, &is_stopping) {
                let message = format!("off until the next reload: {error:#}");
                events
                    .send(Event::new(EventKind::Warning, "queue", message))
                    .ok();
            }
        })?;
        self.running = Some(Running {
            thread,
            stopping,
            interrupt,
        });
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            running.stopping.store(true, Ordering::Release);
            drop(running.interrupt);
            running.thread.join().ok();
        }
    }
}

fn serve(mut worker: QueueWorker, interrupted: &PipeReader, stopping: &AtomicBool) -> Result<()> {
    while !stopping.load(Ordering::Acquire) {
        worker.round(interrupted.as_fd())?;
    }
    worker.close()
}
