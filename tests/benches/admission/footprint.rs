//! The daemon's memory, as the kernel accounts for it.

use std::collections::HashMap;
use std::fs;
use std::net::TcpStream;

use throttle_tests::{Daemon, Report, SERVER4, Target, Testbed};

use crate::PORT;

const OPEN_CONNECTIONS: usize = 5000;

pub fn measure_memory(report: &mut Report, bed: &Testbed, daemon: &Daemon) {
    report.note("maps, after the overload", map_megabytes(daemon), "MB");
    let open = |_| TcpStream::connect((SERVER4, PORT)).unwrap();
    let connect_all = || (0..OPEN_CONNECTIONS).map(open).collect::<Vec<_>>();
    let _connections = bed.client.enter(connect_all);
    let name = format!("maps, with {OPEN_CONNECTIONS} connections open");
    report.check(
        &name,
        map_megabytes(daemon),
        "MB",
        Target::at_most(64.0).floor(72.0),
    );
    let resident = daemon.resident_megabytes();
    let name = "daemon resident, maps apart";
    report.check(name, resident, "MB", Target::at_most(30.0).floor(33.0));
}

fn map_megabytes(daemon: &Daemon) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.id())).unwrap();
    let bytes_by_map: HashMap<_, _> = descriptors
        .filter_map(|entry| {
            let info = fs::read_to_string(entry.ok()?.path()).ok()?;
            Some((number(&info, "map_id:")?, number(&info, "memlock:")?))
        })
        .collect();
    assert!(!bytes_by_map.is_empty(), "the daemon holds no map");
    bytes_by_map.values().sum::<u64>() as f64 / 1e6
}

/// The number that follows `label` at the start of a line.
fn number(text: &str, label: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}
