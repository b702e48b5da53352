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

/// Returns the block that is then in force: a timed one does not replace a lasting one.
pub async fn add(etcd: &Etcd, prefix: IpNet, expires: Option<SystemTime>) -> Result<Change> {
    let (prefix, mut blocks) = (prefix.trunc(), list(etcd).await?);
    let lasting = Change::Block {
        prefix,
        expires: None,
    };
    if blocks.contains(&lasting) {
        return Ok(lasting);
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
