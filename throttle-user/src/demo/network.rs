//! Two network namespaces joined by a veth pair. They have no names and no route out, and they
//! vanish with the last process that uses them, however it ends.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, unshare};
use rtnetlink::{Handle, LinkUnspec, LinkVeth};

use super::background::Background;

pub const SERVER_INTERFACE: &str = "server0";
const CLIENT_INTERFACE: &str = "clients0";
pub const SERVER_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PREFIX_LENGTH: u8 = 24;

pub fn client_addresses() -> impl Iterator<Item = Ipv4Addr> {
    (101..=150).map(|host| Ipv4Addr::new(192, 0, 2, host))
}

pub struct Network {
    pub server: File,
    pub clients: File,
}

impl Network {
    pub fn create() -> Result<Self> {
        let (server, clients) = (new_namespace()?, new_namespace()?);
        let clients_descriptor = clients.as_raw_fd();
        configure(&server, async move |netlink| {
            let pair = LinkVeth::new(CLIENT_INTERFACE, SERVER_INTERFACE);
            let pair = pair.setns_by_fd(clients_descriptor).build();
            let adding = netlink.link().add(pair).execute();
            adding.await.context("making a veth pair")?;
            bring_up(&netlink, SERVER_INTERFACE, [SERVER_ADDRESS]).await
        })?;
        configure(&clients, async |netlink| {
            bring_up(&netlink, CLIENT_INTERFACE, client_addresses()).await
        })?;
        Ok(Self { server, clients })
    }
}

fn new_namespace() -> Result<File> {
    // On a thread of its own, since `unshare` moves the caller.
    let thread = thread::spawn(|| {
        unshare(CloneFlags::CLONE_NEWNET).context("making a network namespace")?;
        Ok(File::open("/proc/thread-self/ns/net")?)
    });
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

fn configure(
    namespace: impl AsFd,
    change: impl AsyncFnOnce(Handle) -> Result<()> + Send + 'static,
) -> Result<()> {
    Background::start("netlink", namespace, || {
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(change(netlink))
    })?
    .join()
}

async fn bring_up(
    netlink: &Handle,
    interface: &str,
    addresses: impl IntoIterator<Item = Ipv4Addr>,
) -> Result<()> {
    let index = if_nametoindex(interface)?;
    for address in addresses {
        let adding = netlink.address().add(index, address.into(), PREFIX_LENGTH);
        adding.execute().await?;
    }
    let up = LinkUnspec::new_with_index(index).up().build();
    Ok(netlink.link().set(up).execute().await?)
}
