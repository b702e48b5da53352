//! The real daemon, as a child process in the server's namespace.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::api::Client;

const LOG_NAME: &str = "daemon.log";

/// A running `throttle`. Dropping it stops the daemon and removes its files.
pub struct Protection {
    daemon: Child,
    client: Client,
    directory: TempDir,
}

impl Protection {
    /// Runs this binary with `arguments`, on run and state directories of its own.
    pub fn spawn(namespace: &File, arguments: &[&str]) -> Result<Self> {
        let directory = TempDir::with_prefix("throttle-demo-")?;
        let run_dir = directory.path().join("run");
        let client = Client::new(&run_dir)?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(arguments)
            .arg("--run-dir")
            .arg(&run_dir)
            .arg("--state-dir")
            .arg(directory.path().join("state"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(directory.path().join(LOG_NAME))?)
            // Ctrl-C goes to the demo alone, which stops things in order.
            .process_group(0);
        let namespace = namespace.try_clone()?;
        // SAFETY: `isolate` only makes system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(isolate(&namespace)?)) };
        Ok(Self {
            daemon: command.spawn().context("starting the daemon")?,
            client,
            directory,
        })
    }

    /// Whether the daemon has attached; an error, with its last words, if it has ended.
    pub fn is_ready(&mut self) -> Result<bool> {
        if let Some(exit) = self.daemon.try_wait()? {
            let log = fs::read_to_string(self.directory.path().join(LOG_NAME))?;
            let cause = log.lines().last().unwrap_or("it gave no reason");
            bail!("the daemon ended ({exit}): {cause}");
        }
        Ok(self.client.status().is_ok())
    }
}

/// With mounts of its own and a signal at the demo's death, not even `kill -9` leaves a daemon or
/// a pinned program behind.
fn isolate(namespace: &File) -> nix::Result<()> {
    setns(namespace, CloneFlags::CLONE_NEWNET)?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    mount(None::<&str>, "/", None::<&str>, private, None::<&str>)?;
    set_pdeathsig(Signal::SIGTERM)
}

impl Drop for Protection {
    fn drop(&mut self) {
        if matches!(self.daemon.try_wait(), Ok(None))
            && kill(Pid::from_raw(self.daemon.id() as i32), Signal::SIGTERM).is_ok()
        {
            self.daemon.wait().ok();
        }
    }
}
