//! `--auto`: the applications that this host's proxy reaches by a Unix socket.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::LINGER;
use super::listeners::plain_name;
use super::processes::{self, Owners};
use super::programs::{self, Purpose};
use crate::kernel::sockets::{self, UnixSocket, Which};
use crate::policy::{Discovered, Pool, Protocol, Service};

/// A fair sample, in a few milliseconds.
const MAX_CONNECTIONS: usize = 4000;

/// Proxies connect here too, to log and to look up names.
const SYSTEM_FOLDERS: [&str; 6] = [
    "/run/systemd",
    "/run/dbus",
    "/run/nscd",
    "/var/run/nscd",
    "/run/samba",
    "/var/lib/sss",
];

#[derive(Default)]
pub struct Applications {
    owners: Owners,
    /// By path: its name, and when it last listened.
    found: BTreeMap<PathBuf, (String, Instant)>,
    /// By inode: the paths of listeners that have a relative name.
    resolved: HashMap<u64, Option<PathBuf>>,
    /// Of the clients' ends, where those are a proxy's.
    callers: Owners,
}

impl Applications {
    /// Without a proxy on the host, there is no cgroup to refuse connections in.
    pub fn add_to(&mut self, layer: &mut Discovered, has_proxy: bool) {
        let now = Instant::now();
        if has_proxy && let Err(error) = self.look(now) {
            layer.warnings.push(format!("{error:#}"));
        }
        self.found.retain(|_, (_, seen)| now < *seen + LINGER);
        for (path, (name, _)) in &self.found {
            let service = Service {
                name: name.clone(),
                socket: Some(path.clone()),
                protocol: Protocol::Auto,
                is_found: true,
                ..Service::default()
            };
            layer.services.push((service, Pool::default()));
        }
    }

    /// A web application's socket is taken at once, and any other once a proxy is seen to connect.
    fn look(&mut self, now: Instant) -> Result<()> {
        let mut listeners = sockets::unix(Which::Listeners).context("cannot list Unix sockets")?;
        listeners.retain(|it| {
            (it.file.as_ref())
                .is_some_and(|it| !SYSTEM_FOLDERS.iter().any(|dir| it.path.starts_with(dir)))
        });
        self.owners.update(listeners.iter().map(|it| it.inode));
        (self.resolved).retain(|inode, _| listeners.iter().any(|it| it.inode == *inode));
        let mut unknown = Vec::new();
        for listener in &listeners {
            let owner = self
                .owners
                .get(listener.inode)
                .filter(|it| !it.is_self)
                .cloned();
            let (Some(owner), Some(path)) = (owner, self.whole_path(listener)) else {
                continue;
            };
            match programs::purpose(Some(&owner.program), 0) {
                purpose if purpose == Purpose::Web || self.found.contains_key(&path) => {
                    self.keep(path, now);
                }
                Purpose::Unknown => unknown.push((listener, path)),
                _ => {}
            }
        }
        for path in self.called_by_proxy(&unknown)? {
            self.keep(path, now);
        }
        Ok(())
    }

    /// Named after its file, such as `unix-php8-2-fpm`, and after its folders too if that is taken.
    fn keep(&mut self, path: PathBuf, now: Instant) {
        let name = self.found.remove(&path).map_or_else(
            || {
                let name =
                    |it: &Path| format!("unix-{}", plain_name(&it.to_string_lossy(), "socket"));
                let short = name(path.file_stem().unwrap_or_default().as_ref());
                let is_taken = self.found.values().any(|(it, _)| *it == short);
                if is_taken {
                    name(&path.with_extension(""))
                } else {
                    short
                }
            },
            |(name, _)| name,
        );
        self.found.insert(path, (name, now));
    }

    fn called_by_proxy(&mut self, listeners: &[(&UnixSocket, PathBuf)]) -> Result<Vec<PathBuf>> {
        if listeners.is_empty() {
            return Ok(Vec::new());
        }
        let connections = sockets::unix(Which::Connections(MAX_CONNECTIONS))?;
        let clients: HashMap<u64, &PathBuf> = (connections.iter())
            .filter_map(|accepted| {
                let (_, path) = listeners.iter().find(|(it, _)| it.file == accepted.file)?;
                Some((accepted.peer?, path))
            })
            .collect();
        (self.callers).update_among(clients.keys().copied(), programs::is_proxy);
        let called = clients
            .into_iter()
            .filter(|(inode, _)| self.callers.get(*inode).is_some());
        Ok(called.map(|(_, path)| path.clone()).collect())
    }

    /// A server may have named its socket from its working directory.
    fn whole_path(&mut self, listener: &UnixSocket) -> Option<PathBuf> {
        let file = listener.file.as_ref()?;
        if file.path.is_absolute() {
            return Some(file.path.clone());
        }
        let resolve = || {
            let path = processes::working_directory(listener.inode)?.join(&file.path);
            Some(path.components().collect())
        };
        self.resolved
            .entry(listener.inode)
            .or_insert_with(resolve)
            .clone()
    }
}
