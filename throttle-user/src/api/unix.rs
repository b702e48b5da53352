//! A service on a Unix socket, and who connects to it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::protection::Gap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Socket {
    pub path: String,
    pub clients: Vec<Client>,
    /// Requests on connections that were already open. They are timed, but cannot be refused.
    pub kept_alive_requests: u64,
    /// What keeps requests from being refused, and for what share of the recent ones. `protection`
    /// tells others of it.
    #[serde(skip)]
    pub gap: Option<(Gap, f64)>,
}

impl Socket {
    /// One of which nothing is known yet.
    pub fn at(path: &Path) -> Self {
        Self {
            path: path.display().to_string(),
            ..Self::default()
        }
    }
}

/// The processes of one cgroup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    /// Of the latest to connect.
    pub program: String,
    pub pid: u32,
    pub cgroup_id: u64,
    /// Why its connections cannot be refused.
    pub obstacle: Option<String>,
}
