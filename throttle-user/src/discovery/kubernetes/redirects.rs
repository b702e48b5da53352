//! Finds where a pod redirects its probes, by sending them as kubelet does, which follows.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use reqwest::header::{LOCATION, USER_AGENT};
use reqwest::{Client, Url, redirect};
use tokio::runtime::Handle;
use tokio::sync::watch::{self, Receiver, Sender};
use tokio::time::{sleep, timeout};

use super::probes::Check;

/// Kubelet gives up after as many.
const MAX_REDIRECTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(5);
/// Within the time for which a predecessor's limits stay as they were.
const FIRST_ANSWERS: Duration = Duration::from_secs(2);
/// The pause between two checks doubles from the first to the second, since a new pod may not listen yet.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(1)];

/// The pod's name, its address and the request.
pub type Key = (String, SocketAddr, Check);

pub struct Redirects {
    client: Client,
    runtime: Handle,
    /// The paths that each leads to. Dropping one ends its task.
    followed: HashMap<Key, Receiver<Vec<String>>>,
    /// Those that have not been asked for since the last sweep.
    unused: HashMap<Key, Receiver<Vec<String>>>,
}

impl Redirects {
    pub fn new() -> Result<Self> {
        let client = (Client::builder().no_proxy().tls_built_in_root_certs(false))
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(TIMEOUT);
        Ok(Self {
            client: client.build()?,
            runtime: Handle::current(),
            followed: HashMap::new(),
            unused: HashMap::new(),
        })
    }

    /// As far as they are known yet.
    pub fn paths(&mut self, key: Key) -> Vec<String> {
        let paths = self.followed.entry(key).or_insert_with_key(|key| {
            self.unused.remove(key).unwrap_or_else(|| {
                let (found, paths) = watch::channel(Vec::new());
                self.runtime
                    .spawn(follow(self.client.clone(), key.clone(), found));
                paths
            })
        });
        paths.borrow().clone()
    }

    /// Waits until each has been sent once, or it is clear that a pod is slow to answer.
    pub async fn first_answers(&mut self) {
        let answers = self.followed.values_mut().map(Receiver::changed);
        timeout(FIRST_ANSWERS, join_all(answers)).await.ok();
    }

    /// Stops following those that have not been asked for since the last call.
    pub fn sweep(&mut self) {
        self.unused = std::mem::take(&mut self.followed);
    }
}

async fn follow(client: Client, (_, server, check): Key, found: Sender<Vec<String>>) {
    let [mut pause, longest] = PAUSES;
    while !found.is_closed() {
        let mut paths = Vec::new();
        let is_whole = trace(&client, server, &check, &mut paths).await.is_ok();
        // A pod that fails in a surge keeps what is known of it.
        found.send_modify(|known| {
            if is_whole || paths.len() > known.len() {
                *known = paths;
            }
        });
        sleep(pause).await;
        pause = (2 * pause).min(longest);
    }
}

/// Only the pod's own port is ever asked.
async fn trace(
    client: &Client,
    server: SocketAddr,
    check: &Check,
    paths: &mut Vec<String>,
) -> Result<()> {
    let mut url = Url::parse(&format!("http://{server}{}", check.target))?;
    while paths.len() < MAX_REDIRECTS {
        let request = client
            .get(url.clone())
            .header(USER_AGENT, "kube-probe/throttle");
        let request = (check.headers.iter()).fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        let answer = request.send().await?.error_for_status()?;
        let Some(location) = answer
            .headers()
            .get(LOCATION)
            .filter(|_| answer.status().is_redirection())
        else {
            break;
        };
        let next = url.join(location.to_str()?)?;
        if next.origin() != url.origin() {
            break;
        }
        paths.push(next.path().to_owned());
        url = next;
    }
    Ok(())
}
