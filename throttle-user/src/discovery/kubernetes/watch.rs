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

#[derive(Clone, Copy)]
struct Timing {
    /// The server is asked to end each watch after this long.
    watch: Duration,
    /// It may take this long to answer, or to do that. A connection whose other end has lost power never closes.
    answer: Duration,
    /// The pause after a failure doubles from the first of these to the second.
    retry: [Duration; 2],
}

const TIMING: Timing = Timing {
    watch: Duration::from_mins(1),
    answer: Duration::from_secs(20),
    retry: [Duration::from_secs(2), Duration::from_secs(30)],
};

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
    timing: Timing,
}

/// Finds the API server as `kubectl` does, or else through the pod's service account.
pub async fn start(node: &str) -> Result<Receiver<View>> {
    let client = (Client::try_default().await).context("cannot find the Kubernetes API server")?;
    follow(client, node, TIMING).await
}

async fn follow(client: Client, node: &str, timing: Timing) -> Result<Receiver<View>> {
    let follower = Follower {
        api: Api::all(client),
        selector: format!("spec.nodeName={node}"),
        view: Sender::default(),
        timing,
    };
    let version = follower.list().await?;
    let view = follower.view.subscribe();
    tokio::spawn(follower.follow(version));
    Ok(view)
}

impl Follower {
    async fn follow(self, mut version: String) {
        loop {
            // The next watch takes up where this one leaves off.
            let watched = timeout(
                self.timing.watch + self.timing.answer,
                self.watch(&mut version),
            )
            .await;
            let Err(mut error) = watched.context("the API server has gone silent").flatten() else {
                continue;
            };
            let [mut pause, longest] = self.timing.retry;
            version = loop {
                let failure = Some(format!("{error}: {}", error.root_cause()));
                self.view.send_modify(|view| view.failure = failure);
                // Spread out, since every node loses the API server at the same moment.
                sleep(pause.mul_f64(1.0 + fastrand::f64())).await;
                pause = (2 * pause).min(longest);
                match self.list().await {
                    Ok(version) => break version,
                    Err(next) => error = next,
                }
            };
        }
    }

    /// Returns the version to watch from.
    async fn list(&self) -> Result<String> {
        // From the server's cache, or it reads every pod of the cluster from etcd for each node.
        let params = ListParams::default().fields(&self.selector).match_any();
        let request =
            async { anyhow::Ok(timeout(self.timing.answer, self.api.list(&params)).await??) };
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
        let params = (WatchParams::default().fields(&self.selector))
            .timeout(self.timing.watch.as_secs() as u32);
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::Router;
    use axum::body::Body;
    use axum::http::Uri;
    use futures_util::stream;
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_goes_silent_is_told_of_and_followed_by_a_list_from_the_cache() {
        let (asked, mut requests) = mpsc::unbounded_channel();
        let server = Router::new().fallback(async move |uri: Uri| {
            asked.send(uri.to_string()).ok();
            if uri.to_string().contains("watch=true") {
                Body::from_stream(stream::pending::<Result<Vec<u8>, Infallible>>())
            } else {
                Body::from(r#"{"metadata": {"resourceVersion": "7"}, "items": []}"#)
            }
        });
        let moment = Duration::from_millis(200);
        let timing = Timing {
            watch: Duration::from_secs(1),
            answer: moment,
            retry: [moment; 2],
        };
        let mut view = follow(Client::new(server, "default"), "node", timing)
            .await
            .unwrap();
        let failure = view
            .wait_for(|it| it.failure.is_some())
            .await
            .unwrap()
            .failure
            .clone();
        assert!(failure.unwrap().contains("silent"));
        for expected in [
            "resourceVersion=0",
            "timeoutSeconds=1",
            "resourceVersion=0",
            "resourceVersion=7",
        ] {
            let request = requests.recv().await.unwrap();
            assert!(request.contains(expected), "{request}");
        }
    }
}
