//! The kernel's usage counters, one for each tenant and service that have met.

use std::io;
use std::mem::offset_of;

use anyhow::Result;
use throttle_common::admission::layout::budgets::Tenant;
use throttle_common::admission::layout::records::{Meter, MeterKey};

use super::{Kernel, SharedArray, Table};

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

/// Stays readable after a detach, for as long as this value lives.
pub struct Meters {
    table: Table<MeterKey, Words>,
    tenants: SharedArray<Tenant>,
}

impl Meters {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            table: kernel.table("METERS")?,
            tenants: kernel.shared_array("TENANTS")?,
        })
    }

    /// By id: each tenant's counts over all services, and the totals at which it is refused.
    pub fn tenants(&self) -> &[Tenant] {
        &self.tenants
    }

    pub fn for_each(&self, mut visit: impl FnMut(Metered)) -> io::Result<()> {
        self.table.for_each(|key, words| {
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
        self.table.remove(&key).map(drop)
    }
}
