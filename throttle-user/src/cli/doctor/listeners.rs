//! The ports on which this host waits for other hosts, and any proxy among them.

use std::path::Path;

use super::finding::Finding;
use crate::cli::output;
use crate::discovery::{Inventory, Listener, Owners};
use crate::kernel::sockets;
use crate::text::printable;

pub fn table(inventory: &Inventory) -> String {
    // Nothing else needs the kernel's `udp_diag`, which some leave out.
    let udp = sockets::udp(Path::new("/proc/self")).unwrap_or_default();
    let mut owners = Owners::default();
    owners.update(udp.iter().map(|socket| socket.inode));
    let udp = Listener::among(&udp, &owners);
    let tcp = inventory.listeners().iter().map(|it| ("tcp", it));
    let rows: Vec<_> = (tcp.chain(udp.iter().map(|it| ("udp", it))))
        .filter(|(_, listener)| !listener.is_loopback_only())
        .map(|(transport, listener)| {
            vec![
                format!("{}/{transport}", listener.port),
                printable(listener.program().unwrap_or("?")).into_owned(),
            ]
        })
        .collect();
    if rows.is_empty() {
        return "Nothing listens for other hosts.".to_owned();
    }
    output::table(&["LISTENING", "PROCESS"], rows)
}

pub fn judge_proxy(inventory: &Inventory) -> Option<Finding> {
    let proxy = inventory.proxies().next()?.program()?;
    let applications: Vec<String> = inventory.behind_proxy().map(Listener::name).collect();
    Some(if applications.is_empty() {
        Finding::warning(
            proxy,
            "it is a proxy, and no application was seen behind it on a local port",
            "if it feeds one through a Unix socket, give that as a service's `socket`, or use `run --auto`",
        )
    } else {
        let found = format!(
            "it is a proxy in front of {}: protect that on `lo`, and not the proxy's own ports",
            applications.join(", ")
        );
        Finding::ok(proxy, found)
    })
}
