//! Where a fleet keeps what in etcd. Hosts watch `live/` and nothing else.

use ipnet::IpNet;

use crate::api::usage::Period;

/// Which revision each host should run.
pub const HEAD: &str = "live/head";
/// A copy of the latest revision's config, if that is small, so that it arrives with the head.
pub const LATEST_CONFIG: &str = "live/config";
pub const BLOCKS: &str = "live/blocks/";
/// Held, under its lease, by the host that writes the next two.
pub const TALLIER: &str = "live/tallier";
/// The sum of all hosts' demand.
pub const TALLY: &str = "live/tally";
/// What the tenants that have totals have used of them.
pub const SPENT: &str = "live/spent";
pub const LIVE: &str = "live/";

pub const HISTORY: &str = "history/";
/// Each host's record and demand, under its lease.
pub const HOSTS: &str = "hosts/";
pub const DEMAND: &str = "demand/";

pub fn block(prefix: IpNet) -> String {
    format!("{BLOCKS}{prefix}")
}

/// Padded, so that keys sort in order of revision.
pub fn history(revision: u64) -> String {
    format!("{HISTORY}{revision:010}")
}

pub fn config(revision: u64) -> String {
    format!("configs/{revision:010}")
}

/// Followed by a period's label, a host and the number of a page.
pub fn usage(by: Period) -> String {
    format!("usage/{}/", by.name())
}
