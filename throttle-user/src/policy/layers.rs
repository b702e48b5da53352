//! Merges the layers of a policy: fleet, file, flags, run-time changes. Later wins.

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Change, Error, Flags, Policy};

/// The lowest layer, as the fleet's store holds it. It has no `Debug`: `config` may hold keys.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetLayer {
    pub revision: i64,
    pub config: String,
    pub blocks: Vec<Change>,
}

/// The layers under run-time changes, read and merged. A failure leaves `self` as it was.
#[derive(Clone)]
pub struct Layers(Policy);

impl Layers {
    /// Reads `file` and its list files.
    pub fn load(_file: Option<&Path>, _flags: &Flags) -> Result<Self, Error> {
        Err(Error("configs cannot be read yet".into()))
    }

    /// Reads the file and its list files again.
    pub fn reload(&self) -> Result<Self, Error> {
        Ok(self.clone())
    }

    /// The same over another fleet layer. Reads no file.
    pub fn with_fleet(&self, _fleet: Option<&FleetLayer>) -> Result<Self, Error> {
        Ok(self.clone())
    }

    /// The validated policy with `changes` on top, in order, but for those expired at `now`.
    pub fn policy<'a>(
        &self,
        _changes: impl IntoIterator<Item = &'a Change>,
        _now: SystemTime,
    ) -> Result<Policy, Error> {
        Ok(self.0.clone())
    }
}

impl Policy {
    /// The policy of one file and its list files.
    pub fn read(file: &Path) -> Result<Self, Error> {
        Layers::load(Some(file), &Flags::default())?.policy([], SystemTime::now())
    }

    /// The policy of one config. Its paths are relative to the working directory.
    pub fn parse(_config: &str) -> Result<Self, Error> {
        Err(Error("configs cannot be read yet".into()))
    }
}
