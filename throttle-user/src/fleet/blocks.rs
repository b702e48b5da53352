//! Blocks on every host. Each is a key of its own, so they need no new revision of the policy.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use etcd_client::DeleteOptions;
use ipnet::IpNet;

use super::etcd::Etcd;
use super::keys;
use crate::policy::Change;

/// Every host merges its whole policy again for each, so long lists belong in the policy.
pub const MAX_BLOCKS: usize = 10_000;

pub async fn list(etcd: &Etcd) -> Result<Vec<Change>> {
    let mut blocks: Vec<Change> = etcd.list(keys::BLOCKS).await?;
    blocks.retain(|block| !block.has_expired(SystemTime::now()));
    Ok(blocks)
}

/// Returns the block that is then in force: of two of one prefix, the longer stands.
pub async fn add(etcd: &Etcd, prefix: IpNet, expires: Option<SystemTime>) -> Result<Change> {
    let (prefix, mut blocks) = (prefix.trunc(), list(etcd).await?);
    let lasts_as_long =
        |end: Option<SystemTime>| end.is_none_or(|end| expires.is_some_and(|wanted| wanted <= end));
    let standing = (blocks.iter())
        .find(|block| block.prefix() == Some(prefix) && lasts_as_long(block.expires()));
    if let Some(standing) = standing {
        return Ok(standing.clone());
    }
    blocks.retain(|block| block.prefix() != Some(prefix));
    ensure!(
        blocks.len() < MAX_BLOCKS,
        "the fleet has {MAX_BLOCKS} blocks, which is the most; put lasting ones in the policy's `block`"
    );
    // Hosts lift it by their own clocks. The lease only clears the key away.
    let lease = match expires {
        Some(end) => {
            etcd.grant_lease(end.duration_since(SystemTime::now()).unwrap_or_default())
                .await?
        }
        None => 0,
    };
    let block = Change::Block { prefix, expires };
    etcd.put(&keys::block(prefix), serde_json::to_vec(&block)?, lease)
        .await?;
    Ok(block)
}

pub async fn remove(etcd: &Etcd, prefix: IpNet) -> Result<()> {
    etcd.delete(&keys::block(prefix), DeleteOptions::new())
        .await
}
