//! The daemon's side of admission: it publishes the rules, and each tick resizes the budgets.

mod checkpoint;
mod clients;
mod degradation;
mod escalation;
mod explain;
mod grounds;
mod limiter;
mod measure;
mod pool;
mod probe;
mod reaper;
mod remotes;
mod retry_after;
mod service;
mod stager;
mod sweep;
mod tenants;

use std::collections::HashMap;
use std::mem;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use throttle_common::admission::layout::records::outcome::FAILED;
use tokio::sync::broadcast;

pub use self::checkpoint::forget;
use self::checkpoint::{Checkpoint, Learned};
use self::degradation::Degradation;
use self::escalation::Escalation;
pub use self::limiter::Limiter;
use self::measure::Measurer;
use self::pool::{Pool, Pools};
use self::reaper::Reaper;
use self::remotes::Remotes;
use self::service::Service;
pub use self::stager::Stager;
use self::sweep::Sweep;
use self::tenants::Tenants;
use super::gate::SynLimit;
use crate::api::Event;
use crate::api::admission::{Explanation, LatencyReport, QuotaPart, Report};
use crate::kernel::admission::{Budgets, Flows, Rulebook, Samples};
use crate::kernel::{Kernel, monotonic_ns};
use crate::policy::Policy;
use crate::policy::tables::admission::{Ids, Tables};
use crate::recording::Recorder;

/// Work that grows with the number of tenants or sources is done once a round, not every tick.
const ROUND: Duration = Duration::from_millis(250);

/// Dropping it saves what the controllers have learned, for the next process.
pub struct Admission {
    budgets: Budgets,
    stager: Stager,
    samples: Samples,
    events: broadcast::Sender<Event>,

    policy: Arc<Policy>,
    ids: Arc<Ids>,
    tables: Option<Arc<Tables>>,

    pools: Pools,
    /// In the policy's order.
    services: Vec<Service>,
    tenants: Tenants,
    remotes: Remotes,
    sweep: Sweep,
    measurer: Measurer,
    degradation: Degradation,
    escalation: Escalation,
    reaper: Reaper,
    checkpoint: Checkpoint,
    recorder: Option<Recorder>,
    /// What an earlier daemon learned, until the first policy's pools take it.
    inherited: HashMap<Arc<str>, pool::PoolState>,

    last_tick_ns: u64,
    last_round_ns: u64,
    tick_us: u64,
}

impl Admission {
    /// Changes nothing that is in force. Probes later run on the current tokio runtime.
    pub fn open(kernel: &Kernel, run_dir: &Path, events: broadcast::Sender<Event>) -> Result<Self> {
        let checkpoint = Checkpoint::open(run_dir)?;
        let Learned { levels, pools } = checkpoint.learned();
        let (rulebook, now_ns) = (Rulebook::open(kernel)?, monotonic_ns());
        let tenants = Tenants::new(rulebook.tenants_in_force()?);
        let stager = Stager::new(kernel, rulebook, run_dir);
        Ok(Self {
            budgets: Budgets::open(kernel)?,
            stager: stager.clone(),
            samples: Samples::open(kernel)?,
            events,
            policy: Arc::default(),
            ids: stager.ids(),
            tables: None,
            pools: Pools::new(),
            services: Vec::new(),
            tenants,
            remotes: Remotes::default(),
            sweep: Sweep::default(),
            measurer: Measurer::open(kernel)?,
            degradation: Degradation::new(levels),
            escalation: Escalation::default(),
            reaper: Reaper::spawn(Flows::open(kernel)?)?,
            checkpoint,
            recorder: None,
            inherited: pools,
            last_tick_ns: now_ns,
            last_round_ns: now_ns,
            tick_us: 0,
        })
    }

    /// Before the first policy.
    #[must_use]
    pub fn recording_to(mut self, recorder: Option<Recorder>) -> Self {
        self.recorder = recorder;
        self
    }

    /// Does all that can fail in applying `policy`, and leaves the running one in force.
    pub fn stage(&mut self, policy: &Arc<Policy>) -> Result<()> {
        self.stager.stage(policy)
    }

    /// For staging on another thread.
    pub fn stager(&self) -> Stager {
        self.stager.clone()
    }

    /// Puts the staged policy in force, with its budgets sized before any request can meet them.
    pub fn flip(&mut self) {
        let Some(staged) = self.stager.staged() else {
            return;
        };
        let now_ns = monotonic_ns();
        self.policy = staged.policy;
        let earlier = mem::replace(&mut self.ids, staged.ids);
        for id in self.ids.services.new_since(&earlier.services) {
            service::clear(&mut self.budgets, id);
        }
        for id in self.ids.tenants.new_since(&earlier.tenants) {
            tenants::clear(&self.budgets.tenants[usize::from(id)]);
        }
        self.configure_pools(now_ns);
        self.configure_services();
        self.measurer.follow(&self.services, &self.budgets);
        (self.remotes).configure(&self.policy, &self.ids, &self.budgets);
        self.tenants
            .configure(&self.policy, &self.ids, &self.budgets, now_ns);
        self.degradation.configure(&self.policy.levels);
        (self.reaper).set_timeout(self.policy.per_source.connection_timeout);
        self.budgets.settings().heartbeat_ns.store(now_ns);
        self.steer_level(Duration::ZERO);
        self.stager.flip();
        if let Some(tables) = staged.tables {
            self.tenants
                .change_rules(&tables.tenants, &self.budgets, now_ns);
            self.tables = Some(tables);
        }
    }

    /// Reads, decides and writes. Returns the gate's SYN limits when they are due for renewal.
    pub fn tick(&mut self) -> Option<Vec<SynLimit>> {
        let now_ns = monotonic_ns();
        let elapsed = Duration::from_nanos(now_ns - mem::replace(&mut self.last_tick_ns, now_ns));
        self.gather(now_ns);
        self.remotes.steer(&self.budgets, elapsed, now_ns);
        let is_degraded = self.degradation.level().number > 0;
        for (&id, pool) in &mut self.pools {
            let budget = &self.budgets.pools[usize::from(id)];
            for signal in pool.steer(&self.budgets, is_degraded, now_ns) {
                let event = pool.event(signal, budget, self.policy.dry_run);
                self.events.send(event).ok();
            }
        }
        self.steer_level(elapsed);
        self.budgets.settings().heartbeat_ns.store(now_ns);
        let syn_limits = self.make_round(now_ns);
        self.tick_us = (monotonic_ns() - now_ns) / 1000;
        syn_limits
    }

    pub fn report(&self) -> Report {
        let (level, now_ns) = (self.degradation.level(), self.last_tick_ns);
        let pools = self.pools.iter();
        let services = self.services.iter().map(|service| {
            let pool = &self.pools[&service.pool_id];
            let is_paused = pool.is_paused() || self.remotes.is_any_paused(service.pool_id);
            service.report(&self.budgets, pool, (level.number, is_paused), now_ns)
        });
        Report {
            pools: (pools.map(|(&id, it)| it.report(&self.budgets.pools[usize::from(id)])))
                .collect(),
            services: services.collect(),
            level,
            tenants: self.tenants.report(),
            tenants_read_at_ns: self.tenants.read_at_ns(),
            untracked_connections: self.budgets.settings().untracked.load(),
            tick_us: self.tick_us,
        }
    }

    pub fn explain(&self, address: IpAddr) -> Explanation {
        let address = address.to_canonical();
        let last_refusal = (self.tables.as_ref()).and_then(|tables| {
            explain::last_refusal(address, &tables.host, &self.budgets, &self.ids)
        });
        let mut applies = explain::applies(address, &self.policy, &self.report());
        applies.extend(self.escalation.explain(address));
        Explanation {
            address,
            applies,
            requests: self.requests_of(address),
            last_refusal,
        }
    }

    /// Takes an application's own measurement, for the next tick.
    pub fn take_report(&mut self, report: &LatencyReport) -> Result<()> {
        let name = crate::text::excerpt(&report.service, crate::policy::limits::MAX_NAME_BYTES);
        let service = (self.services.iter_mut())
            .find(|service| *service.name == *report.service)
            .with_context(|| format!("no service is called \"{name}\"; see `throttle status`"))?;
        service.take_report(report)
    }

    /// Tenants that are not listed keep their parts.
    pub fn set_quota_parts(&self, parts: &[QuotaPart]) {
        let now_ns = monotonic_ns();
        for part in parts.iter().filter(|_| self.policy.fleet.is_some()) {
            if let Some(id) = self.ids.tenants.get(&part.tenant) {
                self.tenants.set_part(id, part, &self.budgets, now_ns);
            }
        }
    }

    /// The names behind the kernel's ids, with those that have left the policy.
    pub fn ids(&self) -> Arc<Ids> {
        Arc::clone(&self.ids)
    }

    fn configure_pools(&mut self, now_ns: u64) {
        let mut earlier = mem::take(&mut self.pools);
        let mut inherited = mem::take(&mut self.inherited);
        for config in &self.policy.pools {
            let id = self.ids.pools.id(&config.name);
            let kept = earlier.remove(&id).filter(|it| *it.name == *config.name);
            let mut pool = kept.unwrap_or_else(|| {
                let state = inherited.remove(config.name.as_str());
                let is_resumed = state.is_some();
                let mut pool = Pool::new(&config.name, id, state, &self.budgets, now_ns);
                if let Some(recorder) = &self.recorder {
                    let port = self
                        .policy
                        .services_in(config)
                        .next()
                        .map_or(0, |it| it.port);
                    pool.record(recorder.track(id, port), is_resumed);
                }
                pool
            });
            pool.configure(config, (&self.policy, &self.ids), &self.budgets, now_ns);
            self.pools.insert(id, pool);
        }
        // Connections of a service that has gone may still name its pool.
        let retired = self.ids.pools.iter().map(|(id, _)| id);
        for id in retired.filter(|id| !self.pools.contains_key(id)) {
            pool::open_wide(&self.budgets.pools[usize::from(id)]);
        }
    }

    fn configure_services(&mut self) {
        let mut earlier = mem::take(&mut self.services);
        for config in &self.policy.services {
            let position = earlier.iter().position(|it| *it.name == *config.name);
            let earlier = position.map(|position| earlier.swap_remove(position));
            (self.services).push(Service::new(config, &self.policy, &self.ids, earlier));
        }
    }

    /// Hands each pool its finished requests, those that still wait, its CPU, and probed latencies.
    fn gather(&mut self, now_ns: u64) {
        self.measurer.follow(&self.services, &self.budgets);
        let pools = &mut self.pools;
        self.samples.drain(now_ns, |mut sample| {
            self.measurer.vet(&mut sample);
            // One remote host's failure must not cut the limit of all.
            let is_one_hosts = sample.outcome == FAILED && self.remotes.tells_apart(sample.pool);
            if let Some(pool) = pools.get_mut(&sample.pool).filter(|_| !is_one_hosts) {
                pool.finished(sample, &self.budgets, now_ns);
            }
        });
        self.sweep.run(&self.budgets, &self.measurer, pools, now_ns);
        self.measurer.gather_cpu(pools, now_ns);
        for service in &mut self.services {
            if let Some(pool) = pools.get_mut(&service.pool_id) {
                service.observe(&self.budgets, pool, now_ns);
            }
        }
    }

    fn steer_level(&mut self, elapsed: Duration) {
        if let Some(event) = self.degradation.update(&self.pools, elapsed) {
            self.events.send(event).ok();
        }
        let level = self.degradation.level().number;
        self.budgets.settings().level.store(level.into());
    }

    fn make_round(&mut self, now_ns: u64) -> Option<Vec<SynLimit>> {
        let elapsed = Duration::from_nanos(now_ns - self.last_round_ns);
        if elapsed < ROUND {
            return None;
        }
        self.last_round_ns = now_ns;
        self.tenants.read(&self.budgets, now_ns);
        (self.pools.values_mut()).for_each(|pool| pool.refresh_report(&self.budgets));
        if self.pools.values().any(Pool::is_active) {
            self.checkpoint.save_learned_soon(self.learned());
        }
        let round = escalation::Round {
            budgets: &self.budgets,
            policy: &self.policy,
            pools: &self.pools,
            services: &self.services,
            events: &self.events,
            now_ns,
            elapsed,
        };
        self.escalation.update(&round)
    }

    fn learned(&self) -> Learned {
        let pools = self.pools.values();
        Learned {
            levels: self.degradation.levels().clone(),
            pools: (pools.map(|pool| (Arc::clone(&pool.name), pool.state().clone()))).collect(),
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.tables.is_some() {
            self.checkpoint.save_learned(self.learned());
        }
    }
}
