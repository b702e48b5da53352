//! Finding programs, waiting, and taking turns.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long to wait for something that takes a moment on an idle machine. Only failures pay it.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The top of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Cargo's `target` folder.
pub fn target_dir() -> PathBuf {
    env::current_exe()
        .unwrap()
        .ancestors()
        .nth(3)
        .unwrap()
        .to_owned()
}

/// The path of `program`, which may be absolute. Fails the test if it is not installed.
#[track_caller]
pub fn require(program: &str, debian_package: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|dir| dir.join(program))
        .find(|file| file.exists());
    let Some(found) = found else {
        panic!(
            "{program} is missing: install Debian's {debian_package}, or use `cargo xtask test`"
        );
    };
    found
}

/// Polls until `probe` gives a value. `what` completes "timed out waiting for …".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Held by tests that load the machine or suffer from load, so that no two of them overlap.
#[must_use = "the turn ends when this is dropped"]
pub fn exclusive() -> File {
    // A lock on a file also works when each test is a process of its own.
    let lock = File::open(env::current_exe().unwrap().parent().unwrap()).unwrap();
    lock.lock().unwrap();
    lock
}
