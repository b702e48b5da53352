//! The kernel's usage counters, one for each tenant and service that have met.

use std::io;
use std::mem::offset_of;
use std::path::PathBuf;

use anyhow::Result;
use aya::maps::MapData;
use throttle_common::admission::layout::budgets::Tenant;
use throttle_common::admission::layout::records::{Meter, MeterKey};

use super::identity::Identity;
use super::{Kernel, SharedArray, Table, object};

const MAP_NAME: &str = "METERS";

/// A [`Meter`] as a system call copies it.
type Words = [u64; size_of::<Meter>() / size_of::<u64>()];

/// One meter's counts since it was made.
#[derive(Clone, Copy, Debug)]
pub struct Metered {
    pub key: MeterKey,
    pub requests: u64,
    pub cost: u64,
    pub bytes: u64,
    pub refused: u64,
}

/// A later version reads these from the maps that it replaces, so other fields need another map.
const _: () = assert!(size_of::<Words>() == 48 && offset_of!(Meter, shed) == 40);

/// Stays readable after a detach, for as long as this value lives.
pub struct Meters {
    pub table: MeterTable,
    /// By id: each tenant's counts over all services, and the totals at which it is refused.
    pub tenants: SharedArray<Tenant>,
}

pub struct MeterTable(Table<MeterKey, Words>);

impl Meters {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            table: MeterTable(kernel.table(MAP_NAME)?),
            tenants: kernel.shared_array("TENANTS")?,
        })
    }
}

impl MeterTable {
    /// Those that other versions left pinned, each with the instance of its set of maps.
    pub fn of_other_layouts(kernel: &Kernel) -> Result<Vec<(u64, Self)>> {
        let open = |dir: &PathBuf| -> Result<_> {
            let table = Table::new(MapData::from_pin(dir.join(MAP_NAME))?)?;
            Ok((Identity::from_pin(dir)?.instance(), Self(table)))
        };
        let Some(pins) = &kernel.pins else {
            return Ok(Vec::new());
        };
        let dirs = pins.maps_dirs_except(object::layout())?;
        dirs.iter().map(open).collect()
    }

    pub fn for_each(&self, mut visit: impl FnMut(Metered)) -> io::Result<()> {
        self.0.for_each(|key, words| {
            let at = |offset: usize| words[offset / size_of::<u64>()];
            visit(Metered {
                key,
                requests: at(offset_of!(Meter, requests)),
                cost: at(offset_of!(Meter, cost)),
                bytes: at(offset_of!(Meter, request_bytes)) + at(offset_of!(Meter, response_bytes)),
                refused: at(offset_of!(Meter, over_quota)) + at(offset_of!(Meter, shed)),
            });
        })
    }

    pub fn remove(&self, key: MeterKey) -> io::Result<()> {
        self.0.remove(&key).map(drop)
    }
}
