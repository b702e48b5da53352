//! Where the programs cannot do what the policy expects of them.

use std::fs;

use super::{Attachment, Mode};
use crate::kernel::Topology;
use crate::policy::{GateMode, Policy};

pub(super) fn of(attachment: &Attachment, policy: &Policy, topology: &Topology) -> Option<String> {
    let name = &attachment.interface.name;
    let reason = attachment.interface.reason.as_deref().unwrap_or_default();
    match attachment.interface.mode {
        Mode::Missing => Some(format!(
            "{name} is not protected, and is tried again each second: {reason}"
        )),
        Mode::Covered | Mode::Admission => None,
        _ if attachment.wanted.is_named
            && !policy.services.is_empty()
            && hides_dnat(name, topology) =>
        {
            Some(format!(
                "a port published by DNAT is not protected on the bridge {name}, because \
                 bridge-nf-call-iptables translates it first: name {} in its place",
                uplinks(name, topology)
            ))
        }
        Mode::Tc if policy.gate == GateMode::Xdp && name != "lo" => Some(format!(
            "the gate on {name} runs at TC in spite of gate = \"xdp\": {reason}"
        )),
        Mode::Tc | Mode::Xdp => None,
    }
}

/// With this setting, NAT runs while a frame crosses the bridge, so before the bridge's own TC hook.
fn hides_dnat(name: &str, topology: &Topology) -> bool {
    let is_on = |key: &str| {
        fs::read_to_string(format!("/proc/sys/net/{key}")).is_ok_and(|value| value.trim() == "1")
    };
    topology.is_bridge(name)
        && ((is_on("bridge/bridge-nf-call-iptables") && is_on("ipv4/ip_forward"))
            || (is_on("bridge/bridge-nf-call-ip6tables") && is_on("ipv6/conf/all/forwarding")))
}

fn uplinks(bridge: &str, topology: &Topology) -> String {
    let mut ports = topology.beneath(bridge);
    if !topology.is_internal_bridge(bridge) {
        ports.retain(|port| !topology.is_virtual(port));
    }
    match ports[..] {
        [only] => format!("its port {only}"),
        _ => format!("the port by which clients arrive ({})", ports.join(", ")),
    }
}
