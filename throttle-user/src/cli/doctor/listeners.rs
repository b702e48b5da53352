//! The ports on which this host waits for other hosts.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::cli::output;
use crate::text::printable;

/// Files of `/proc/net`, and the state in which their sockets wait.
const TABLES: [(&str, &str, &str); 4] = [
    ("tcp", "tcp", "0A"),
    ("tcp6", "tcp", "0A"),
    ("udp", "udp", "07"),
    ("udp6", "udp", "07"),
];

pub struct Listener {
    pub transport: &'static str,
    pub port: u16,
    /// Only root sees other users' processes.
    pub process: Option<String>,
}

/// One entry for each port, but for those bound to loopback alone.
pub fn reachable() -> Result<Vec<Listener>> {
    let owners = socket_owners();
    let mut ports = BTreeMap::new();
    for (file, transport, waiting) in TABLES {
        let table = match fs::read_to_string(format!("/proc/net/{file}")) {
            // IPv6 is off.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            table => table.with_context(|| format!("cannot read /proc/net/{file}"))?,
        };
        for line in table.lines() {
            let columns: Vec<&str> = line.split_whitespace().collect();
            if let [_, local, _, state, _, _, _, _, _, inode, ..] = columns[..]
                && state == waiting
                && let Some((address, port)) = endpoint(local)
                && !address.to_canonical().is_loopback()
            {
                ports.insert((transport, port), owners.get(inode).cloned());
            }
        }
    }
    let listeners = ports
        .into_iter()
        .map(|((transport, port), process)| Listener {
            transport,
            port,
            process,
        });
    Ok(listeners.collect())
}

pub fn table(listeners: &[Listener]) -> String {
    if listeners.is_empty() {
        return "Nothing listens for other hosts.".to_owned();
    }
    let rows = listeners.iter().map(|listener| {
        vec![
            format!("{}/{}", listener.port, listener.transport),
            printable(listener.process.as_deref().unwrap_or("?")).into_owned(),
        ]
    });
    output::table(&["LISTENING", "PROCESS"], rows)
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn endpoint(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(address.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
}

/// Process names, by the inodes of their sockets.
fn socket_owners() -> HashMap<String, String> {
    let entries = |dir| {
        fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let mut owners = HashMap::new();
    for process in entries("/proc".into()) {
        let Ok(name) = fs::read_to_string(process.join("comm")) else {
            continue;
        };
        for target in entries(process.join("fd")).flat_map(fs::read_link) {
            if let Some(inode) = target
                .to_str()
                .and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']'))
            {
                owners.insert(inode.to_owned(), name.trim_end().to_owned());
            }
        }
    }
    owners
}
