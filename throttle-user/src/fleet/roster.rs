//! The hosts whose leases are alive, as each describes itself.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::etcd::Etcd;
use super::keys;
use super::revisions::Labels;
use crate::api::admission::Unit;

/// Fields may be missing or unknown, since a fleet runs several versions during an upgrade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub host: String,
    pub labels: Labels,
    pub version: String,
    /// The revision of the policy that is in force.
    pub revision: Option<u64>,
    /// Why that is not the one meant for the host.
    pub policy_error: Option<String>,
    pub dry_run: bool,
    pub shedding: bool,
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limit {
    pub pool: String,
    /// None while the pool is wide open.
    pub limit: Option<u64>,
    pub unit: Unit,
    pub shedding: bool,
}

/// In order of name.
pub async fn list(etcd: &Etcd) -> Result<Vec<Record>> {
    etcd.list(keys::HOSTS).await
}
