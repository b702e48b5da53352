//! The real `throttle` binary, on a [`Host`].

use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Host, PATIENCE, Process, succeed, wait_until};

/// The binary of the same build as this test, or the one that `THROTTLE_BINARY` names.
pub fn binary() -> PathBuf {
    let path = env::var_os("THROTTLE_BINARY").map_or_else(
        || {
            env::current_exe()
                .unwrap()
                .ancestors()
                .nth(2)
                .unwrap()
                .join("throttle")
        },
        PathBuf::from,
    );
    assert!(
        path.exists(),
        "{} is not built: use `cargo xtask test`",
        path.display()
    );
    path
}

impl Host {
    pub fn run_dir(&self) -> PathBuf {
        self.dir().join("run")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir().join("state")
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("throttle.toml")
    }

    /// As the package's mount unit does. Returns the folder.
    pub fn mount_pins(&self) -> PathBuf {
        let pins = self.run_dir().join("bpf");
        fs::create_dir_all(&pins).unwrap();
        mount(
            Some("bpf"),
            &pins,
            Some("bpf"),
            MsFlags::empty(),
            None::<&str>,
        )
        .unwrap();
        pins
    }

    /// Writes the config file. Unless it names its interfaces, they are `["srv0"]`.
    pub fn configure(&self, config: &str) {
        let named = config
            .lines()
            .any(|line| line.trim_start().starts_with("interfaces"));
        let interfaces = if named {
            ""
        } else {
            "interfaces = [\"srv0\"]\n"
        };
        fs::write(self.config_path(), format!("{interfaces}{config}")).unwrap();
    }

    /// `throttle --run-dir … ARGS`, not yet run.
    pub fn throttle_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.arg("--run-dir").arg(self.run_dir()).args(args);
        command
    }

    /// Runs a `throttle` command that must succeed, and returns what it printed.
    #[track_caller]
    pub fn throttle(&self, args: &[&str]) -> String {
        succeed(&mut self.throttle_command(args))
    }

    /// Runs a `throttle` command that may fail.
    pub fn try_throttle(&self, args: &[&str]) -> Output {
        self.throttle_command(args).output().unwrap()
    }

    /// What `status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.throttle(&["status", "--json"])).unwrap()
    }

    /// `throttle run` with this host's config file and state directory, not yet run.
    pub fn run_command(&self) -> Command {
        let mut command = self.throttle_command(&["run", "--config"]);
        command
            .arg(self.config_path())
            .arg("--state-dir")
            .arg(self.state_dir());
        command
    }

    /// What a start that is meant to fail prints. One that works is ended, so that its test cannot hang.
    pub fn try_run(&self, more: &[&str]) -> Output {
        let run = self.run_command();
        let mut command = self.command("timeout");
        command.arg(PATIENCE.as_secs().to_string()).arg(binary());
        command.args(run.get_args()).args(more).output().unwrap()
    }

    /// Starts a daemon with `config`, and waits until it is attached.
    #[track_caller]
    pub fn start(&self, config: &str) -> Daemon {
        self.configure(config);
        self.start_command(&mut self.run_command())
    }

    /// Starts `run --auto` with `config`, which need name no interface.
    #[track_caller]
    pub fn start_auto(&self, config: &str) -> Daemon {
        fs::write(self.config_path(), config).unwrap();
        self.start_command(self.run_command().arg("--auto"))
    }

    /// Starts any command that runs a daemon on this host's run directory.
    #[track_caller]
    pub fn start_command(&self, command: &mut Command) -> Daemon {
        let log = self.dir().join("daemon.log");
        let sink = fs::File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        let process = Process::spawn(command.stdout(sink.try_clone().unwrap()).stderr(sink));
        let mut daemon = Daemon { process, log };
        wait_until("the daemon to attach", || {
            assert_eq!(
                daemon.process.try_wait().unwrap(),
                None,
                "the daemon exited"
            );
            self.try_throttle(&["status", "--json"]).status.success()
        });
        daemon
    }
}

/// A running daemon. Dropping it is `kill -9`; its log is printed if the test has failed.
#[must_use = "dropping it kills the daemon"]
pub struct Daemon {
    process: Process,
    log: PathBuf,
}

impl Daemon {
    /// What every daemon of this host has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Of one core, over the next `seconds`.
    pub fn cpu_percent(&self, seconds: u64) -> f64 {
        let clock = clock_getcpuclockid(Pid::from_raw(self.id() as i32)).unwrap();
        let used = || Duration::from(clock.now().unwrap());
        let (before, began) = (used(), Instant::now());
        thread::sleep(Duration::from_secs(seconds));
        100.0 * (used().saturating_sub(before)).div_duration_f64(began.elapsed())
    }

    /// Apart from the maps that it shares with the kernel.
    pub fn resident_megabytes(&self) -> f64 {
        let mappings = fs::read_to_string(format!("/proc/{}/smaps", self.id())).unwrap();
        // Each mapping's description ends with its flags.
        let ordinary = (mappings.split("VmFlags:")).filter(|it| !it.contains("bpf-map"));
        let sizes = ordinary.filter_map(|it| it.split_once("\nRss:")?.1.split_whitespace().next());
        sizes.map(|it| it.parse::<f64>().unwrap()).sum::<f64>() * 1024.0 / 1e6
    }

    /// Sends SIGTERM, and waits for a clean exit.
    #[track_caller]
    pub fn stop(self) {
        let log = self.log.clone();
        let status = self.end_with(Signal::SIGTERM);
        assert!(
            status.success(),
            "{status}:\n{}",
            fs::read_to_string(log).unwrap()
        );
    }

    /// `kill -9`.
    pub fn crash(self) {
        self.end_with(Signal::SIGKILL);
    }

    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> ExitStatus {
        self.process.signal(signal);
        self.process.wait_for_exit()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.wait_for_exit()
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}
