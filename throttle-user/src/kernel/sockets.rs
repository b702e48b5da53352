//! The sockets of a network namespace, from `/proc`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

/// For each address family. The kernel lists listeners first and connections in the order of a
/// hash, so this many are a fair sample, at a few milliseconds however busy the host is.
const MAX_CONNECTIONS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// For UDP: not connected to a peer.
    Listening,
    Established,
    TimeWait,
    Other,
}

/// IPv4 addresses are never in their IPv6 form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub state: State,
    /// Zero once no process holds it.
    pub inode: u64,
}

/// Every listener and a sample of the connections, in the namespace of a process such as
/// `/proc/self`.
pub fn tcp(process: &Path) -> io::Result<Vec<Socket>> {
    read(process, ["net/tcp", "net/tcp6"], "0A")
}

pub fn udp(process: &Path) -> io::Result<Vec<Socket>> {
    read(process, ["net/udp", "net/udp6"], "07")
}

fn read(process: &Path, tables: [&str; 2], listening: &str) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for table in tables {
        let file = match File::open(process.join(table)) {
            // IPv6 is off, or the process has ended.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let mut connections = 0;
        for line in BufReader::new(file).lines() {
            if let Some(socket) = parse(&line?, listening) {
                connections += usize::from(socket.state != State::Listening);
                sockets.push(socket);
            }
            if connections == MAX_CONNECTIONS {
                break;
            }
        }
    }
    Ok(sockets)
}

fn parse(line: &str, listening: &str) -> Option<Socket> {
    let mut columns = line.split_ascii_whitespace();
    Some(Socket {
        local: endpoint(columns.nth(1)?)?,
        remote: endpoint(columns.next()?)?,
        state: match columns.next()? {
            "01" => State::Established,
            "06" => State::TimeWait,
            state if state == listening => State::Listening,
            _ => State::Other,
        },
        inode: columns.nth(5)?.parse().ok()?,
    })
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn endpoint(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        let word = u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    Some(SocketAddr::new(address.to_canonical(), port))
}
