//! The daemon: a control loop on the main thread ([`engine`]), a thread for changes of policy
//! ([`policy_manager`]), and a small runtime for the API and whatever else waits on sockets.

pub mod admission;
mod directories;
mod discovery;
mod engine;
mod fleet;
pub mod gate;
mod hooks;
mod incidents;
mod journal;
mod layering;
mod level;
mod lock;
mod mailbox;
mod metering;
mod metrics;
mod policy_manager;
mod protection;
mod queue;
mod reports;
mod restart;
mod server;
mod signals;
mod supervisor;
mod unix;

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use tokio::runtime::Runtime;
use tokio::sync::broadcast;

use self::directories::{Access, RunDir};
use self::discovery::Discovery;
use self::engine::{Ending, Engine};
use self::journal::Journal;
use self::layering::Merged;
pub use self::lock::InUse;
use self::policy_manager::PolicyManager;
use self::server::{Backend, Server};
use crate::api::{Event, EventKind};
use crate::kernel::{self, Kernel};
use crate::policy::{Discovered, Flags, FleetLayer, Layers, OwnNetworks, Policy, parse};
use crate::recording::{Recorder, RecordingFile};
use crate::store::changes::Changes;
use crate::store::lists;

#[derive(clap::Args)]
pub struct Options {
    /// The config file; flags override it
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    discovery: discovery::Options,
    /// On SIGTERM, leave the programs in force for the next daemon to adopt
    #[arg(long)]
    keep_attached: bool,
    /// Log each step that admission takes with this client's requests
    #[arg(long, value_name = "ADDRESS")]
    trace: Option<IpAddr>,
    /// Append all that the controllers are given, and decide, to this file, for `simulate --trace`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// At this size the recording loses its older half
    #[arg(long, value_name = "SIZE", default_value = "64MiB", requires = "record", value_parser = record_size)]
    record_size: u64,
    /// Where run-time changes and metered usage are kept
    #[arg(
        long,
        value_name = "DIR",
        env = "THROTTLE_STATE_DIR",
        default_value = "/var/lib/throttle"
    )]
    state_dir: PathBuf,
}

impl Options {
    /// The discovered layer, if there is to be one, is still empty.
    fn layers(&self) -> Result<Layers> {
        let layers = Layers::load(self.config.as_deref(), &self.flags)?;
        if self.discovery.is_on() {
            return Ok(layers.with_discovered(Discovered::default())?);
        }
        Ok(layers)
    }

    fn recording(&self) -> Result<Option<RecordingFile>> {
        let open = |path| RecordingFile::open(path, self.record_size);
        self.record.as_deref().map(open).transpose()
    }
}

fn record_size(text: &str) -> Result<u64> {
    let bytes = parse::amount(text, parse::Unit::Bytes)?;
    let sizes = RecordingFile::MIN_BYTES..=RecordingFile::MAX_BYTES;
    ensure!(sizes.contains(&bytes), "use from 20kB to 1GiB");
    Ok(bytes)
}

/// Runs until told to detach or restart. A failure leaves whatever was in force before.
pub fn run(options: &Options, run_dir: &Path) -> Result<()> {
    if env::var_os(restart::TRIAL_VARIABLE).is_some() {
        options.recording()?;
        return trial_start(options.layers()?, &options.state_dir);
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let ending = serve(&runtime, options, run_dir);
    runtime.shutdown_background();
    match ending? {
        Ending::Detach | Ending::Leave => Ok(()),
        Ending::Restart => Err(restart::execute()),
    }
}

/// Removes the programs and files that a daemon left in `run_dir`, and returns how many
/// interfaces had programs. Fails with [`InUse`] while that daemon lives.
pub fn clean_up(run_dir: &Path) -> Result<usize> {
    kernel::require_privileges()?;
    if !run_dir.exists() {
        return Ok(0);
    }
    let _claim = RunDir::claim(run_dir)?;
    detach(run_dir)
}

/// Removes the programs, and what was learned about them, whether or not a daemon lives.
pub fn detach(run_dir: &Path) -> Result<usize> {
    let attached = kernel::detach(run_dir)?;
    admission::forget(run_dir);
    Ok(attached)
}

/// Loading the object takes some 20 MB for a moment, which glibc would keep.
fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena as `malloc` does.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn serve(runtime: &Runtime, options: &Options, run_dir: &Path) -> Result<Ending> {
    let _context = runtime.enter();
    let (engine_mailbox, engine_inbox) = mailbox::pair();
    let (manager_mailbox, manager_inbox) = mailbox::pair();
    // First, so that a signal during the start is acted on after it and leaves nothing behind.
    signals::spawn(
        &engine_mailbox,
        manager_mailbox.clone(),
        options.keep_attached,
    )?;

    let (mut layers, state_dir) = (options.layers()?, &options.state_dir);
    kernel::require_privileges()?;
    let claimed = RunDir::claim(run_dir)?;
    umask(Mode::from_bits_truncate(0o027));
    let _state_lock = directories::claim_state_dir(state_dir)?;
    let (changes, lost_changes) = Changes::load(state_dir)?;
    let discovery = Discovery::begin(&options.discovery, runtime)?;
    if let Some(discovery) = &discovery {
        layers = layers.with_discovered(discovery.layer())?;
    }
    let (layers, fleet_layer) = over_stored(layers, state_dir);
    let (
        Merged {
            policy,
            mut warnings,
        },
        access,
    ) = first_policy(&layers, &changes)?;
    warnings.extend(lost_changes);
    let policy = Arc::new(policy);

    let events = broadcast::Sender::new(journal::EVENTS_KEPT);
    let journal = Journal::spawn(events.subscribe(), state_dir);
    let incidents = incidents::spawn(state_dir, engine_mailbox.clone(), events.clone())?;
    let backend = Backend {
        engine: engine_mailbox.clone(),
        manager: manager_mailbox.clone(),
        journal: journal.clone(),
        incidents: incidents.clone(),
    };
    let server = Server::spawn(&claimed.socket(), backend)?;
    reports::spawn(run_dir, engine_mailbox.clone(), events.clone())?;
    access.grant(run_dir, state_dir)?;

    let mut engine = start_engine(run_dir, options, &policy, &events)?;
    engine.describe_policy(changes.list().len(), warnings.clone());
    level::spawn(run_dir, engine.watch_status(), events.subscribe());
    hooks::spawn(&events, engine.watch_policy());
    let setup = policy_manager::Setup {
        layers,
        changes,
        policy,
        warnings,
        access,
        stager: engine.stager(),
        run_dir: run_dir.to_owned(),
        state_dir: state_dir.clone(),
        engine: engine_mailbox.clone(),
        events: events.clone(),
    };
    PolicyManager::spawn(setup, manager_inbox)?;
    events.send(started(&engine)).ok();
    if let Some(discovery) = discovery {
        discovery.spawn(manager_mailbox.clone(), engine.watch_status())?;
    }
    let metering = engine.metering();
    let handles = fleet::DaemonHandles {
        state_dir: state_dir.clone(),
        engine: engine_mailbox,
        manager: manager_mailbox,
        metering: metering.clone(),
        events,
        policy: engine.watch_policy(),
        status: engine.watch_status(),
    };
    tokio::spawn(handles.follow(fleet_layer));
    return_free_memory();
    supervisor::ready();

    let ending = engine.run(&engine_inbox);
    drop((engine_inbox, engine));
    if ending == Ending::Detach {
        supervisor::stopping();
        detach(run_dir)?;
        log::info!("detached");
    }
    metering.finish();
    incidents.ask_blocking(move |it| it.finish(ending)).ok();
    runtime.block_on(server.finish());
    journal.save();
    Ok(ending)
}

/// Whatever can be checked before an earlier daemon's maps are touched.
fn first_policy(layers: &Layers, changes: &Changes) -> Result<(Merged, Access)> {
    let merged = layering::merge(layers, changes, None)?;
    // One that is missing may be only late; if all are, the names are more likely wrong.
    let (named, present) = (&merged.policy.interfaces, kernel::interface_names()?);
    if let Some(first) = named.first()
        && !layers.discovers()
        && !named.iter().any(|name| present.contains(name))
    {
        return Err(kernel::unknown_interface(first));
    }
    let access = Access::for_group(merged.policy.group.as_deref())?;
    Ok((merged, access))
}

fn start_engine(
    run_dir: &Path,
    options: &Options,
    policy: &Arc<Policy>,
    events: &broadcast::Sender<Event>,
) -> Result<Engine> {
    let recorder = options
        .recording()?
        .map(|it| Recorder::spawn(it, events.clone()));
    let recorder = recorder.transpose()?;
    let kernel = Kernel::open(run_dir, options.trace)?;
    let (adopted, state_dir) = (kernel.adopted(), &options.state_dir);
    let started = Engine::start(
        kernel,
        run_dir,
        state_dir,
        Arc::clone(policy),
        events.clone(),
        recorder,
    );
    if started.is_err() && !adopted {
        admission::forget(run_dir);
    }
    started
}

/// `layers` over the last good version of each list, and over the fleet's stored policy.
fn over_stored(layers: Layers, state_dir: &Path) -> (Layers, FleetLayer) {
    let layers = lists::restore(layers, state_dir).on_host(&OwnNetworks::read());
    fleet::over_stored_policy(layers, state_dir)
}

/// A start that changes nothing, which a running daemon asks of its successor.
fn trial_start(layers: Layers, state_dir: &Path) -> Result<()> {
    let (layers, _) = over_stored(layers, state_dir);
    first_policy(&layers, &Changes::load(state_dir)?.0)?;
    Kernel::unpinned()
        .and_then(|kernel| kernel.verify_programs())
        .context("its programs do not load")
}

fn started(engine: &Engine) -> Event {
    let verb = if engine.policy().dry_run {
        "counting only (dry run)"
    } else {
        "enforcing"
    };
    let maps = if engine.adopted() { "adopted" } else { "new" };
    let message = format!("version {}, {verb}, {maps} maps", env!("CARGO_PKG_VERSION"));
    Event::new(EventKind::Started, "throttle", message)
}
