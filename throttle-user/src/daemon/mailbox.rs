//! Running a closure on the thread that owns a value.

use std::sync::mpsc;
use std::time::Instant;

use tokio::sync::oneshot;

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

#[derive(Debug, thiserror::Error)]
#[error("the daemon is stopping")]
pub struct Stopping;

/// The side that other threads and tasks hold.
pub struct Mailbox<T>(mpsc::Sender<Job<T>>);

/// The owner's side.
pub struct Inbox<T>(mpsc::Receiver<Job<T>>);

pub fn pair<T>() -> (Mailbox<T>, Inbox<T>) {
    let (sender, receiver) = mpsc::channel();
    (Mailbox(sender), Inbox(receiver))
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Mailbox<T> {
    /// Queues `job` without waiting. It is dropped if the owner has stopped.
    pub fn tell(&self, job: impl FnOnce(&mut T) + Send + 'static) {
        self.0.send(Box::new(job)).ok();
    }

    pub async fn ask<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<R, Stopping> {
        self.post(job).await.or(Err(Stopping))
    }

    /// [`Self::ask`] from a plain thread.
    pub fn ask_blocking<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<R, Stopping> {
        self.post(job).blocking_recv().or(Err(Stopping))
    }

    fn post<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> oneshot::Receiver<R> {
        let (sender, answer) = oneshot::channel();
        self.tell(move |owned| drop(sender.send(job(owned))));
        answer
    }
}

impl<T> Inbox<T> {
    /// Runs the next job, if one comes before `deadline`.
    pub fn serve_one(&self, owned: &mut T, deadline: Instant) -> Result<(), Stopping> {
        let patience = deadline.saturating_duration_since(Instant::now());
        match self.0.recv_timeout(patience) {
            Ok(job) => job(owned),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Stopping),
        }
        Ok(())
    }
}
