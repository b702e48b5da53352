//! One connection to etcd, from its first read to its first failure.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_client::{LeaseKeepAliveStream, LeaseKeeper};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Host, Member};
use crate::fleet::etcd::{self, Etcd};
use crate::fleet::usage::Spent;
use crate::fleet::{pace, tally};

const RENEWALS_PER_LEASE: u32 = 4;

pub(super) struct Session<'a, H> {
    pub member: &'a Member<H>,
    pub etcd: Etcd,
    /// The lease of the host that tallies.
    pub tallier: watch::Sender<Option<i64>>,
    pub spent: watch::Sender<Spent>,
}

impl<H: Host> Member<H> {
    /// Each session reads everything afresh and watches from there, so neither a gap nor a
    /// compaction can hide a change. It takes up `lease` again if etcd still has that.
    pub(super) async fn session(&self, url: &str, lease: &mut Option<i64>) -> Result<Infallible> {
        let session = Session {
            member: self,
            etcd: Etcd::connect_to(url, &self.settings).await?,
            tallier: watch::Sender::default(),
            spent: watch::Sender::default(),
        };
        // First, so that policy still arrives from an etcd that is too full to take a write.
        let view = session.read_all().await?;
        let earlier = *lease;
        let (keeper, answers) = session.take_lease(earlier).await?;
        let id = *lease.insert(keeper.id());
        tokio::select! {
            failure = session.renew(keeper, answers) => failure,
            failure = session.follow(view) => failure,
            failure = session.publish_record(id, url) => failure,
            failure = session.publish_demand(id) => failure,
            failure = session.publish_usage() => failure,
            failure = session.count_usage_elsewhere() => failure,
            failure = session.tally_in_turn(id, earlier.is_some_and(|earlier| earlier != id)) => failure,
        }
    }
}

impl<H: Host> Session<'_, H> {
    async fn take_lease(
        &self,
        earlier: Option<i64>,
    ) -> Result<(LeaseKeeper, LeaseKeepAliveStream)> {
        let mut client = self.etcd.client();
        if let Some(id) = earlier
            && etcd::call(client.lease_time_to_live(id, None)).await?.ttl() >= 0
        {
            return etcd::call(client.lease_keep_alive(id)).await;
        }
        let id = self
            .etcd
            .grant_lease(pace::lease(self.member.hosts()))
            .await?;
        etcd::call(client.lease_keep_alive(id)).await
    }

    /// Also the session's heartbeat: a connection that has gone silent is noticed here.
    async fn renew(
        &self,
        mut keeper: LeaseKeeper,
        mut answers: LeaseKeepAliveStream,
    ) -> Result<Infallible> {
        let mut life = pace::lease(self.member.hosts());
        loop {
            keeper.keep_alive().await.map_err(etcd::plain)?;
            let answer = timeout(life, answers.message())
                .await
                .ok()
                .context("it has stopped answering")?;
            let seconds = answer
                .map_err(etcd::plain)?
                .map_or(0, |answer| answer.ttl());
            ensure!(seconds > 0, "this host's lease has ended");
            life = Duration::from_secs(seconds as u64);
            if self.member.report.borrow().connected {
                self.member
                    .update(|report| report.last_contact = Some(Timestamp::now()));
            }
            sleep(life / RENEWALS_PER_LEASE).await;
        }
    }

    async fn tally_in_turn(&self, lease: i64, lost_a_lease: bool) -> Result<Infallible> {
        // After an outage, the first host back would count only itself and take every quota whole.
        if lost_a_lease {
            sleep(2 * pace::retrying(self.member.hosts())).await;
        }
        let mut tallier = self.tallier.subscribe();
        loop {
            let holder = *tallier.borrow_and_update();
            if holder.is_none() {
                tally::apply_for_the_job(&self.etcd, &self.member.key, lease).await?;
            }
            tokio::select! {
                changed = tallier.changed() => changed?,
                failure = tally::sum_demand(&self.etcd, lease), if holder == Some(lease) => return failure,
                failure = tally::sum_usage(&self.etcd, lease, self.member), if holder == Some(lease) => return failure,
            }
        }
    }
}
