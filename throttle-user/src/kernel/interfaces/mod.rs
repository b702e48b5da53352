//! Keeping the programs on the interfaces that the policy wants them on.

mod attach;
mod plan;
mod warnings;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use self::plan::{Role, Wanted};
use super::device::interface_names;
use super::hook::{Hook, Place};
use super::pins::Pins;
use super::programs::Programs;
use super::{Topology, TopologyWatch};
use crate::pacing::RoundRobin;
use crate::policy::Policy;

/// While no device comes or goes, an update checks the programs of about so many containers.
/// Each check takes four system calls, and only an operator's command could have removed them.
const CONTAINERS_PER_UPDATE: usize = 20;

/// Where an interface's gate runs. Admission is always at TC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// In the driver.
    Xdp,
    Tc,
    /// Admission and no gate, on a found interface that only this host's own traffic arrives by.
    Admission,
    /// Nothing is attached, because its packets are judged on a device above or beneath it.
    Covered,
    /// Nothing is attached, until the interface returns.
    Missing,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Xdp => "xdp",
            Self::Tc => "tc",
            Self::Admission => "admission",
            Self::Covered => "covered",
            Self::Missing => "missing",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    /// Zero while it is missing.
    pub index: u32,
    pub mode: Mode,
    /// Why the mode is not `xdp`.
    pub reason: Option<String>,
}

impl Interface {
    /// Whether the gate is at TC by choice.
    pub fn declines_xdp(&self) -> bool {
        matches!(
            self.reason.as_deref(),
            Some(plan::DECLINED | plan::NOT_NAMED)
        )
    }
}

#[derive(Clone)]
struct Attachment {
    wanted: Wanted,
    /// `None` if nothing is attached.
    place: Option<Place>,
    interface: Interface,
}

impl Attachment {
    fn without_programs(wanted: &Wanted, index: u32, mode: Mode, reason: String) -> Self {
        Self {
            wanted: wanted.clone(),
            place: None,
            interface: Interface {
                name: wanted.name.clone(),
                index,
                mode,
                reason: Some(reason),
            },
        }
    }

    /// Whether its device is still the same, and still has the programs.
    fn is_intact(&self, pins: &Pins, topology: &Topology) -> bool {
        self.place.is_some_and(|place| {
            let hooks = pins.hooks(place);
            let has_gate = match self.interface.mode {
                Mode::Xdp => hooks.has(Hook::GateXdp),
                Mode::Tc => hooks.has(Hook::GateTc),
                _ => true,
            };
            let is_same = place.namespace.is_some()
                || topology.index_of(&self.wanted.device) == Some(place.ifindex);
            is_same && has_gate && hooks.has(Hook::Ingress)
        })
    }
}

/// What one update changed.
pub struct InterfaceChanges {
    pub interfaces: Vec<Interface>,
    pub warnings: Vec<String>,
}

pub(super) struct Interfaces {
    watch: TopologyWatch,
    /// By name; `None` before the first update.
    attachments: Option<HashMap<String, Attachment>>,
    updates: usize,
    pub list: Vec<Interface>,
    pub warnings: Vec<String>,
}

impl Interfaces {
    pub fn new() -> Result<Self> {
        Ok(Self {
            watch: TopologyWatch::open()?,
            attachments: None,
            updates: 0,
            list: Vec::new(),
            warnings: Vec::new(),
        })
    }

    /// A failure on a newly named interface undoes this call's new attachments. One on any other
    /// only marks it missing, since devices come and go.
    pub fn update(
        &mut self,
        pins: &Pins,
        programs: &Programs,
        policy: &Policy,
    ) -> Result<InterfaceChanges> {
        let has_changed = self.watch.refresh()?;
        self.updates += 1;
        let topology = self.watch.topology();
        let wanted = plan::wanted(policy, topology);
        // A misspelt name must fail before any program is swapped. At the start it may be only late.
        if let Some(known) = &self.attachments
            && let Some(name) = (policy.interfaces.iter())
                .find(|name| !known.contains_key(*name) && topology.index_of(name).is_none())
        {
            return Err(unknown_interface(name));
        }

        let before = pins.places()?;
        let checked = RoundRobin::new(self.updates, wanted.len(), CONTAINERS_PER_UPDATE);
        let result: Result<Vec<_>> = (wanted.iter().enumerate())
            .map(|(position, wanted)| {
                let is_due =
                    has_changed || wanted.namespace.is_none() || checked.is_turn_of(position);
                self.reconcile(pins, programs, wanted, is_due)
            })
            .collect();
        let in_use: HashSet<Place> = match &result {
            Ok(now) => now.iter().filter_map(|it| it.place).collect(),
            Err(_) => before.into_iter().collect(),
        };
        for place in pins.places()? {
            if !in_use.contains(&place) && !pins.hooks(place).has(Hook::Release) {
                pins.hooks(place).remove_all()?;
            }
        }

        let now = result?;
        let list: Vec<_> = now.iter().map(|it| it.interface.clone()).collect();
        let warnings: Vec<_> = (now.iter())
            .filter_map(|it| warnings::of(it, policy, topology))
            .collect();
        let changes = InterfaceChanges {
            interfaces: replace(&mut self.list, list),
            warnings: replace(&mut self.warnings, warnings),
        };
        let by_name = now.into_iter().map(|it| (it.wanted.name.clone(), it));
        self.attachments = Some(by_name.collect());
        Ok(changes)
    }

    fn reconcile(
        &self,
        pins: &Pins,
        programs: &Programs,
        wanted: &Wanted,
        is_check_due: bool,
    ) -> Result<Attachment> {
        let topology = self.watch.topology();
        let missing = |reason| {
            Ok(Attachment::without_programs(
                wanted,
                0,
                Mode::Missing,
                reason,
            ))
        };
        if wanted.namespace.is_none() {
            let Some(index) = topology.index_of(&wanted.device) else {
                return missing("there is no such interface".to_owned());
            };
            if let Role::CoveredBy(devices) = &wanted.role {
                let reason = format!("its packets are judged on {}", devices.join(", "));
                return Ok(Attachment::without_programs(
                    wanted,
                    index,
                    Mode::Covered,
                    reason,
                ));
            }
        }
        let known = (self.attachments.as_ref()).and_then(|all| all.get(&wanted.name));
        if let Some(known) = known
            && known.wanted == *wanted
            && known.place.is_some()
            && (!is_check_due || known.is_intact(pins, topology))
        {
            return Ok(known.clone());
        }
        match attach::attach(pins, programs, wanted) {
            Err(error) if known.is_some() || !wanted.is_named => missing(format!("{error:#}")),
            outcome => outcome,
        }
    }
}

/// Returns the items that `old` did not have.
fn replace<T: Clone + PartialEq>(old: &mut Vec<T>, new: Vec<T>) -> Vec<T> {
    if *old == new {
        return Vec::new();
    }
    let added = new.iter().filter(|it| !old.contains(it)).cloned().collect();
    *old = new;
    added
}

/// The error for a name that is probably misspelt.
pub fn unknown_interface(name: &str) -> anyhow::Error {
    let present = interface_names().unwrap_or_default().join(", ");
    anyhow!("there is no interface {name:?} (this host has: {present})")
}
