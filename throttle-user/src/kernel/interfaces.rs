//! Keeping the programs on the interfaces that the policy names.

use std::io;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::device::{Device, interface_names};
use super::hook::{Hook, Hooks};
use super::pins::Pins;
use super::programs::Programs;

/// Where an interface's gate runs. Admission is always at TC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// In the driver.
    Xdp,
    Tc,
    /// Nothing is attached, until the interface returns.
    Missing,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Xdp => "xdp",
            Self::Tc => "tc",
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
    fn missing(name: &str, reason: String) -> Self {
        Self {
            name: name.to_owned(),
            index: 0,
            mode: Mode::Missing,
            reason: Some(reason),
        }
    }
}

/// Brings the programs to `names`, given what the last call returned.
///
/// A failure on a newly named interface undoes this call's new attachments. One on a known
/// interface only marks it missing, since devices come and go.
pub(super) fn attach(
    pins: &Pins,
    programs: &Programs,
    known: &[Interface],
    names: &[String],
) -> Result<Vec<Interface>> {
    let before = pins.devices()?;
    // A misspelt name must fail before any program is swapped.
    for name in names
        .iter()
        .filter(|name| known.iter().all(|old| old.name != **name))
    {
        Device::find(name).map_err(|_| unknown(name))?;
    }
    let result = names
        .iter()
        .map(|name| match known.iter().find(|old| old.name == *name) {
            Some(old) => Ok(refresh(pins, programs, old)),
            None => attach_one(pins, programs, &Device::find(name)?),
        })
        .collect::<Result<Vec<_>>>();
    for index in pins.devices()? {
        let hooks = pins.hooks(index);
        let keep = match &result {
            Ok(now) => {
                now.iter().any(|interface| interface.index == index) || hooks.has(Hook::Release)
            }
            Err(_) => before.contains(&index),
        };
        if !keep {
            hooks.remove_all()?;
        }
    }
    result
}

fn unknown(name: &str) -> anyhow::Error {
    let present = interface_names().unwrap_or_default().join(", ");
    anyhow!("there is no interface {name:?} (this host has: {present})")
}

fn refresh(pins: &Pins, programs: &Programs, old: &Interface) -> Interface {
    let Ok(device) = Device::find(&old.name) else {
        return Interface::missing(&old.name, "the interface is gone".to_owned());
    };
    let gate = if old.mode == Mode::Xdp {
        Hook::GateXdp
    } else {
        Hook::GateTc
    };
    let hooks = pins.hooks(device.index);
    if device.index == old.index && hooks.has(gate) && hooks.has(Hook::Ingress) {
        return old.clone();
    }
    attach_one(pins, programs, &device)
        .unwrap_or_else(|error| Interface::missing(&old.name, format!("{error:#}")))
}

fn attach_one(pins: &Pins, programs: &Programs, device: &Device) -> Result<Interface> {
    // What frees a slot comes before what takes one, and each goes in front of the last.
    const TC: [Hook; 3] = [Hook::Egress, Hook::GateEgress, Hook::Ingress];
    let hooks = pins.hooks(device.index);
    // Verifying takes far longer than swapping, and may fail: finish it first.
    for hook in TC.into_iter().chain([if device.has_ethernet_header {
        Hook::GateXdp
    } else {
        Hook::GateTc
    }]) {
        programs.descriptor(&hook.program(device))?;
    }
    let reason = TC
        .into_iter()
        .try_for_each(|hook| hooks.set(hook, device, programs))
        .and_then(|()| set_gate(&hooks, device, programs))
        .with_context(|| format!("cannot attach to {}", device.name))?;
    let mode = if reason.is_none() {
        Mode::Xdp
    } else {
        Mode::Tc
    };
    Ok(Interface {
        name: device.name.clone(),
        index: device.index,
        mode,
        reason,
    })
}

/// Returns why the gate is at TC, if it is.
fn set_gate(hooks: &Hooks, device: &Device, programs: &Programs) -> Result<Option<String>> {
    let reason = if device.has_ethernet_header {
        hooks
            .set(Hook::GateXdp, device, programs)
            .err()
            .map(|error| why_not_xdp(&error))
    } else {
        Some("the device has no Ethernet header".to_owned())
    };
    // When the mode changes, packets meet two gates for a moment rather than none.
    if reason.is_some() {
        hooks.set(Hook::GateTc, device, programs)?;
        hooks.remove(Hook::GateXdp)?;
    } else {
        hooks.remove(Hook::GateTc)?;
    }
    Ok(reason)
}

fn why_not_xdp(error: &anyhow::Error) -> String {
    match error.downcast_ref().and_then(io::Error::raw_os_error) {
        Some(libc::EBUSY | libc::EEXIST) => "another program owns XDP".to_owned(),
        Some(libc::EOPNOTSUPP) => "the driver offers no native XDP as it is set up".to_owned(),
        Some(libc::ERANGE) => "the MTU is too large for the driver's XDP".to_owned(),
        _ => format!("the driver refused native XDP: {error:#}"),
    }
}
