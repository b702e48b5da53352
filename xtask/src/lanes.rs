//! Runs the test binaries side by side, since most of them sleep.

use std::io::{self, Write};
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};

use crate::process::{choose, root};

/// Cargo's flags for targets, or folders of `tests/tests`, that run one after another.
type Lane<'a> = &'a [&'a str];

/// They compute and wait for no clock, so they get only the time that the first stage leaves. That has
/// every folder that is not named here.
const COMPUTING: Lane = &["--lib", "--bin=xtask", "--doc", "flows", "config"];
const LOWEST_PRIORITY: &str = "--adjustment=19";

/// Tests in real time come later, when nothing fills the cores. A stage's lanes run side by side.
const LATER_STAGES: [&[Lane]; 2] = [
    &[&["control"], &["tenants"]],
    // These judge goodput, rates and CPU time closely, or start many servers, and bear no neighbour.
    &[&["sockets", "proxies", "fleet", "protocols", "gate", "hosts"]],
];

/// `cargo_test` gives a command to which the choice of a target is added.
pub fn run(cargo_test: impl Fn() -> Result<Command> + Sync) -> Result<()> {
    let named = [&LATER_STAGES.concat().concat(), COMPUTING].concat();
    let folders = choose(&root().join("tests/tests"), &[])?;
    let others: Vec<_> = (folders.iter().map(String::as_str))
        .filter(|it| !named.contains(it))
        .collect();
    let mut failed = Vec::new();
    for stage in [&[COMPUTING, &others][..]].into_iter().chain(LATER_STAGES) {
        thread::scope(|scope| {
            let cargo_test = &cargo_test;
            let start = |lane| scope.spawn(move || run_lane(lane, cargo_test));
            for lane in stage.iter().copied().map(start).collect::<Vec<_>>() {
                failed.extend(lane.join().expect("a lane does not panic")?);
            }
            anyhow::Ok(())
        })?;
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

/// Prints each target's output whole, and gives those that failed.
fn run_lane<'a>(lane: Lane<'a>, cargo_test: &impl Fn() -> Result<Command>) -> Result<Vec<&'a str>> {
    let mut failed = Vec::new();
    for &target in lane {
        let mut command = cargo_test()?;
        command
            .args((!target.starts_with('-')).then_some("--test"))
            .arg(target);
        if lane == COMPUTING {
            command = nice(&command);
        }
        let output = command.output()?;
        io::stdout().write_all(&[output.stderr, output.stdout].concat())?;
        if !output.status.success() {
            failed.push(target);
        }
    }
    Ok(failed)
}

fn nice(command: &Command) -> Command {
    let mut nice = Command::new("nice");
    nice.arg(LOWEST_PRIORITY)
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(root());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => nice.env(name, value),
            None => nice.env_remove(name),
        };
    }
    nice
}
