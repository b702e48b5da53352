//! What a running daemon reports about itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{admission, fleet, gate};
use crate::kernel::{Interface, Mode};
use crate::policy::{LeftAlone, ListFault, Spared};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    /// When these figures were read.
    pub time: Timestamp,
    /// Whether verdicts are only counted, and everything passes.
    pub dry_run: bool,
    pub interfaces: Vec<Interface>,
    pub gate: gate::Report,
    pub list_faults: Vec<ListFault>,
    /// The first few networks that stay reachable although a list file holds them.
    pub spared: Vec<Spared>,
    pub admission: admission::Report,
    /// The ports that `--auto` found, and made no service of.
    pub left_alone: Vec<LeftAlone>,
    /// None unless the config has a `[fleet]`.
    pub fleet: Option<fleet::Report>,
    /// How many run-time changes lie over the config file.
    pub changes: usize,
    /// What needs an operator's attention, a line each.
    pub warnings: Vec<String>,
}

impl Status {
    /// Whether the programs are on at least one interface, or none is named, as on a node with no pod to protect.
    pub fn is_attached(&self) -> bool {
        self.interfaces.is_empty() || self.interfaces.iter().any(|it| it.mode != Mode::Missing)
    }
}
