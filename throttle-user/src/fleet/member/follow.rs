//! Reading and watching what the fleet says.

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use etcd_client::{EventType, GetOptions, KeyValue};
use jiff::Timestamp;

use super::Host;
use super::policy::Wanted;
use super::session::Session;
use crate::fleet::demand::Tally;
use crate::fleet::revisions::{self, Head, Revision};
use crate::fleet::usage::Spent;
use crate::fleet::{etcd, keys};
use crate::policy::Change;

/// The keys that make up the policy, as of a revision of etcd.
#[derive(Default)]
pub struct View {
    revision: i64,
    head: Option<KeyValue>,
    latest_config: Option<KeyValue>,
    blocks: BTreeMap<String, Change>,
}

impl View {
    /// The copy counts only if it was written with the head, since version 0.1 writes none.
    fn copy_of(&self, head: &Head, revision: &Revision) -> Option<String> {
        let copy = self.latest_config.as_ref()?;
        let is_current = copy.mod_revision() == self.head.as_ref()?.mod_revision();
        (is_current && head.latest() == Some(revision))
            .then(|| revisions::unpack(copy.value()).ok())?
    }
}

impl<H: Host> Session<'_, H> {
    pub async fn read_all(&self) -> Result<View> {
        let answer = self
            .etcd
            .get(keys::LIVE, GetOptions::new().with_prefix())
            .await?;
        let mut view = View {
            revision: etcd::revision(answer.header()),
            ..View::default()
        };
        for entry in answer.kvs() {
            self.take(&mut view, entry, EventType::Put);
        }
        self.want(&view).await?;
        Ok(view)
    }

    pub async fn follow(&self, mut view: View) -> Result<Infallible> {
        let mut stream = self.etcd.watch(keys::LIVE, view.revision + 1).await?;
        loop {
            let answer = stream
                .message()
                .await
                .map_err(etcd::plain)?
                .context("it ended the watch")?;
            ensure!(
                answer.compact_revision() == 0,
                "it has compacted changes that were not yet read"
            );
            ensure!(
                !answer.canceled(),
                "it ended the watch: {}",
                answer.cancel_reason()
            );
            let mut policy_changed = false;
            for event in answer.events() {
                if let Some(entry) = event.kv() {
                    policy_changed |= self.take(&mut view, entry, event.event_type());
                }
            }
            if policy_changed {
                self.want(&view).await?;
            }
        }
    }

    pub async fn count_usage_elsewhere(&self) -> Result<Infallible> {
        let (host, mut spent) = (&self.member.host, self.spent.subscribe());
        loop {
            let (policy, spent_now) = (host.policy(), spent.borrow_and_update().clone());
            let rows = if spent_now == Spent::default() {
                Vec::new()
            } else {
                spent_now.elsewhere(
                    &host.current_usage().await,
                    &policy.tenants,
                    Timestamp::now(),
                )
            };
            host.set_used_elsewhere(rows);
            tokio::select! {
                changed = spent.changed() => changed?,
                () = self.member.policy_changes(policy) => {}
            }
        }
    }

    /// Returns whether the key is part of the policy.
    fn take(&self, view: &mut View, entry: &KeyValue, change: EventType) -> bool {
        let present = (change == EventType::Put).then_some(entry);
        match self.etcd.relative(entry) {
            keys::HEAD => {
                view.head = present.cloned();
                return true;
            }
            keys::LATEST_CONFIG => view.latest_config = present.cloned(),
            key if key.starts_with(keys::BLOCKS) => {
                match present.map(etcd::json) {
                    Some(Ok(block @ Change::Block { .. })) => {
                        view.blocks.insert(key.to_owned(), block)
                    }
                    _ => view.blocks.remove(key),
                };
                return true;
            }
            keys::TALLY => {
                if let Some(tally) = Tally::decode(entry.value()) {
                    self.member.update(|report| report.hosts = tally.hosts);
                    self.member.quotas().take(tally);
                    self.member.share_out();
                }
            }
            keys::TALLIER => drop(self.tallier.send_replace(present.map(KeyValue::lease))),
            keys::SPENT => drop(self.spent.send_replace(Spent::decode(entry.value()))),
            _ => {}
        }
        false
    }

    async fn want(&self, view: &View) -> Result<()> {
        let fetched =
            (self.member.wanted.borrow().as_ref()).and_then(|wanted| wanted.config.clone().ok()?);
        let config = match view.head.as_ref().map(etcd::json::<Head>) {
            // An etcd that has lost its data must not take the fleet's protection with it.
            None if self.member.report.borrow().revision.is_some() => {
                Err("etcd has lost the policy; push it again".into())
            }
            None => Ok(None),
            Some(Err(error)) => Err(error.to_string()),
            Some(Ok(head)) => match head.revision_for(&self.member.settings.labels) {
                None => Ok(None),
                Some(revision) if fetched.as_ref().is_some_and(|(it, _)| it == revision) => {
                    Ok(fetched)
                }
                Some(revision) => match view.copy_of(&head, revision) {
                    Some(text) => Some(text),
                    None => revisions::find_config(&self.etcd, revision.number).await?,
                }
                .map(|text| Some((revision.clone(), text.into())))
                .ok_or_else(|| {
                    format!("etcd has lost revision {}; push it again", revision.number)
                }),
            },
        };
        let wanted = Some(Wanted {
            config,
            blocks: view.blocks.values().cloned().collect(),
        });
        self.member
            .wanted
            .send_if_modified(|earlier| std::mem::replace(earlier, wanted.clone()) != wanted);
        Ok(())
    }
}
