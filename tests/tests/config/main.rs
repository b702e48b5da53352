//! Configs as people write them, through `throttle check`. None of this needs root.

mod accepted;
mod layers;
mod limits;
mod list_files;
mod listings;
mod mistakes;
mod pages;
mod warnings;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use throttle_tests::{binary, stderr, stdout};

fn check_file(file: &Path) -> Output {
    Command::new(binary())
        .arg("check")
        .arg(file)
        .output()
        .unwrap()
}

/// Checks `config` as `c.toml`, for an interface whose network cannot draw a warning.
fn check(config: impl AsRef<[u8]>) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("c.toml"), config).unwrap();
    let mut command = Command::new(binary());
    command
        .args(["check", "c.toml", "--interface", "elsewhere0"])
        .current_dir(&dir)
        .output()
        .unwrap()
}

/// The one line that `check` says of an invalid config.
#[track_caller]
fn complaint(output: &Output) -> String {
    let said = stderr(output);
    assert_eq!(output.status.code(), Some(2), "{}{said}", stdout(output));
    assert!(
        output.stdout.is_empty() && said.lines().count() == 1,
        "{said}"
    );
    said
}
