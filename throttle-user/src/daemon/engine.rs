//! The control loop, which owns the kernel's side.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::{broadcast, watch};

use super::admission::{self, Admission};
use super::gate::Gate;
use super::lock::DETACH_REQUEST;
use super::mailbox::Inbox;
use super::metering::Metering;
use super::metrics::{self, Metrics};
use super::protection::Assessor;
use super::queue::Queue;
use super::supervisor;
use super::unix::Sockets;
use crate::api::admission::{ClientRequests, LatencyReport, QuotaPart};
use crate::api::gate::Sources;
use crate::api::{Event, EventKind, Explanation, Status, fleet};
use crate::kernel::{self, Interface, Kernel};
use crate::policy::Policy;
use crate::recording::Recorder;

/// Twenty corrections within the second in which a surge must be met, at a negligible idle cost.
const TICK: Duration = Duration::from_millis(50);
/// A tick's cost grows with the pools, so an idle host with many ticks less often: with 200, five
/// times a second.
const IDLE_TICK_PER_POOL: Duration = Duration::from_millis(1);
/// How long an interface that returns may go unprotected, and how often the watchdog is fed.
const ROUND: Duration = Duration::from_secs(1);
/// A list of reserved space can hold thousands of proxies. `check` names them all.
const SPARED_SHOWN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Detach,
    /// Leaves the programs in force for the next process.
    Restart,
    /// Leaves them in force, and exits.
    Leave,
}

/// The part of a change of policy that grows with the policy: compiling it, and writing it into
/// the spare halves of the maps. It runs on the thread that makes the change, so ticks go on.
pub struct Stager {
    gate: kernel::gate::Stager,
    admission: admission::Stager,
}

impl Stager {
    /// Changes nothing for packets until [`Engine::apply_staged`].
    pub fn stage(&self, policy: &Arc<Policy>) -> Result<()> {
        self.gate.stage(policy)?;
        self.admission.stage(policy)
    }

    /// Frees what only earlier policies used.
    pub fn tidy(&self) {
        if let Err(error) = self.gate.release_spare_files() {
            log::warn!("cannot free the old list files: {error:#}");
        }
    }
}

pub struct Engine {
    /// First, so that it is dropped while the rest still answers its waiting requests.
    queue: Queue,
    sockets: Sockets,
    gate: Gate,
    admission: Admission,
    metering: Metering,
    metrics: Metrics,
    protection: Assessor,
    kernel: Kernel,
    run_dir: PathBuf,
    policy: watch::Sender<Arc<Policy>>,
    status: watch::Sender<Arc<Status>>,
    events: broadcast::Sender<Event>,
    started: Timestamp,
    fleet: Option<fleet::Report>,
    change_count: usize,
    policy_warnings: Vec<String>,
    ending: Option<Ending>,
}

impl Engine {
    /// Attaches the programs, with `policy` already in their maps.
    pub fn start(
        kernel: Kernel,
        run_dir: &Path,
        state_dir: &Path,
        policy: Arc<Policy>,
        events: broadcast::Sender<Event>,
        recorder: Option<Recorder>,
    ) -> Result<Self> {
        let mut engine = Self {
            queue: Queue::new(&kernel, events.clone())?,
            sockets: Sockets::start(&kernel)?,
            gate: Gate::open(&kernel)?,
            admission: Admission::open(&kernel, run_dir, events.clone())?.recording_to(recorder),
            metering: Metering::start(&kernel, run_dir, state_dir, events.clone())?,
            metrics: Metrics::default(),
            protection: Assessor::start(events.clone())?,
            kernel,
            run_dir: run_dir.to_owned(),
            policy: watch::Sender::new(Arc::clone(&policy)),
            status: watch::Sender::default(),
            events,
            started: Timestamp::now(),
            fleet: None,
            change_count: 0,
            policy_warnings: Vec::new(),
            ending: None,
        };
        let metrics = engine.open_devices(&policy)?;
        engine.stager().stage(&policy)?;
        engine.flip(policy, metrics);
        engine.attach(&engine.policy())?;
        engine.metering.take_over();
        engine.tick();
        Ok(engine)
    }

    /// Ticks, and between ticks serves what other threads ask for.
    pub fn run(&mut self, inbox: &Inbox<Self>) -> Ending {
        let (mut next_tick, mut next_round) = (Instant::now(), Instant::now());
        loop {
            let now = Instant::now();
            if now >= next_tick {
                self.tick();
                next_tick = now + self.pause();
            }
            if now >= next_round {
                self.make_round();
                next_round = now + ROUND;
            }
            if inbox.serve_one(self, next_tick).is_err() {
                return Ending::Detach;
            }
            if let Some(ending) = self.ending {
                return ending;
            }
        }
    }

    pub fn stager(&self) -> Stager {
        Stager {
            gate: self.gate.maps().stager().clone(),
            admission: self.admission.stager(),
        }
    }

    /// Puts `policy` in force, or fails and leaves the running one. It must have been staged.
    pub fn apply_staged(&mut self, policy: Arc<Policy>) -> Result<()> {
        let metrics = self.open_devices(&policy)?;
        self.attach(&policy)?;
        self.flip(policy, metrics);
        Ok(())
    }

    pub fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    /// Takes what the status says about the layers of the policy.
    pub fn describe_policy(&mut self, change_count: usize, warnings: Vec<String>) {
        for new in (warnings.iter()).filter(|warning| !self.policy_warnings.contains(warning)) {
            self.announce(Event::new(EventKind::Warning, "policy", new));
        }
        (self.change_count, self.policy_warnings) = (change_count, warnings);
    }

    pub fn describe_fleet(&mut self, report: Option<fleet::Report>) {
        self.fleet = report;
    }

    pub fn set_quota_parts(&mut self, parts: &[QuotaPart]) {
        self.admission.set_quota_parts(parts);
    }

    pub fn status(&self) -> Status {
        let policy = self.policy();
        let spared = policy.lists.spared.iter().copied();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            started: self.started,
            time: Timestamp::now(),
            dry_run: policy.dry_run,
            interfaces: self.kernel.interfaces().to_vec(),
            gate: self.gate.report(),
            list_faults: policy.lists.file_faults.clone(),
            spared: spared.take(SPARED_SHOWN).collect(),
            left_alone: policy.left_alone.clone(),
            admission: (self.protection).fill(self.sockets.fill(self.admission.report())),
            fleet: self.fleet.as_ref().map(|it| it.at(Timestamp::now())),
            changes: self.change_count,
            warnings: (self.policy_warnings.iter().cloned())
                .chain(self.kernel.warnings().iter().cloned())
                .chain(self.metering.warning())
                .collect(),
        }
    }

    pub fn sources(&self, limit: usize) -> Result<Sources> {
        self.gate.sources(limit)
    }

    pub fn clients(&self) -> Vec<ClientRequests> {
        self.admission.clients()
    }

    pub fn explain(&self, address: IpAddr) -> Result<Explanation> {
        let policy = self.policy();
        Ok(Explanation {
            dry_run: policy.dry_run,
            gate: self.gate.explain(&policy, address)?,
            admission: self.admission.explain(address),
        })
    }

    pub fn take_report(&mut self, report: &LatencyReport) -> Result<()> {
        self.admission.take_report(report)
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.borrow())
    }

    pub fn adopted(&self) -> bool {
        self.kernel.adopted()
    }

    pub fn metering(&self) -> Metering {
        self.metering.clone()
    }

    pub fn watch_status(&self) -> watch::Receiver<Arc<Status>> {
        self.status.subscribe()
    }

    pub fn watch_policy(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    fn tick(&mut self) {
        if let Some(limits) = self.admission.tick()
            && let Err(error) = self.gate.limit_syns(&limits)
        {
            log::warn!("cannot limit SYNs: {error:#}");
        }
        self.gate.tick();
        let status = self.status();
        self.protection.assess(&status, &self.policy.borrow());
        self.status.send_replace(Arc::new(status));
    }

    fn pause(&self) -> Duration {
        let pools = &self.status.borrow().admission.pools;
        if (pools.iter()).any(|pool| pool.offered_per_second > 0.0 || pool.in_flight > 0) {
            return TICK;
        }
        TICK.max(IDLE_TICK_PER_POOL * pools.len() as u32)
    }

    fn make_round(&mut self) {
        // Attaching again would undo a `detach` that could not reach this daemon.
        if self.run_dir.join(DETACH_REQUEST).exists() {
            return self.end(Ending::Detach);
        }
        if !self.kernel.is_pinned() {
            log::warn!(
                "stopping, since the pins in {} were removed",
                self.run_dir.display()
            );
            return self.end(Ending::Detach);
        }
        if let Err(error) = self.attach(&self.policy()) {
            log::warn!("{error:#}");
        }
        supervisor::alive();
    }

    /// The port of the metrics and the device of the queue, if `policy` is the first to need them.
    fn open_devices(&mut self, policy: &Policy) -> Result<metrics::Staged> {
        let metrics = self.metrics.stage(policy)?;
        self.queue.stage(&self.kernel, policy)?;
        Ok(metrics)
    }

    fn flip(&mut self, policy: Arc<Policy>, metrics: metrics::Staged) {
        self.gate.flip();
        self.admission.flip();
        self.sockets.follow(&policy, &self.admission.ids());
        (self.metering).follow(Arc::clone(&policy), self.admission.ids());
        (self.metrics).flip(&policy, metrics, self.status.subscribe());
        self.policy.send_replace(policy);
    }

    fn attach(&mut self, policy: &Policy) -> Result<()> {
        let news = self.kernel.attach(policy)?;
        for changed in &news.interfaces {
            self.announce(interface_event(changed));
        }
        for warning in news.warnings {
            self.announce(Event::new(EventKind::Warning, "interfaces", warning));
        }
        Ok(())
    }

    fn announce(&self, event: Event) {
        self.events.send(event).ok();
    }
}

fn interface_event(
    Interface {
        name, mode, reason, ..
    }: &Interface,
) -> Event {
    let message = match reason {
        Some(reason) => format!("mode {mode}: {reason}"),
        None => format!("mode {mode}"),
    };
    Event::new(EventKind::Interface, name, message)
}
