//! Keeps the programs on each service's listener, as servers come, restart and go.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use throttle_common::admission::layout::classes::first_class;
use throttle_common::admission::slots;
use throttle_common::admission::unix::layout::Connection;
use tokio::sync::watch;

use super::clients::Clients;
use super::gaps::{self, KeepAliveShare};
use super::responder::{Responder, Responders};
use super::{Reports, Target};
use crate::api::protection::Gap;
use crate::api::unix::Socket;
use crate::kernel::Kernel;
use crate::kernel::admission::Budgets;
use crate::kernel::sockets::{self, UnixSocket, Which};
use crate::kernel::unix::{Hooks, Loader};

/// A proxy or an application that restarts is unprotected for about this long.
const INTERVAL: Duration = Duration::from_millis(250);
/// Bounds the search for open connections, at some tens of milliseconds.
const MAX_SOCKETS: usize = 50_000;
/// A connection is found only once the application has accepted it, so one search is not enough.
const SEARCHES: u8 = 2;

pub struct Watcher {
    loader: Loader,
    budgets: Arc<Budgets>,
}

/// What runs while the policy has such services. The programs come first, to be dropped first.
struct Running {
    clients: Clients,
    hooks: Hooks,
    budgets: Arc<Budgets>,
    /// By id.
    services: HashMap<u16, Service>,
    responders: Responders,
    /// For connections that were opened unseen.
    searches_due: u8,
}

struct Service {
    responder: Responder,
    listener: Option<UnixSocket>,
    keep_alive: KeepAliveShare,
}

impl Watcher {
    pub fn new(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            loader: Loader::new(kernel),
            budgets: Arc::new(Budgets::open(kernel)?),
        })
    }

    /// Until no more orders can come. A start that fails is tried again with the next policy.
    pub fn run(self, orders: &Receiver<Vec<Target>>, reports: &watch::Sender<Reports>) {
        let (mut targets, mut running) = (Vec::new(), None);
        loop {
            let pause = running.as_ref().map_or(Duration::MAX, |_| INTERVAL);
            match orders.recv_timeout(pause) {
                Ok(latest) => targets = orders.try_iter().last().unwrap_or(latest),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let seen = self.look(&targets, &mut running).unwrap_or_else(|error| {
                let gap = Some((gaps::unsupported(&error), 1.0));
                (targets.iter().map(|it| report(it, gap.clone()))).collect()
            });
            let names = targets.iter().map(|it| Arc::clone(&it.name));
            reports.send_replace(names.zip(seen.into_iter().map(Arc::new)).collect());
        }
    }

    fn look(&self, targets: &[Target], running: &mut Option<Running>) -> Result<Vec<Socket>> {
        if targets.is_empty() {
            *running = None;
            return Ok(Vec::new());
        }
        match running {
            Some(running) => running.look(targets),
            None => running.insert(self.start()?).look(targets),
        }
    }

    fn start(&self) -> Result<Running> {
        let mut hooks = self.loader.load()?;
        crate::daemon::return_free_memory();
        // An earlier daemon's ids may have passed to other services.
        for (listener, _) in hooks.listeners.entries()? {
            hooks.listeners.remove(&listener)?;
        }
        // Its proxies get the programs again at once. Its other clients may be long gone.
        for (key, client) in hooks.clients.entries()? {
            if client.missed >= client.connections {
                hooks.clients.remove(&key)?;
            }
        }
        hooks.observe()?;
        Ok(Running {
            clients: Clients::default(),
            hooks,
            budgets: Arc::clone(&self.budgets),
            services: HashMap::new(),
            responders: Responders::start(Arc::clone(&self.budgets), self.loader.services()?)?,
            searches_due: 0,
        })
    }
}

impl Running {
    fn look(&mut self, targets: &[Target]) -> Result<Vec<Socket>> {
        let listeners = sockets::unix(Which::Listeners).context("cannot list Unix sockets")?;
        self.follow_policy(targets)?;
        self.follow_listeners(targets, &listeners)?;
        let is_service = |id| self.services.contains_key(&id);
        if self.clients.update(&self.hooks, is_service)? {
            self.searches_due = SEARCHES;
        }
        if self.searches_due > 0 {
            self.searches_due -= 1;
            self.adopt_connections()?;
        }
        Ok(targets.iter().filter_map(|it| self.describe(it)).collect())
    }

    fn follow_policy(&mut self, targets: &[Target]) -> Result<()> {
        let gone = (self.services).extract_if(|id, _| targets.iter().all(|it| it.id != *id));
        for id in gone.map(|(id, _)| id).collect::<Vec<_>>() {
            self.free_slots(id);
            for (socket, words) in self.hooks.connections.entries()? {
                if Connection::service_in(&words) == id {
                    self.hooks.connections.remove(&socket)?;
                }
            }
        }
        for target in targets {
            if let Some(service) = self.services.get(&target.id) {
                service.responder.set_format(&target.format);
                continue;
            }
            let responder = self.responders.open(target.id, &target.format)?;
            let service = Service {
                keep_alive: KeepAliveShare::since(responder.counts()),
                responder,
                listener: None,
            };
            self.services.insert(target.id, service);
        }
        Ok(())
    }

    fn follow_listeners(&mut self, targets: &[Target], listeners: &[UnixSocket]) -> Result<()> {
        let mut wanted = HashMap::new();
        for target in targets {
            // Of two paths to one socket, the first has it.
            let found =
                listener_at(&target.path, listeners).filter(|it| !wanted.contains_key(&it.cookie));
            wanted.extend(found.map(|it| (it.cookie, u64::from(target.id))));
            if let Some(service) = self.services.get_mut(&target.id) {
                service.listener = found.cloned();
            }
        }
        let mut has_changed = false;
        let present: HashMap<_, _> = self.hooks.listeners.entries()?.into_iter().collect();
        for gone in present.keys().filter(|it| !wanted.contains_key(it)) {
            has_changed |= self.hooks.listeners.remove(gone)?;
        }
        for (listener, id) in wanted
            .iter()
            .filter(|(it, id)| present.get(*it) != Some(*id))
        {
            self.free_slots(*id as u16);
            self.hooks.listeners.insert(listener, id)?;
            (has_changed, self.searches_due) = (true, SEARCHES);
        }
        if has_changed {
            for (path, listener) in self.hooks.paths.entries()? {
                if !wanted.contains_key(&listener) {
                    self.hooks.paths.remove(&path)?;
                }
            }
        }
        Ok(())
    }

    /// Nobody sees the end of the requests that an earlier listener had, or an earlier daemon.
    fn free_slots(&self, service: u16) {
        let tickets = self
            .budgets
            .slots
            .iter()
            .filter_map(|it| Some(it.lease()?.ticket));
        for ticket in tickets.filter(|it| it.class() == first_class(service)) {
            slots::release(&*self.budgets, ticket);
        }
    }

    /// A proxy may go on for ever with a connection that it opened before the programs were there.
    fn adopt_connections(&self) -> Result<()> {
        let open = sockets::unix(Which::Connections(MAX_SOCKETS))?;
        let cookies: HashMap<_, _> = open.iter().map(|it| (it.inode, it.cookie)).collect();
        for (&id, service) in &self.services {
            let Some(listener) = &service.listener else {
                continue;
            };
            let accepted = open.iter().filter(|it| it.file == listener.file);
            for client in accepted.filter_map(|it| cookies.get(&it.peer?)) {
                if self.hooks.connections.get(client)?.is_none() {
                    (self.hooks.connections).insert(client, &Connection::adopted(id))?;
                }
            }
        }
        Ok(())
    }

    fn describe(&mut self, target: &Target) -> Option<Socket> {
        let service = self.services.get_mut(&target.id)?;
        let counts = service.responder.counts();
        service.keep_alive.update(counts);
        let whole = match (&service.listener, service.responder.delivery_fault()) {
            (None, _) => Some(gaps::no_listener(&target.path)),
            (_, delivery_fault) => delivery_fault.map(gaps::of_responder),
        };
        let mut socket = Socket::at(&target.path);
        socket.clients = self.clients.report(target.id);
        let parts = [self.clients.gap(target.id), service.keep_alive.gap()];
        let largest = parts
            .into_iter()
            .flatten()
            .max_by(|a, b| a.1.total_cmp(&b.1));
        socket.gap = whole.map(|it| (it, 1.0)).or(largest);
        socket.kept_alive_requests = counts.kept_alive;
        Some(socket)
    }
}

fn report(target: &Target, gap: Option<(Gap, f64)>) -> Socket {
    Socket {
        gap,
        ..Socket::at(&target.path)
    }
}

/// By the file if this process can see it. The systemd unit hides /home and /tmp, where the name
/// that the server gave must do: of several such, the newest has replaced the others' files.
fn listener_at<'a>(path: &Path, listeners: &'a [UnixSocket]) -> Option<&'a UnixSocket> {
    let files = || (listeners.iter()).filter_map(|it| Some((it, it.file.as_ref()?)));
    let identity = path.metadata().ok().map(|it| (it.dev(), it.ino() as u32));
    let by_file = files().find(|(_, it)| Some((it.device, it.inode)) == identity);
    let by_name = || (files().filter(|(_, it)| it.path == path)).max_by_key(|(it, _)| it.inode);
    by_file.or_else(by_name).map(|(listener, _)| listener)
}
