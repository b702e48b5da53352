//! Putting the fleet's policy in force. It runs apart from the session, so that a slow merge
//! costs no lease and a lost connection cuts no change short.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::{Host, Member};
use crate::fleet::revisions::Revision;
use crate::policy::{Change, FleetLayer, Policy};

/// How soon a change of the host's own layers is noticed, after which a refused policy may fit.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What etcd holds for this host.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    /// None if no revision is meant for it; an error if etcd's keys are missing or damaged.
    pub config: Result<Option<(Revision, Arc<str>)>, String>,
    pub blocks: Vec<Change>,
}

/// A layer of revision 0 has only blocks.
pub fn number(layer: &FleetLayer) -> Option<u64> {
    u64::try_from(layer.revision)
        .ok()
        .filter(|number| *number > 0)
}

impl<H: Host> Member<H> {
    pub(super) async fn apply_policies(&self, applied: &mut FleetLayer) -> Infallible {
        let mut news = self.wanted.subscribe();
        loop {
            let wanted = news.borrow_and_update().clone();
            let mut refused = false;
            if let Some(wanted) = wanted {
                let error = self.apply(wanted, applied).await.err();
                refused = error.is_some();
                self.update(|report| {
                    (report.revision, report.policy_error) = (number(applied), error);
                });
                self.share_out();
            }
            tokio::select! {
                _ = news.changed() => {}
                () = self.policy_changes(self.host.policy()), if refused => {}
            }
        }
    }

    async fn apply(
        &self,
        Wanted { config, blocks }: Wanted,
        applied: &mut FleetLayer,
    ) -> Result<(), String> {
        let refusal = match config {
            Ok(config) => {
                let (revision, config) = config.map_or((0, String::new()), |(it, text)| {
                    (it.number, text.to_string())
                });
                let layer = FleetLayer {
                    revision: revision as i64,
                    config,
                    blocks: blocks.clone(),
                };
                match self.replace(applied, layer).await {
                    Ok(()) => return Ok(()),
                    Err(error) => {
                        format!("cannot apply revision {revision}: {}", error.root_cause())
                    }
                }
            }
            Err(error) => error,
        };
        // Blocks are for emergencies, so they go over the last good policy too.
        let layer = FleetLayer {
            blocks,
            ..applied.clone()
        };
        self.replace(applied, layer).await.ok();
        Err(refusal)
    }

    async fn replace(&self, applied: &mut FleetLayer, layer: FleetLayer) -> anyhow::Result<()> {
        if layer != *applied {
            self.host.apply(layer.clone()).await?;
            *applied = layer;
        }
        Ok(())
    }

    pub(super) async fn policy_changes(&self, before: Arc<Policy>) {
        while Arc::ptr_eq(&before, &self.host.policy()) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
