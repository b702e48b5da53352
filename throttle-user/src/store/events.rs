//! The daemon's recent events, so that the next daemon can show them too.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::versioned;
use crate::api::Event;

const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Events(PathBuf);

impl Events {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self(state_dir.join("events.json"))
    }

    /// Oldest first.
    pub fn read(&self) -> Result<Vec<Event>> {
        Ok(versioned::read(&self.0, FORMAT)?.unwrap_or_default())
    }

    pub fn write(&self, events: &[Event]) -> Result<()> {
        versioned::write(&self.0, FORMAT, &events)
    }
}
