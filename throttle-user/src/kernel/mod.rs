//! Programs, maps and links: the only code that knows aya.

pub mod admission;
pub mod cgroup;
mod clock;
mod device;
mod filter;
pub mod gate;
mod hook;
mod identity;
mod interfaces;
mod link;
pub mod meters;
mod namespace;
mod netlink;
mod object;
mod pins;
mod programs;
pub mod queue;
mod shared_array;
pub mod sockets;
mod support;
mod survey;
mod sys;
mod table;
mod topology;
mod trace;
pub mod unix;

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::Map;
use bytemuck::{Pod, Zeroable};

pub use self::clock::monotonic_ns;
use self::device::Device;
pub use self::device::interface_names;
use self::hook::{Hook, Place};
use self::identity::Identity;
use self::interfaces::Interfaces;
pub use self::interfaces::{Interface, InterfaceChanges, Mode, unknown_interface};
pub use self::namespace::Namespace;
pub use self::netlink::default_devices;
use self::pins::Pins;
pub use self::programs::Program;
use self::programs::Programs;
pub use self::shared_array::SharedArray;
pub use self::support::{
    MINIMUM_LINUX, require_privileges, require_recent_linux, sees_all_processes,
};
pub use self::survey::{AttachedProgram, Survey};
pub use self::table::Table;
pub use self::topology::{Topology, TopologyWatch, addresses};
use crate::policy::Policy;

const UNPINNED: &str = "programs without pins cannot be attached";

/// One set of maps, and the programs that use it.
///
/// Dropping it leaves whatever is attached in force, as a crash does; [`detach`] ends that. If
/// nothing is attached, dropping it removes the pins too, so a failed start leaves nothing.
pub struct Kernel {
    programs: Programs,
    identity: Identity,
    adopted: bool,
    pins: Option<Pins>,
    interfaces: Interfaces,
}

impl Kernel {
    /// Adopts the maps pinned in `run_dir` if they have this version's layout, or makes new ones.
    /// Programs of an earlier daemon run on, with their own maps, until [`Self::attach`].
    ///
    /// The new programs log each step that they take with the requests of `traced`.
    pub fn open(run_dir: &Path, traced: Option<IpAddr>) -> Result<Self> {
        require_privileges()?;
        let pinned = Pins::existing(run_dir)
            .map(|pins| pins.maps_dir(object::layout()))
            .filter(|dir| dir.exists());
        let mut kernel = Self::load(pinned.as_deref(), traced.is_some())?;
        let maps_dir = kernel
            .pins
            .insert(Pins::mount(run_dir)?)
            .maps_dir(object::layout());
        if !kernel.adopted {
            object::pin_maps(&kernel.programs.read(), &kernel.identity, &maps_dir)
                .context("cannot pin the maps")?;
        }
        kernel.trace(traced)?;
        Ok(kernel)
    }

    /// Fresh maps that vanish with the value. Programs can be run, but not attached.
    pub fn unpinned() -> Result<Self> {
        require_privileges()?;
        Self::load(None, false)
    }

    fn load(pinned: Option<&Path>, is_tracing: bool) -> Result<Self> {
        Ok(Self {
            programs: Programs::new(object::load(pinned, is_tracing)?),
            identity: pinned.map_or_else(Identity::random, Identity::from_pin)?,
            adopted: pinned.is_some(),
            pins: None,
            interfaces: Interfaces::new()?,
        })
    }

    /// Whether the maps hold what an earlier daemon left in them.
    pub fn adopted(&self) -> bool {
        self.adopted
    }

    /// False once another process has removed the pins, which detaches the programs.
    pub fn is_pinned(&self) -> bool {
        (self.pins.as_ref()).is_some_and(|pins| pins.maps_dir(object::layout()).exists())
    }

    /// A random id of this set of maps: counters restart from zero exactly when it changes.
    pub fn instance(&self) -> u64 {
        self.identity.instance()
    }

    /// Up to 64 random bytes, the same for as long as this set of maps lives.
    pub fn secret<T: Pod>(&self) -> T {
        bytemuck::pod_read_unaligned(&self.identity.secret()[..size_of::<T>()])
    }

    /// Puts the programs on exactly the policy's interfaces, swapping an earlier daemon's with no gap.
    ///
    /// It is cheap when nothing changed, so call it again to catch interfaces that appear. It
    /// fails only for a name that the last successful call did not have.
    pub fn attach(&mut self, policy: &Policy) -> Result<InterfaceChanges> {
        let pins = self.pins.as_ref().context(UNPINNED)?;
        pins.pause_editing_except(object::layout())?;
        let news = self.interfaces.update(pins, &self.programs, policy)?;
        pins.remove_maps_except(object::layout())?;
        Ok(news)
    }

    pub fn interfaces(&self) -> &[Interface] {
        &self.interfaces.list
    }

    /// Where the programs cannot do what the policy expects, as of the last [`Self::attach`].
    pub fn warnings(&self) -> &[String] {
        &self.interfaces.warnings
    }

    /// Puts the `release` program on the ingress of the queue's device.
    pub fn attach_release(&self, tap: &str) -> Result<()> {
        let device = Device::find(tap)?;
        let place = Place {
            namespace: None,
            ifindex: device.index,
        };
        let hooks = self.pins.as_ref().context(UNPINNED)?.hooks(place);
        hooks.set(Hook::Release, &device, &self.programs)
    }

    /// Fails unless this kernel accepts every program that handles packets. It tries all, so that
    /// the debug log has each refusal.
    pub fn verify_programs(&self) -> Result<()> {
        let mut outcome = Ok(());
        for name in self.programs.packet_programs() {
            outcome = outcome.and(self.programs.descriptor(&name).map(drop));
        }
        outcome
    }

    /// Verifies a program, if that has not happened yet.
    pub fn program(&self, name: &str) -> Result<Program> {
        self.programs.runnable(name)
    }

    pub fn map(&self, name: &str) -> Result<Map> {
        self.open_map(name, |map| Ok(Map::from_map_data(map)?))
    }

    pub fn shared_array<T: Zeroable>(&self, name: &str) -> Result<SharedArray<T>> {
        self.open_map(name, |map| SharedArray::new(&map))
    }

    pub fn table<K: Pod, V: Pod>(&self, name: &str) -> Result<Table<K, V>> {
        self.open_map(name, Table::new)
    }

    fn open_map<T>(
        &self,
        name: &str,
        open: impl FnOnce(aya::maps::MapData) -> Result<T>,
    ) -> Result<T> {
        self.programs
            .map(name)
            .and_then(open)
            .with_context(|| format!("cannot open the map {name}"))
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        if let Some(pins) = &self.pins
            && self.interfaces.list.is_empty()
            && pins.places().is_ok_and(|all| {
                all.iter()
                    .all(|&place| !pins.hooks(place).has(Hook::Ingress))
            })
            && let Err(error) = pins.remove_all()
        {
            log::warn!("cannot remove the pins: {error:#}");
        }
    }
}

/// Removes every program, pin and mount of `run_dir`, with or without a [`Kernel`]. Returns the
/// number of devices that had programs.
pub fn detach(run_dir: &Path) -> Result<usize> {
    require_privileges()?;
    let Some(pins) = Pins::existing(run_dir) else {
        return Ok(0);
    };
    let attached = pins.places()?.len();
    pins.pause_editing_except("")?;
    pins.remove_all().context("cannot detach")?;
    Ok(attached)
}
