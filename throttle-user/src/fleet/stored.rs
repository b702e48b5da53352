//! What a host keeps on disk, so that it can start while etcd is away.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::admission::QuotaPart;
use crate::api::usage::Row;
use crate::policy::{Fleet, FleetLayer};
use crate::store::versioned;

const POLICY_FILE: &str = "fleet-policy.json";
const STANDING_FILE: &str = "fleet-standing.json";
const VERSION: u32 = 1;

/// A host's place in its fleet, apart from the policy, which is large and seldom changes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Random, so that hosts of one name are still told apart.
    pub id: u32,
    pub last_contact: Option<Timestamp>,
    pub hosts: u32,
    pub parts: Vec<QuotaPart>,
    pub used_elsewhere: Vec<Row>,
}

impl Standing {
    pub fn newcomer() -> Self {
        Self {
            id: fastrand::u32(..),
            last_contact: None,
            hosts: 0,
            parts: Vec::new(),
            used_elsewhere: Vec::new(),
        }
    }
}

/// A copy is of no use to a host that has moved to another prefix. Endpoints may come and go.
#[derive(Serialize, Deserialize)]
struct OfFleet<T> {
    prefix: String,
    copy: T,
}

pub fn read_policy(state_dir: &Path, settings: &Fleet) -> Result<Option<FleetLayer>> {
    read(&state_dir.join(POLICY_FILE), settings)
}

pub fn write_policy(state_dir: &Path, prefix: String, copy: &FleetLayer) -> Result<()> {
    versioned::write(
        &state_dir.join(POLICY_FILE),
        VERSION,
        &OfFleet { prefix, copy },
    )
}

pub fn read_standing(state_dir: &Path, settings: &Fleet) -> Result<Option<Standing>> {
    read(&state_dir.join(STANDING_FILE), settings)
}

pub fn write_standing(state_dir: &Path, prefix: String, copy: &Standing) -> Result<()> {
    versioned::write(
        &state_dir.join(STANDING_FILE),
        VERSION,
        &OfFleet { prefix, copy },
    )
}

fn read<T: serde::de::DeserializeOwned>(path: &Path, settings: &Fleet) -> Result<Option<T>> {
    let stored: Option<OfFleet<T>> = versioned::read(path, VERSION)?;
    Ok(stored
        .filter(|stored| stored.prefix == settings.prefix)
        .map(|stored| stored.copy))
}
