//! The fleet's policy and its history. A revision is never changed; the head says which are in force.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use flate2::Compression;
use flate2::bufread::{GzDecoder, GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::etcd::{self, Etcd};
use super::keys;
use crate::policy::limits::MAX_CONFIG_BYTES;

/// At etcd's largest request, 150 MiB of its space.
pub const REVISIONS_KEPT: u64 = 100;

/// A larger policy, in gzip, is not copied: a write with both could pass etcd's largest request.
const LARGEST_COPY_BYTES: usize = 128 << 10;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts from 1.
    pub number: u64,
    pub made: Timestamp,
    /// As the command that made it said; etcd does not vouch for it.
    pub author: String,
    pub message: String,
    /// It is for the hosts that have all of these. With any, it is a trial.
    pub labels: Labels,
    /// The revision that a rollback from this one returns to.
    pub fallback: Option<u64>,
}

impl Revision {
    pub fn is_for(&self, labels: &Labels) -> bool {
        self.labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// For every host outside the trial.
    pub stable: Option<Revision>,
    pub trial: Option<Revision>,
    /// Of etcd, when this was written; 0 if it never was.
    #[serde(skip)]
    written_at: i64,
}

impl Head {
    pub async fn read(etcd: &Etcd) -> Result<Self> {
        etcd.entry(keys::HEAD)
            .await?
            .map_or(Ok(Self::default()), |entry| {
                Ok(Self {
                    written_at: entry.mod_revision(),
                    ..etcd::json(&entry)?
                })
            })
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.trial.as_ref().or(self.stable.as_ref())
    }

    /// The revision meant for a host with `labels`.
    pub fn revision_for(&self, labels: &Labels) -> Option<&Revision> {
        self.trial
            .as_ref()
            .filter(|trial| trial.is_for(labels))
            .or(self.stable.as_ref())
    }

    /// The revision that would follow, for all hosts.
    pub fn next(&self, author: String, message: String) -> Revision {
        Revision {
            number: self.latest().map_or(1, |latest| latest.number + 1),
            made: Timestamp::now(),
            author,
            message,
            labels: Labels::new(),
            fallback: self.stable.as_ref().map(|stable| stable.number),
        }
    }

    /// Puts `revision` in force and ends any earlier trial, unless the head has changed since it
    /// was read.
    pub async fn advance(&self, etcd: &Etcd, revision: &Revision, config: &str) -> Result<()> {
        let (stable, trial) = if revision.labels.is_empty() {
            (Some(revision.clone()), None)
        } else {
            (self.stable.clone(), Some(revision.clone()))
        };
        let in_force = |number: &u64| {
            stable
                .as_ref()
                .is_some_and(|stable| stable.number == *number)
        };
        let oldest = revision
            .number
            .checked_sub(REVISIONS_KEPT)
            .filter(|number| !in_force(number));
        let put = |key: &str, value: Vec<u8>| TxnOp::put(etcd.absolute(key), value, None);
        let packed = pack(config)?;
        let packed_bytes = packed.len();
        let copy = if packed_bytes <= LARGEST_COPY_BYTES {
            put(keys::LATEST_CONFIG, packed.clone())
        } else {
            TxnOp::delete(etcd.absolute(keys::LATEST_CONFIG), None)
        };
        let mut writes = vec![
            copy,
            put(&keys::config(revision.number), packed),
            put(
                &keys::history(revision.number),
                serde_json::to_vec(revision)?,
            ),
            put(
                keys::HEAD,
                serde_json::to_vec(&Self {
                    stable,
                    trial,
                    written_at: 0,
                })?,
            ),
        ];
        for key in oldest
            .into_iter()
            .flat_map(|number| [keys::config(number), keys::history(number)])
        {
            writes.push(TxnOp::delete(etcd.absolute(&key), None));
        }
        let unchanged =
            Compare::mod_revision(etcd.absolute(keys::HEAD), CompareOp::Equal, self.written_at);
        match etcd
            .transact(Txn::new().when([unchanged]).and_then(writes))
            .await
        {
            Ok(written) => ensure!(
                written,
                "someone else changed the policy meanwhile, and nothing was written; see `throttle fleet history`"
            ),
            Err(error) if is_too_large(&error) => bail!(
                "etcd refused a policy of {packed_bytes} bytes, compressed, as too large, and nothing was written; \
                 shorten it, or raise etcd's --max-request-bytes from its default of 1.5 MiB"
            ),
            Err(error) => {
                return Err(error.context(
                    "the write may or may not have been made; see `throttle fleet history`",
                ));
            }
        }
        Ok(())
    }
}

/// From the oldest that is kept.
pub async fn history(etcd: &Etcd) -> Result<Vec<Revision>> {
    etcd.list(keys::HISTORY).await
}

/// The text of a revision, or None if it is not kept or is damaged.
pub async fn find_config(etcd: &Etcd, number: u64) -> Result<Option<String>> {
    let entry = etcd.entry(&keys::config(number)).await?;
    Ok(entry.and_then(|entry| unpack(entry.value()).ok()))
}

/// Every host gets a new policy at once, so it is stored in gzip.
pub fn pack(config: &str) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    GzEncoder::new(config.as_bytes(), Compression::default()).read_to_end(&mut packed)?;
    Ok(packed)
}

/// Stops just past the largest config, which its reader then refuses.
pub(super) fn unpack(packed: &[u8]) -> io::Result<String> {
    io::read_to_string(GzDecoder::new(packed).take(MAX_CONFIG_BYTES as u64 + 1))
}

pub async fn config(etcd: &Etcd, number: u64) -> Result<String> {
    (find_config(etcd, number).await?).with_context(|| {
        format!("there is no revision {number}; `throttle fleet history` lists those that are kept")
    })
}

/// etcd says the first just above its limit, and its gRPC server the second further above.
fn is_too_large(error: &anyhow::Error) -> bool {
    let message = error.to_string();
    message.contains("request is too large") || message.contains("larger than max")
}
