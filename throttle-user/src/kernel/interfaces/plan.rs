//! What a policy wants on each device.

use std::path::PathBuf;

use crate::kernel::Topology;
use crate::policy::{GateMode, Policy};

pub const DECLINED: &str = "the config says gate = \"tc\"";
pub const NOT_NAMED: &str = "on an interface that was found, XDP takes gate = \"xdp\"";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    /// As the status shows it.
    pub name: String,
    pub device: String,
    /// `None` is the daemon's own.
    pub namespace: Option<PathBuf>,
    /// By the config or a flag, as opposed to found.
    pub is_named: bool,
    pub role: Role,
    /// Whether the gate needs to see what this host sends.
    pub has_rates: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Admission, and the gate in XDP if the driver agrees.
    GateInXdp,
    /// Admission, and the gate at TC for this reason.
    GateAtTc(&'static str),
    AdmissionOnly,
    /// Nothing, since the same packets are judged on these devices.
    CoveredBy(Vec<String>),
}

pub fn wanted(policy: &Policy, topology: &Topology) -> Vec<Wanted> {
    let gate = |is_named: bool| match policy.gate {
        GateMode::Tc => Role::GateAtTc(DECLINED),
        // Attaching XDP can reset a link, which nobody expects of an interface they did not name.
        GateMode::Auto if !is_named => Role::GateAtTc(NOT_NAMED),
        GateMode::Auto | GateMode::Xdp => Role::GateInXdp,
    };
    let has_rates = policy.has_gate_rates();
    let named = policy.interfaces.iter().map(|name| Wanted {
        name: name.clone(),
        device: name.clone(),
        namespace: None,
        is_named: true,
        has_rates,
        role: gate(true),
    });
    let found = (policy.found_interfaces.iter())
        .filter(|found| !policy.interfaces.contains(&found.name))
        .map(|found| Wanted {
            name: found.name.clone(),
            device: found.device.clone(),
            namespace: found.namespace.clone(),
            is_named: false,
            has_rates: has_rates && found.has_gate,
            role: if found.has_gate {
                gate(false)
            } else {
                Role::AdmissionOnly
            },
        });
    let mut all: Vec<Wanted> = named.chain(found).collect();

    let is_local = |wanted: &Wanted| wanted.namespace.is_none();
    let local: Vec<String> = (all.iter().filter(|it| is_local(it)))
        .map(|it| it.device.clone())
        .collect();
    let stack = Stack {
        topology,
        chosen: &local,
    };
    for wanted in all.iter_mut().filter(|it| is_local(it)) {
        if let Some(devices) = stack.covering(&wanted.device) {
            wanted.role = Role::CoveredBy(devices);
        }
    }
    all
}

/// Chooses among stacked devices, so that each packet is judged once. The lower devices win if
/// they carry all of the upper one's traffic: they may offer XDP, and see ports before any DNAT.
struct Stack<'a> {
    topology: &'a Topology,
    chosen: &'a [String],
}

impl Stack<'_> {
    fn covering(&self, device: &str) -> Option<Vec<String>> {
        let above = self
            .chosen
            .iter()
            .find(|upper| self.lies_beneath(device, upper) && self.chosen_beneath(upper).is_none());
        (above.map(|upper| vec![upper.clone()])).or_else(|| self.chosen_beneath(device))
    }

    /// The chosen devices beneath `upper`, if none of its packets can avoid them.
    fn chosen_beneath(&self, upper: &str) -> Option<Vec<String>> {
        let mut found = Vec::new();
        for lower in self.topology.beneath(upper) {
            let itself = self.chosen.iter().find(|name| *name == lower);
            let itself = || Some(vec![itself?.clone()]);
            found.extend(self.chosen_beneath(lower).or_else(itself)?);
        }
        (!found.is_empty()).then_some(found)
    }

    fn lies_beneath(&self, device: &str, upper: &str) -> bool {
        (self.topology.beneath(upper).iter())
            .any(|lower| *lower == device || self.lies_beneath(device, lower))
    }
}
