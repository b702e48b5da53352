//! Which incidents are kept, and getting them onto the disk.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::api::incident::{Incident, Summary};
use crate::store::incidents::Incidents;

/// Of those that have ended. Each file is under 130 kB.
pub const KEPT: usize = 100;
/// These always stay. Of older ones the smallest goes first, so that blips cannot push out an outage.
const NEWEST_KEPT: usize = KEPT / 2;

pub struct Archive {
    files: Incidents,
    /// By id, as is `unsaved`.
    summaries: BTreeMap<u64, Summary>,
    unsaved: BTreeMap<u64, Incident>,
}

/// What an earlier daemon left, besides the incidents that have ended.
#[derive(Default)]
pub struct Recovered {
    pub last_id: u64,
    pub unfinished: Vec<Incident>,
    /// Files that cannot be read are left alone.
    pub errors: Vec<anyhow::Error>,
}

impl Archive {
    pub fn open(files: Incidents) -> (Self, Recovered) {
        let (mut summaries, mut recovered) = (BTreeMap::new(), Recovered::default());
        let ids = files.ids().unwrap_or_else(|error| {
            recovered.errors.push(error);
            Vec::new()
        });
        for id in ids {
            recovered.last_id = id;
            match files.read(id) {
                Ok(it) if it.summary.ended.is_none() => recovered.unfinished.push(it),
                Ok(it) => drop(summaries.insert(id, it.summary)),
                Err(error) => recovered.errors.push(error),
            }
        }
        let archive = Self {
            files,
            summaries,
            unsaved: BTreeMap::new(),
        };
        (archive, recovered)
    }

    /// Takes an incident that has ended. [`Self::save`] stores it.
    pub fn add(&mut self, incident: Incident) {
        let id = incident.summary.id;
        self.summaries.insert(id, incident.summary.clone());
        self.unsaved.insert(id, incident);
        while self.summaries.len() > KEPT {
            let older = self.summaries.iter().rev().skip(NEWEST_KEPT);
            let smallest = older.map(|(&id, it)| (size(it), id)).min();
            let (_, id) = smallest.unwrap_or_default();
            self.summaries.remove(&id);
            self.unsaved.remove(&id);
            self.files.remove(id);
        }
    }

    /// What cannot be written stays in memory, for the next call.
    pub fn save<'a>(&mut self, mut ongoing: impl Iterator<Item = &'a Incident>) -> Result<()> {
        while let Some(entry) = self.unsaved.first_entry() {
            self.files.write(entry.get())?;
            entry.remove();
        }
        ongoing.try_for_each(|incident| self.files.write(incident))
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.summaries.values()
    }

    pub fn read(&self, id: u64) -> Result<Incident> {
        (self.unsaved.get(&id).cloned()).map_or_else(|| self.files.read(id), Ok)
    }
}

/// In requests that went unserved. Where no limit helped, that may be all of them.
fn size(summary: &Summary) -> u64 {
    if summary.overload_unrelieved {
        summary.requests
    } else {
        summary.refused
    }
}
