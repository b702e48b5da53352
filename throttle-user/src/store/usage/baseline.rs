//! Turns the kernel's ever-growing counters into what was added since they were last read.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::usage::UsageCounts;

/// One meter, as the kernel holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// Tells the meter from the others in the same set of maps.
    pub meter: u32,
    pub tenant: Arc<str>,
    pub service: Arc<str>,
    /// Since the meter was made.
    pub counts: UsageCounts,
}

/// Each meter's counts when last read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Baseline(pub(super) HashMap<u32, UsageCounts>);

impl Baseline {
    pub fn of(readings: &[Reading]) -> Self {
        Self(readings.iter().map(|it| (it.meter, it.counts)).collect())
    }

    /// The meters that have moved, each with what was added.
    pub fn growth<'a>(&self, readings: &'a [Reading]) -> Vec<(&'a Reading, UsageCounts)> {
        let added = |reading: &Reading| {
            let last = self.0.get(&reading.meter).copied().unwrap_or_default();
            // Counts fall only when the meter was removed and made again.
            reading.counts.since(last).unwrap_or(reading.counts)
        };
        readings
            .iter()
            .map(|reading| (reading, added(reading)))
            .filter(|(_, added)| *added != UsageCounts::default())
            .collect()
    }
}
