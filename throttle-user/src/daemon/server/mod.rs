//! The API's server: HTTP and JSON on the Unix socket. docs/api.md describes each route.

mod failure;
mod routes;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::engine::Engine;
use super::incidents::Recorder;
use super::journal::Journal;
use super::mailbox::Mailbox;
use super::policy_manager::PolicyManager;

/// Enough to finish the answer to `detach` or `restart`. Followers of events are cut off after it.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

/// What the routes reach the rest of the daemon through.
#[derive(Clone)]
pub struct Backend {
    pub engine: Mailbox<Engine>,
    pub manager: Mailbox<PolicyManager>,
    pub journal: Journal,
    pub incidents: Mailbox<Recorder>,
}

pub struct Server {
    stop: oneshot::Sender<()>,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    /// Listens on `socket`, whose permissions are the API's only access control.
    pub fn spawn(socket: &Path, backend: Backend) -> Result<Self> {
        let listener = UnixListener::bind(socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        let (stop, stopped) = oneshot::channel();
        let serving = axum::serve(listener, routes::router(backend))
            .with_graceful_shutdown(async { stopped.await.unwrap_or_default() });
        let task = tokio::spawn(serving.into_future());
        Ok(Self { stop, task })
    }

    pub async fn finish(self) {
        drop(self.stop);
        tokio::time::timeout(LAST_ANSWERS, self.task).await.ok();
    }
}
