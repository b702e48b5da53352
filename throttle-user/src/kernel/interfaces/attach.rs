//! Putting the programs on one device.

use std::io;

use anyhow::{Context, Result};

use super::plan::{Role, Wanted};
use super::{Attachment, Interface, Mode};
use crate::kernel::Namespace;
use crate::kernel::device::Device;
use crate::kernel::hook::{Hook, Hooks, Place};
use crate::kernel::pins::Pins;
use crate::kernel::programs::Programs;

pub(super) fn attach(pins: &Pins, programs: &Programs, wanted: &Wanted) -> Result<Attachment> {
    let attach_here = |namespace: Option<u64>| {
        let device = Device::find(&wanted.device)?;
        let place = Place {
            namespace,
            ifindex: device.index,
        };
        let hooks = pins.hooks(place);
        if let Some(path) = &wanted.namespace {
            hooks.note_namespace(path)?;
        }
        let (mode, reason) = set_programs(&hooks, &device, programs, wanted)?;
        Ok(Attachment {
            wanted: wanted.clone(),
            place: Some(place),
            interface: Interface {
                name: wanted.name.clone(),
                index: device.index,
                mode,
                reason,
            },
        })
    };
    let enter_and_attach = |path| {
        let namespace = Namespace::open(path)?;
        namespace.enter(|| attach_here(Some(namespace.id())))
    };
    (wanted.namespace.as_deref())
        .map_or_else(|| attach_here(None), enter_and_attach)
        .with_context(|| format!("cannot attach to {}", wanted.name))
}

/// Returns where the gate runs, and why if that is not XDP.
fn set_programs(
    hooks: &Hooks,
    device: &Device,
    programs: &Programs,
    Wanted {
        role, has_rates, ..
    }: &Wanted,
) -> Result<(Mode, Option<String>)> {
    // What frees a slot comes before what takes one, and each goes in front of the last.
    let tc: &[Hook] = if *has_rates {
        &[Hook::Egress, Hook::GateEgress, Hook::Ingress]
    } else {
        &[Hook::Egress, Hook::Ingress]
    };
    let gate = match role {
        Role::AdmissionOnly => None,
        Role::GateInXdp if device.has_ethernet_header => Some(Hook::GateXdp),
        _ => Some(Hook::GateTc),
    };
    // Verifying takes far longer than swapping, and may fail: finish it first.
    for hook in tc.iter().chain(&gate) {
        programs.descriptor(&hook.program(device))?;
    }
    for hook in tc {
        hooks.set(*hook, device, programs)?;
    }

    if !has_rates {
        hooks.remove(Hook::GateEgress)?;
    }

    // When the mode changes, packets meet two gates for a moment rather than none.
    let reason = match (gate, role) {
        (None, _) => {
            for hook in [Hook::GateXdp, Hook::GateTc] {
                hooks.remove(hook)?;
            }
            return Ok((Mode::Admission, None));
        }
        (Some(Hook::GateXdp), _) => match hooks.set(Hook::GateXdp, device, programs) {
            Ok(()) => return hooks.remove(Hook::GateTc).map(|()| (Mode::Xdp, None)),
            Err(error) => why_not_xdp(&error),
        },
        (_, Role::GateAtTc(reason)) => (*reason).to_owned(),
        _ => "the device has no Ethernet header".to_owned(),
    };
    hooks.set(Hook::GateTc, device, programs)?;
    hooks.remove(Hook::GateXdp)?;
    Ok((Mode::Tc, Some(reason)))
}

fn why_not_xdp(error: &anyhow::Error) -> String {
    match error.downcast_ref().and_then(io::Error::raw_os_error) {
        Some(libc::EBUSY | libc::EEXIST) => "another program owns XDP".to_owned(),
        Some(libc::EOPNOTSUPP) => "the driver offers no native XDP as it is set up".to_owned(),
        Some(libc::ERANGE) => "the MTU is too large for the driver's XDP".to_owned(),
        _ => format!("the driver refused native XDP: {error:#}"),
    }
}
