//! Incidents, a file each in the state directory's `incidents`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::versioned;
use crate::api::incident::Incident;

const FORMAT: u32 = 1;

pub struct Incidents {
    dir: PathBuf,
}

impl Incidents {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self {
            dir: state_dir.join("incidents"),
        }
    }

    /// In rising order, whether or not their files can be read.
    pub fn ids(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            read => read.with_context(|| format!("cannot read {}", self.dir.display()))?,
        };
        let id = |entry: fs::DirEntry| {
            let name = entry.file_name();
            name.to_str()?.strip_suffix(".json")?.parse().ok()
        };
        let mut ids: Vec<u64> = entries.flatten().filter_map(id).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn read(&self, id: u64) -> Result<Incident> {
        versioned::read(&self.path(id), FORMAT)?
            .with_context(|| format!("there is no incident {id}; `throttle incidents` lists them"))
    }

    pub fn write(&self, incident: &Incident) -> Result<()> {
        fs::create_dir_all(&self.dir)
            .with_context(|| format!("cannot create {}", self.dir.display()))?;
        versioned::write(&self.path(incident.summary.id), FORMAT, incident)
    }

    pub fn remove(&self, id: u64) {
        fs::remove_file(self.path(id)).ok();
    }

    fn path(&self, id: u64) -> PathBuf {
        self.dir.join(format!("{id}.json"))
    }
}
