//! Children that do not outlive their test.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::{LazyLock, mpsc};
use std::thread;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::wait_for;

type Order = (Command, mpsc::Sender<io::Result<Child>>);

/// The death signal comes when the spawning *thread* ends, so one that never ends does it.
static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
    let (orders, queue) = mpsc::channel::<Order>();
    thread::spawn(move || {
        for (mut command, reply) in queue {
            drop(reply.send(command.spawn()));
        }
    });
    orders
});

/// A child that is killed, with its own children, on drop, and told to stop if the test dies.
pub struct Process(Child);

impl Process {
    /// Takes the contents of `command`, which usually comes from [`crate::Host::command`].
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().display().to_string();
        let mut command = std::mem::replace(command, Command::new("false"));
        // SAFETY: `prctl` is async-signal-safe.
        unsafe {
            command
                .process_group(0)
                .pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?))
        };
        let (reply, spawned) = mpsc::channel();
        SPAWNER.send((command, reply)).unwrap();
        Self(
            spawned
                .recv()
                .unwrap()
                .unwrap_or_else(|error| panic!("cannot run {program}: {error}")),
        )
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.0.try_wait().unwrap())
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it is reaped, its id may belong to someone else.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            drop(self.0.wait());
        }
    }
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed ({}):\n{}{}",
        output.status,
        stdout(&output),
        stderr(&output)
    );
    stdout(&output)
}
