//! Keeps the policy's discovered layer in step with the host.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::mailbox::Mailbox;
use super::policy_manager::PolicyManager;
use crate::api::Status;
use crate::api::admission::Service;
use crate::api::protection::State;
use crate::discovery::{Feedback, Finder, Host, Pods, SocketCall};
use crate::policy::{Discovered, Why};

/// A new port is protected within about this time.
const INTERVAL: Duration = Duration::from_secs(1);
/// Each refusal of a layer is an event, and those must not bury the others.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "discovery", multiple = false)]
pub struct Options {
    /// Find the interfaces and the listening ports, now and as they come and go
    #[arg(long)]
    auto: bool,
    /// Protect the annotated pods of this Kubernetes node
    #[arg(long, value_name = "NODE")]
    kubernetes: Option<String>,
}

impl Options {
    pub fn is_on(&self) -> bool {
        self.auto || self.kubernetes.is_some()
    }
}

pub struct Discovery {
    finder: Box<dyn Finder>,
    in_force: Discovered,
}

impl Discovery {
    /// Takes the first look, so that the first policy keeps what an earlier daemon protected.
    pub fn begin(options: &Options, runtime: &Runtime) -> Result<Option<Self>> {
        let mut finder: Box<dyn Finder> = match &options.kubernetes {
            Some(node) => Box::new(runtime.block_on(Pods::on_node(node))?),
            None if options.auto => Box::new(Host::new()?),
            None => return Ok(None),
        };
        let in_force = finder.look(&Feedback::default())?;
        log::info!("{}", describe(&Discovered::default(), &in_force));
        Ok(Some(Self { finder, in_force }))
    }

    pub fn layer(&self) -> Discovered {
        self.in_force.clone()
    }

    pub fn spawn(
        self,
        manager: Mailbox<PolicyManager>,
        status: watch::Receiver<Arc<Status>>,
    ) -> io::Result<()> {
        let thread = thread::Builder::new().name("discovery".to_owned());
        thread
            .spawn(move || self.follow(&manager, &status))
            .map(drop)
    }

    fn follow(mut self, manager: &Mailbox<PolicyManager>, status: &watch::Receiver<Arc<Status>>) {
        loop {
            thread::sleep(INTERVAL);
            let feedback = feedback(&status.borrow());
            let found = self.finder.look(&feedback).unwrap_or_else(|error| {
                let mut stale = self.in_force.clone();
                stale.warnings = vec![format!("nothing new is found: {error:#}")];
                stale
            });
            if found == self.in_force {
                continue;
            }
            let (layer, message) = (found.clone(), describe(&self.in_force, &found));
            match manager.ask_blocking(|manager| manager.set_discovered(layer, message)) {
                Ok(Ok(_)) => self.in_force = found,
                Ok(Err(_)) => thread::sleep(RETRY_INTERVAL),
                Err(_) => return,
            }
        }
    }
}

fn feedback(status: &Status) -> Feedback {
    let ports = |is_wanted: fn(&Service) -> bool| {
        let services = status.admission.services.iter();
        (services.filter(move |it| !it.outbound && is_wanted(it))).map(|it| it.port)
    };
    let has_gap = |service: &Service| {
        (service.protection.as_ref())
            .is_some_and(|it| it.state == State::Watched || it.fault().is_some())
    };
    let socket_calls = status.admission.services.iter().flat_map(|service| {
        let clients = service.socket.iter().flat_map(|it| &it.clients);
        clients.map(move |client| SocketCall {
            cgroup: client.cgroup_id,
            service: service.name.to_string(),
            is_protected: client.obstacle.is_none() && !has_gap(service),
        })
    });
    let left_alone = status.left_alone.iter();
    Feedback {
        socket_calls: socket_calls.collect(),
        used: ports(Service::has_had_traffic).collect(),
        unprotected: (ports(has_gap).chain(
            left_alone
                .clone()
                .filter(|it| it.reason != Why::Forwarder)
                .map(|it| it.port),
        ))
        .collect(),
        is_full: left_alone.clone().any(|it| it.reason == Why::NoRoom),
    }
}

fn describe(before: &Discovered, now: &Discovered) -> String {
    fn names(layer: &Discovered) -> BTreeSet<&str> {
        let services = layer.services.iter().map(|(service, _)| &*service.name);
        services
            .chain(layer.interfaces.iter().map(|it| &*it.name))
            .collect()
    }
    let (old, new) = (names(before), names(now));
    let lists = [
        ("found", new.difference(&old)),
        ("gone", old.difference(&new)),
    ];
    let mut parts: Vec<String> = (lists.into_iter())
        .map(|(verb, names)| (verb, names.copied().collect::<Vec<_>>()))
        .filter(|(_, names)| !names.is_empty())
        .map(|(verb, names)| format!("{verb}: {}", names.join(", ")))
        .collect();
    let left_alone = (now.left_alone.iter()).filter(|it| !before.left_alone.contains(it));
    parts.extend(left_alone.map(|it| format!("left alone: {it}")));
    if parts.is_empty() {
        parts.push("no service came or went".to_owned());
    }
    crate::text::printable(&parts.join("; ")).into_owned()
}
