//! What a running daemon reports about itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    /// When these figures were read.
    pub time: Timestamp,
    /// Whether verdicts are only counted, and everything passes.
    pub dry_run: bool,
    pub interfaces: Vec<InterfaceStatus>,
    /// How many run-time changes lie over the config file.
    pub changes: usize,
    /// What needs an operator's attention, a line each.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    pub attached: bool,
    /// Where the gate runs.
    pub mode: String,
    /// Why that is not native XDP.
    pub reason: Option<String>,
}
