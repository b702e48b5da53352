//! The words that programs and daemon share in memory.

use anyhow::Result;
use throttle_common::admission::layout::budgets::{Pool, Tenant};
use throttle_common::admission::layout::classes::Class;
use throttle_common::admission::layout::records::{Refused, Service};
use throttle_common::admission::layout::remotes::Remote;
use throttle_common::admission::layout::settings::Settings;
use throttle_common::admission::slots::{Ledger, Slot};

use crate::kernel::{Kernel, SharedArray};

pub struct Budgets {
    settings: SharedArray<Settings>,
    pub pools: SharedArray<Pool>,
    pub tenants: SharedArray<Tenant>,
    pub services: SharedArray<Service>,
    pub classes: SharedArray<Class>,
    pub slots: SharedArray<Slot>,
    pub remotes: SharedArray<Remote>,
    pub refused: SharedArray<Refused>,
}

impl Budgets {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            settings: kernel.shared_array("ADMISSION")?,
            pools: kernel.shared_array("POOLS")?,
            tenants: kernel.shared_array("TENANTS")?,
            services: kernel.shared_array("SERVICES")?,
            classes: kernel.shared_array("CLASSES")?,
            slots: kernel.shared_array("SLOTS")?,
            remotes: kernel.shared_array("REMOTES")?,
            refused: kernel.shared_array("REFUSED")?,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings[0]
    }
}

impl Ledger for Budgets {
    fn slot(&self, index: u32) -> Option<&Slot> {
        self.slots.get(index as usize)
    }

    fn pool(&self, id: u32) -> Option<&Pool> {
        self.pools.get(id as usize)
    }

    fn class(&self, id: u32) -> Option<&Class> {
        self.classes.get(id as usize)
    }

    fn tenant(&self, id: u32) -> Option<&Tenant> {
        self.tenants.get(id as usize)
    }
}
