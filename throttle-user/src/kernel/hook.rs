//! The places on a device where a program goes, and the pin that records each.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use aya::programs::TcAttachType;

use super::device::{self, Device};
use super::filter::Filter;
use super::link::{Link, Point};
use super::namespace::Namespace;
use super::programs::Programs;

pub(super) const LAST_FILTER_PRIORITY: u16 = 11;
const NAMESPACE: &str = "namespace";

/// A device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    /// `None` is the daemon's own.
    pub namespace: Option<u64>,
    pub ifindex: u32,
}

impl Place {
    pub fn dir_name(self) -> String {
        match self.namespace {
            Some(namespace) => format!("{namespace}-{}", self.ifindex),
            None => self.ifindex.to_string(),
        }
    }

    pub fn from_dir_name(name: &str) -> Option<Self> {
        let (namespace, ifindex) = match name.split_once('-') {
            Some((namespace, ifindex)) => (Some(namespace.parse().ok()?), ifindex),
            None => (None, name),
        };
        let ifindex = ifindex.parse().ok()?;
        Some(Self { namespace, ifindex })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hook {
    Egress,
    GateEgress,
    Ingress,
    GateTc,
    GateXdp,
    Release,
}

impl Hook {
    /// In the order of removal: first what admits, last what frees the slots.
    pub const ALL: [Self; 6] = [
        Self::GateXdp,
        Self::GateTc,
        Self::Release,
        Self::Ingress,
        Self::GateEgress,
        Self::Egress,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Egress => "egress",
            Self::GateEgress => "gate_egress",
            Self::Ingress => "ingress",
            Self::GateTc => "gate_tc",
            Self::GateXdp => "gate_xdp",
            Self::Release => "release",
        }
    }

    pub fn program(self, device: &Device) -> String {
        let variant = match self {
            Self::GateXdp | Self::Release => "",
            _ if device.has_ethernet_header => "_ethernet",
            _ => "_ip",
        };
        format!("{}{variant}", self.name())
    }

    fn point(self) -> Point {
        match self {
            Self::GateXdp => Point::Xdp,
            Self::GateTc | Self::Ingress | Self::Release => Point::TcxIngress,
            Self::GateEgress | Self::Egress => Point::TcxEgress,
        }
    }

    fn filter(self) -> Filter {
        Filter {
            side: if self.point() == Point::TcxEgress {
                TcAttachType::Egress
            } else {
                TcAttachType::Ingress
            },
            // Ahead of the priorities that `tc` hands out, with room for filters that must be first.
            priority: if matches!(self, Self::GateTc | Self::GateEgress) {
                LAST_FILTER_PRIORITY - 1
            } else {
                LAST_FILTER_PRIORITY
            },
        }
    }
}

/// The hooks of one device. Each is a pinned link, or a directory that stands for a filter.
pub(super) struct Hooks {
    dir: PathBuf,
    place: Place,
}

impl Hooks {
    pub fn new(dir: PathBuf, place: Place) -> Self {
        Self { dir, place }
    }

    /// Records the way into the device's namespace, since a filter can be removed only from inside.
    pub fn note_namespace(&self, path: &Path) -> io::Result<()> {
        let note = self.dir.join(NAMESPACE);
        fs::create_dir_all(&self.dir)?;
        if note.is_symlink() {
            fs::remove_file(&note)?;
        }
        symlink(path, note)
    }

    /// Puts `hook`'s program there. One that is there already is swapped with no gap; a new one
    /// goes before all other programs.
    pub fn set(&self, hook: Hook, device: &Device, programs: &Programs) -> Result<()> {
        let pin = self.dir.join(hook.name());
        let name = hook.program(device);
        let program = programs.descriptor(&name)?;
        let program = program.as_fd();
        if let Ok(link) = Link::from_pin(&pin) {
            if link.is_live() {
                return link.update(program).context("cannot swap the program");
            }
            fs::remove_file(&pin)?;
        }
        fs::create_dir_all(&self.dir)?;
        match Link::create(program, device.index, hook.point()) {
            // Were the pin to fail, dropping the link would detach it.
            Ok(link) => Ok(link.pin(&pin)?),
            Err(error) if hook != Hook::GateXdp && error.kind() == io::ErrorKind::InvalidInput => {
                // The record comes first, so that a crash leaves no filter that `detach` misses.
                fs::create_dir_all(&pin)?;
                programs.with_classifier(&name, |classifier| hook.filter().set(classifier, device))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Whether `hook` was set and its device still has it.
    pub fn has(&self, hook: Hook) -> bool {
        let pin = self.dir.join(hook.name());
        pin.is_dir() || Link::from_pin(&pin).is_ok_and(|link| link.is_live())
    }

    pub fn remove(&self, hook: Hook) -> Result<()> {
        let pin = self.dir.join(hook.name());
        if pin.is_dir() {
            // The filter may have gone with its device or its qdisc.
            if let Err(error) = self.remove_filter(hook) {
                log::debug!("no filter to remove for {}: {error:#}", pin.display());
            }
            fs::remove_dir(&pin)?;
        } else if pin.exists() {
            // Removing the pin alone would detach it only some time later.
            Link::from_pin(&pin)?.detach()?;
            fs::remove_file(&pin)?;
        }
        Ok(())
    }

    pub fn remove_all(&self) -> Result<()> {
        if self.dir.exists() {
            Hook::ALL
                .into_iter()
                .try_for_each(|hook| self.remove(hook))?;
            fs::remove_dir_all(&self.dir)?;
        }
        Ok(())
    }

    fn remove_filter(&self, hook: Hook) -> Result<()> {
        let remove = || {
            let device = device::name_of(self.place.ifindex).context("the device is gone")?;
            hook.filter().remove(&device)
        };
        let Some(id) = self.place.namespace else {
            return remove();
        };
        let namespace = Namespace::open(&self.dir.join(NAMESPACE))?;
        ensure!(namespace.id() == id, "the namespace is gone");
        namespace.enter(remove)
    }
}
