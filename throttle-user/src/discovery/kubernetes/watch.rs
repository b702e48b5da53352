//! Follows one node's pods on the API server.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{sleep, timeout};

use super::annotations::{Protection, full_name};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);
/// Spread out, since every node loses the API server at the same moment.
const RETRY_MILLISECONDS: std::ops::Range<u64> = 2000..8000;

#[derive(Clone, Default)]
pub struct View {
    /// The annotated ones, by `NAMESPACE/NAME`.
    pub pods: BTreeMap<String, Arc<Protection>>,
    /// Why `pods` may be out of date.
    pub failure: Option<String>,
}

struct Follower {
    api: Api<Pod>,
    selector: String,
    view: Sender<View>,
}

/// Finds the API server as `kubectl` does, or else through the pod's service account.
pub async fn start(node: &str) -> Result<Receiver<View>> {
    let client = (Client::try_default().await).context("cannot find the Kubernetes API server")?;
    let follower = Follower {
        api: Api::all(client),
        selector: format!("spec.nodeName={node}"),
        view: Sender::default(),
    };
    let version = follower.list().await?;
    let view = follower.view.subscribe();
    tokio::spawn(follower.follow(version));
    Ok(view)
}

impl Follower {
    async fn follow(self, mut version: String) {
        loop {
            // The server ends a watch every few minutes, and the next takes up where it left off.
            let Err(mut error) = self.watch(&mut version).await else {
                continue;
            };
            version = loop {
                let failure = Some(format!("{error}: {}", error.root_cause()));
                self.view.send_modify(|view| view.failure = failure);
                sleep(Duration::from_millis(fastrand::u64(RETRY_MILLISECONDS))).await;
                match self.list().await {
                    Ok(version) => break version,
                    Err(next) => error = next,
                }
            };
        }
    }

    /// Returns the version to watch from.
    async fn list(&self) -> Result<String> {
        let params = ListParams::default().fields(&self.selector);
        let request = async { anyhow::Ok(timeout(LIST_TIMEOUT, self.api.list(&params)).await??) };
        let list = request.await.context("cannot list this node's pods")?;
        let mut view = View::default();
        for pod in &list.items {
            view.record(pod);
        }
        self.view.send_replace(view);
        Ok(list.metadata.resource_version.unwrap_or_default())
    }

    async fn watch(&self, version: &mut String) -> Result<()> {
        const FAILED: &str = "cannot watch this node's pods";
        let params = WatchParams::default().fields(&self.selector);
        let from = version.clone();
        let mut events = pin!(self.api.watch(&params, &from).await.context(FAILED)?);
        while let Some(event) = events.try_next().await.context(FAILED)? {
            *version = match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.view.send_if_modified(|view| view.record(&pod));
                    pod.metadata.resource_version.unwrap_or_default()
                }
                WatchEvent::Deleted(pod) => {
                    (self.view)
                        .send_if_modified(|view| view.pods.remove(&full_name(&pod)).is_some());
                    pod.metadata.resource_version.unwrap_or_default()
                }
                WatchEvent::Bookmark(mark) => mark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(anyhow!(status.message).context(FAILED)),
            };
        }
        // Whatever ends each watch at once must not be asked in a tight loop.
        sleep(Duration::from_millis(500)).await;
        Ok(())
    }
}

impl View {
    /// Returns whether that changed anything.
    fn record(&mut self, pod: &Pod) -> bool {
        match Protection::of(pod).map(Arc::new) {
            Some(new) => self.pods.insert(full_name(pod), Arc::clone(&new)) != Some(new),
            None => self.pods.remove(&full_name(pod)).is_some(),
        }
    }
}
