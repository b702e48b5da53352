//! The sockets of a network namespace, from the kernel's `sock_diag`. The caller's own takes no privilege.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use netlink_packet_core::{
    Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NetlinkPayload, Nla,
};
use netlink_packet_sock_diag::constants::{
    AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, SOCK_STREAM, TCP_CLOSE, TCP_ESTABLISHED,
    TCP_LISTEN, TCP_TIME_WAIT,
};
use netlink_packet_sock_diag::{SockDiagMessage, inet, unix};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use super::Namespace;

/// For each address family: a fair sample, at a few milliseconds however busy the host is.
const MAX_CONNECTIONS: usize = 2000;
/// The most that the kernel puts into one datagram of a dump.
const DATAGRAM_BYTES: usize = 32 << 10;
/// An attribute that the crate has no name for.
const INET_DIAG_CGROUP_ID: u16 = 21;

/// The kernel does the choosing, so listeners are cheap to ask for however busy the host is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Which {
    Listeners,
    /// All others, up to this many of each address family. They come in the order of a hash.
    Connections(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// For UDP: not connected to a peer.
    Listening,
    Established,
    TimeWait,
    Other,
}

/// A TCP or UDP socket. IPv4 addresses are never in their IPv6 form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    pub state: State,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// Zero while no process holds it.
    pub inode: u64,
    /// Bytes. For a TCP listener: the connections that wait to be accepted, and the most that may.
    pub receive_queue: u32,
    pub send_queue: u32,
    /// The id of the cgroup (version 2) that it was made in. Sockets in `TimeWait` have none.
    pub cgroup: Option<u64>,
}

/// A Unix socket of the stream type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnixSocket {
    pub inode: u64,
    /// The kernel's id for it, as eBPF programs see it.
    pub cookie: u64,
    /// Unless its name is abstract, or it has none. An accepted socket has its listener's.
    pub file: Option<SocketFile>,
    /// The inode of the other end, once that has been accepted.
    pub peer: Option<u64>,
    /// Bytes. For a listener, the connections that wait to be accepted.
    pub receive_queue: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketFile {
    /// As the server gave it, so it may be relative, or lie in another mount namespace.
    pub path: PathBuf,
    /// As `stat` gives it.
    pub device: u64,
    /// The low half of the file's inode.
    pub inode: u32,
}

/// Every listener and a sample of the connections, in the namespace of a process such as
/// `/proc/self`.
pub fn tcp(process: &Path) -> Result<Vec<Socket>> {
    sample(process, IPPROTO_TCP, TCP_LISTEN).context("the kernel's tcp_diag does not answer")
}

pub fn udp(process: &Path) -> Result<Vec<Socket>> {
    sample(process, IPPROTO_UDP, TCP_CLOSE).context("the kernel's udp_diag does not answer")
}

/// In the calling thread's namespace, as [`unix`] is.
pub fn tcp_listeners() -> io::Result<Vec<Socket>> {
    inet(IPPROTO_TCP, TCP_LISTEN, Which::Listeners)
}

/// A sample, in the calling thread's namespace.
pub fn tcp_connections() -> io::Result<Vec<Socket>> {
    inet(IPPROTO_TCP, TCP_LISTEN, Which::Connections(MAX_CONNECTIONS))
}

pub fn unix(which: Which) -> io::Result<Vec<UnixSocket>> {
    use unix::{ShowFlags, StateFlags};
    let request = unix::UnixRequest {
        state_flags: match which {
            Which::Listeners => StateFlags::LISTEN,
            Which::Connections(_) => StateFlags::ESTABLISHED,
        },
        inode: 0,
        show_flags: ShowFlags::NAME | ShowFlags::VFS | ShowFlags::PEER | ShowFlags::RQLEN,
        cookie: [0; 8],
    };
    dump(
        SockDiagMessage::UnixRequest(request),
        which,
        |it| match it {
            SockDiagMessage::UnixResponse(it) if it.header.kind == SOCK_STREAM => {
                Some((&*it).into())
            }
            _ => None,
        },
    )
}

fn sample(process: &Path, protocol: u8, listening: u8) -> Result<Vec<Socket>> {
    let list = || {
        let mut sockets = inet(protocol, listening, Which::Listeners)?;
        sockets.extend(inet(
            protocol,
            listening,
            Which::Connections(MAX_CONNECTIONS),
        )?);
        Ok(sockets)
    };
    let namespace = Namespace::open(&process.join("ns/net"))?;
    if Namespace::id_at(Path::new("/proc/thread-self/ns/net")) == Some(namespace.id()) {
        list()
    } else {
        namespace.enter(list)
    }
}

fn inet(protocol: u8, listening: u8, which: Which) -> io::Result<Vec<Socket>> {
    let listeners = inet::StateFlags::from_bits_truncate(1 << listening);
    let mut sockets = Vec::new();
    for (family, socket_id) in [
        (AF_INET, inet::SocketId::new_v4()),
        (AF_INET6, inet::SocketId::new_v6()),
    ] {
        let request = inet::InetRequest {
            family,
            protocol,
            extensions: inet::ExtensionFlags::empty(),
            states: match which {
                Which::Listeners => listeners.clone(),
                Which::Connections(_) => listeners.clone().complement(),
            },
            socket_id,
        };
        sockets.extend(dump(
            SockDiagMessage::InetRequest(request),
            which,
            |it| match it {
                SockDiagMessage::InetResponse(it) => Some(Socket::new(&it, listening)),
                _ => None,
            },
        )?);
    }
    Ok(sockets)
}

fn dump<T>(
    request: SockDiagMessage,
    which: Which,
    read: impl Fn(SockDiagMessage) -> Option<T>,
) -> io::Result<Vec<T>> {
    let mut message = NetlinkMessage::from(request);
    message.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    let socket = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
    socket.send(&bytes, 0)?;

    let (mut found, mut datagram) = (Vec::new(), Vec::with_capacity(DATAGRAM_BYTES));
    loop {
        datagram.clear();
        socket.recv(&mut datagram, 0)?;
        let mut rest = &datagram[..];
        while let Ok(length) = NetlinkBuffer::new_checked(&rest).map(|it| it.length() as usize) {
            // Any user can give a socket a name that the crate refuses. That hides only that socket.
            match NetlinkMessage::deserialize(rest).map(|it| it.payload) {
                Ok(NetlinkPayload::InnerMessage(it)) => found.extend(read(it)),
                Ok(NetlinkPayload::Done(done)) if done.code == 0 => return Ok(found),
                Ok(NetlinkPayload::Done(done)) => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                Ok(NetlinkPayload::Error(error)) => return Err(error.to_io()),
                _ => {}
            }
            if matches!(which, Which::Connections(most) if found.len() >= most) {
                return Ok(found);
            }
            rest = &rest[length.next_multiple_of(size_of::<u32>()).min(rest.len())..];
        }
    }
}

impl Socket {
    fn new(response: &inet::InetResponse, listening: u8) -> Self {
        let (header, id) = (&response.header, &response.header.socket_id);
        let mut attributes = response.nlas.iter();
        let cgroup = attributes.find(|it| it.kind() == INET_DIAG_CGROUP_ID && it.value_len() == 8);
        Self {
            state: match header.state {
                state if state == listening => State::Listening,
                TCP_ESTABLISHED => State::Established,
                TCP_TIME_WAIT => State::TimeWait,
                _ => State::Other,
            },
            local: SocketAddr::new(id.source_address.to_canonical(), id.source_port),
            remote: SocketAddr::new(id.destination_address.to_canonical(), id.destination_port),
            inode: header.inode.into(),
            receive_queue: header.recv_queue,
            send_queue: header.send_queue,
            cgroup: cgroup.map(|attribute| {
                let mut bytes = [0; 8];
                attribute.emit_value(&mut bytes);
                u64::from_ne_bytes(bytes)
            }),
        }
    }
}

impl From<&unix::UnixResponse> for UnixSocket {
    fn from(response: &unix::UnixResponse) -> Self {
        let file = response
            .nlas
            .iter()
            .find_map(|it| match (it, response.name()) {
                (unix::nlas::Nla::Vfs(vfs), Some(unix::nlas::UnixDiagName::Pathname(path))) => {
                    Some(SocketFile::new(path, vfs))
                }
                _ => None,
            });
        Self {
            inode: response.header.inode.into(),
            cookie: u64::from_ne_bytes(response.header.cookie),
            file,
            peer: response.peer().filter(|it| *it != 0).map(u64::from),
            receive_queue: (response.number_of_pending_connection())
                .or(response.receive_queue_size())
                .unwrap_or_default(),
        }
    }
}

impl SocketFile {
    fn new(path: &OsString, vfs: &unix::nlas::Vfs) -> Self {
        /// The kernel's own numbering of devices, which is not that of `stat`.
        const MINOR_BITS: u32 = 20;
        // The crate keeps the two fields private.
        let mut words = [0_u32; 2];
        vfs.emit(bytemuck::bytes_of_mut(&mut words));
        let [inode, device] = words;
        Self {
            path: path.into(),
            device: libc::makedev(device >> MINOR_BITS, device % (1 << MINOR_BITS)),
            inode,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    const ALL: Which = Which::Connections(usize::MAX);

    #[test]
    fn ports_are_listed_with_their_state_and_backlog() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap().local_addr().unwrap();
        let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
        let here = Path::new("/proc/self");
        let at = |sockets: Vec<Socket>, local| sockets.into_iter().find(|it| it.local == local);

        let found = at(tcp_listeners().unwrap(), server).unwrap();
        assert_eq!(found.state, State::Listening);
        assert!(found.inode != 0 && found.send_queue != 0 && found.cgroup.is_some());
        let all = inet(IPPROTO_TCP, TCP_LISTEN, ALL).unwrap();
        assert!(
            all.iter()
                .any(|it| (it.local, it.remote) == (client, server))
        );
        let found = at(udp(here).unwrap(), datagrams.local_addr().unwrap());
        assert_eq!(found.unwrap().state, State::Listening);
    }

    #[test]
    fn a_unix_listener_is_listed_with_its_file_and_backlog() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("app.sock");
        let listener = UnixListener::bind(&path).unwrap();
        let _clients = [(); 3].map(|()| UnixStream::connect(&path).unwrap());
        let _accepted = listener.accept().unwrap();
        let metadata = path.metadata().unwrap();
        let file = Some(SocketFile {
            path,
            device: metadata.dev(),
            inode: metadata.ino() as u32,
        });
        let find = |which| unix(which).unwrap().into_iter().find(|it| it.file == file);

        assert_eq!(find(Which::Listeners).unwrap().receive_queue, 2);
        assert!(find(ALL).unwrap().peer.is_some());
    }
}
