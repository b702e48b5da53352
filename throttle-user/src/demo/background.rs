//! A single-threaded runtime inside a network namespace.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::oneshot;

/// A thread that runs one future. Dropping it ends the future and closes its sockets.
pub struct Background {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Background {
    /// Calls `prepare` inside `namespace`, returns once it has, and runs the future that it gave.
    pub fn start<F: Future<Output = Result<()>>>(
        name: &str,
        namespace: impl AsFd,
        prepare: impl FnOnce() -> Result<F> + Send + 'static,
    ) -> Result<Self> {
        // An overloaded server has thousands of connections open; the usual soft limit is 1,024.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

        let namespace = namespace.as_fd().try_clone_to_owned()?;
        let (stop, stopped) = oneshot::channel();
        let (ready, is_ready) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            setns(namespace, CloneFlags::CLONE_NEWNET).context("entering a network namespace")?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(async {
                let work = prepare()?;
                ready.send(())?;
                tokio::select! {
                    result = work => result,
                    _ = stopped => Ok(()),
                }
            })
        })?;
        let mut background = Self {
            stop: Some(stop),
            thread: Some(thread),
        };
        if is_ready.recv().is_err() {
            background.join()?;
        }
        Ok(background)
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the future to end by itself.
    pub fn join(&mut self) -> Result<()> {
        self.thread.take().map_or(Ok(()), |thread| {
            thread.join().map_err(|_| anyhow!("a thread panicked"))?
        })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.take();
        if let Err(error) = self.join() {
            log::error!("{error:#}");
        }
    }
}
