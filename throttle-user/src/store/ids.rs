//! The names behind the ids in a set of pinned maps. The file lies beside them, in the run directory.

use std::path::Path;

use anyhow::Result;

use super::versioned;
use crate::policy::tables::admission::Ids;

pub const FILE_NAME: &str = "ids.json";
const FORMAT_VERSION: u32 = 1;

/// Those of the maps called `instance`. Ids can be made anew, so a damaged file is no failure.
pub fn load(run_dir: &Path, instance: u64) -> Ids {
    match versioned::read::<(u64, Ids)>(&run_dir.join(FILE_NAME), FORMAT_VERSION) {
        Ok(Some((found, ids))) if found == instance => ids,
        Ok(_) => Ids::default(),
        Err(error) => {
            log::warn!("starting without {FILE_NAME}: {}", error.root_cause());
            Ids::default()
        }
    }
}

pub fn save(run_dir: &Path, instance: u64, ids: &Ids) -> Result<()> {
    versioned::write(&run_dir.join(FILE_NAME), FORMAT_VERSION, &(instance, ids))
}
