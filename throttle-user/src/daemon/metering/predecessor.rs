//! The usage that an earlier version's programs count until this one's replace them.
//!
//! Maps of another layout cannot be adopted, so their meters are read once more before they go.

use std::path::Path;

use anyhow::Result;

use super::Names;
use crate::kernel::Kernel;
use crate::kernel::meters::MeterTable;
use crate::store::ids;
use crate::store::usage::{Baseline, Floor, Ledger, Reading};

pub struct Predecessor {
    meters: MeterTable,
    names: Names,
    booked: Baseline,
}

impl Predecessor {
    /// Call it before the first policy is staged, which replaces the file of ids.
    pub fn find(kernel: &Kernel, run_dir: &Path, state_dir: &Path) -> Result<Option<Self>> {
        for (instance, meters) in MeterTable::of_other_layouts(kernel)? {
            let names = Names::of(&ids::load(run_dir, instance));
            if !names.services.is_empty() {
                let at_start = Baseline::of(&names.read(&meters)?);
                let ledger = Ledger::resume(state_dir, instance, Floor::AtStart(&at_start))?;
                let booked = ledger.stored().clone();
                return Ok(Some(Self {
                    meters,
                    names,
                    booked,
                }));
            }
        }
        Ok(None)
    }

    /// What the database lacks. Call it once the earlier programs run no more.
    pub fn unbooked(self) -> Result<Vec<Reading>> {
        let readings = self.names.read(&self.meters)?;
        let growth = self.booked.growth(&readings).into_iter();
        Ok(growth
            .map(|(reading, counts)| Reading {
                counts,
                ..reading.clone()
            })
            .collect())
    }
}
