//! The programs and maps for Unix sockets.
//!
//! Nothing here is pinned. Only a live daemon can answer a refused connection, so the programs end
//! with it.

mod loader;
mod types;

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result, ensure};
use aya::Btf;
use aya::programs::tp_btf::BtfTracePointLink;
use bytemuck::Pod;
use throttle_common::admission::unix::layout::{
    Client, ClientKey, ConnectionWords, Host, Path, SET_PATH, Service, TRACING_PROGRAMS,
};

use self::types::Types;
use super::cgroup::{self, Cgroup};
use super::link::{Link, Point};
use super::programs::Programs;
use super::{Kernel, SharedArray, Table, support};

/// The first release in which a program can redirect a `connect` to a Unix socket.
pub const MINIMUM_LINUX: &str = "6.7";

fn supported_types() -> Result<Types> {
    let types = Types::read()?;
    ensure!(
        types.function(SET_PATH.1).is_some(),
        "this kernel cannot redirect a connection, as Linux {MINIMUM_LINUX} and later can"
    );
    cgroup::require_whole_tree()?;
    Ok(types)
}

/// Loads nothing until it is asked to, on any thread.
pub struct Loader(Programs);

impl Loader {
    pub fn new(kernel: &Kernel) -> Self {
        Self(kernel.programs.clone())
    }

    /// Fails, saying why, unless this kernel accepts the programs. Attaches nothing.
    pub fn load(&self) -> Result<Hooks> {
        let types = supported_types()?;
        let host = Host {
            namespace: own_namespace().context("cannot name the network namespace")?,
            cookie_at: types.offset("sock_common", "skc_cookie")?,
            peer_at: types.offset("unix_sock", "peer")?,
            address_at: types.offset("bpf_sock_addr_kern", "uaddr")?,
            address_length_at: types.offset("bpf_sock_addr_kern", "uaddrlen")?,
        };
        self.table("UNIX_HOST")?.insert(&0_u32, &host)?;
        let connect = loader::load(&self.0, &types)?;
        let types = Btf::from_sys_fs()?;
        for (name, tracepoint) in TRACING_PROGRAMS {
            let load = |program: &mut aya::programs::BtfTracePoint| match program.fd() {
                Ok(_) => Ok(()),
                Err(_) => program.load(tracepoint, &types).map_err(support::explain),
            };
            (self.0.with_tracepoint(name, load)).with_context(|| format!("cannot load {name}"))?;
        }
        Ok(Hooks {
            programs: self.0.clone(),
            connect,
            tracepoints: Vec::new(),
            listeners: self.table("UNIX_LISTENERS")?,
            paths: self.table("UNIX_PATHS")?,
            clients: self.table("UNIX_CLIENTS")?,
            connections: self.table("UNIX_CONNECTIONS")?,
        })
    }

    /// By the service's id.
    pub fn services(&self) -> Result<SharedArray<Service>> {
        SharedArray::new(&self.0.map("UNIX_SERVICES")?)
    }

    fn table<K: Pod, V: Pod>(&self, name: &str) -> Result<Table<K, V>> {
        (self.0.map(name).and_then(Table::new))
            .with_context(|| format!("cannot open the map {name}"))
    }
}

/// The verified programs, and their tables. Sockets are named by their cookies.
pub struct Hooks {
    programs: Programs,
    connect: OwnedFd,
    tracepoints: Vec<BtfTracePointLink>,
    /// To the id of a service.
    pub listeners: Table<u64, u64>,
    /// To a listener.
    pub paths: Table<Path, u64>,
    pub clients: Table<ClientKey, Client>,
    pub connections: Table<u64, ConnectionWords>,
}

/// The connections of one cgroup are judged until this is dropped.
pub struct Attachment(#[expect(dead_code, reason = "held until dropped")] Link);

impl Hooks {
    /// The tracepoints run until this value is dropped.
    pub fn observe(&mut self) -> Result<()> {
        for (name, _) in TRACING_PROGRAMS {
            let link = self.programs.with_tracepoint(name, |program| {
                let link =
                    (program.attach()).context("cannot attach to the kernel's tracepoint")?;
                Ok(program.take_link(link)?)
            });
            self.tracepoints.push(link?);
        }
        Ok(())
    }

    pub fn attach(&self, cgroup: &Cgroup) -> Result<Attachment> {
        let dir = cgroup.open()?;
        let link = Link::create(
            self.connect.as_fd(),
            dir.as_raw_fd() as u32,
            Point::UnixConnect,
        );
        link.map(Attachment).context("cannot attach to its cgroup")
    }
}

fn own_namespace() -> io::Result<u64> {
    let (socket, mut cookie) = (UnixDatagram::unbound()?, 0_u64);
    let mut length = size_of_val(&cookie) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes.
    nix::errno::Errno::result(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &raw mut length,
        )
    })?;
    Ok(cookie)
}
