//! Runs the test binaries side by side, since most of them sleep.

use std::io::{self, Write};
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};

use crate::process::{choose, root};

/// Folders of `tests/tests`, in the order in which each lane runs them.
///
/// The longest of those that overload servers in real time. `hosts` boots guests, so it comes when the other
/// lanes have ended.
const LONG: [&str; 3] = ["protocols", "control", "hosts"];
/// They compute, and wait for no clock, so they get only the time that the others leave. So do the unit tests.
const COMPUTING: [&str; 3] = ["flows", "gate", "config"];
const UNIT_TESTS: [&str; 3] = ["--lib", "--bin=xtask", "--doc"];
const LOWEST_PRIORITY: &str = "--adjustment=19";

/// `cargo_test` gives a command to which the choice of a target is added. Each binary's output is printed whole.
pub fn run(cargo_test: impl Fn() -> Result<Command> + Sync) -> Result<()> {
    let mut others = choose(&root().join("tests/tests"), &[])?;
    others.retain(|it| !LONG.contains(&it.as_str()) && !COMPUTING.contains(&it.as_str()));
    // `tenants` first, while no other lane is busy with a guest.
    others.reverse();
    let target = |name: &str| format!("--test={name}");
    let computing = UNIT_TESTS
        .map(str::to_owned)
        .into_iter()
        .chain(COMPUTING.map(target));
    let lanes: [(Vec<_>, bool); 3] = [
        (LONG.map(target).into(), false),
        (others.iter().map(|it| target(it)).collect(), false),
        (computing.collect(), true),
    ];
    let run_lane = |(targets, is_background): &(Vec<String>, bool)| -> Result<Vec<String>> {
        let mut failed = Vec::new();
        for target in targets {
            let mut command = cargo_test()?;
            command.arg(target);
            if !passes(if *is_background {
                nice(&command)
            } else {
                command
            })? {
                failed.push(target.clone());
            }
        }
        Ok(failed)
    };
    let failed = thread::scope(|scope| {
        let lanes = lanes.each_ref().map(|lane| scope.spawn(|| run_lane(lane)));
        let ends = lanes.map(|it| it.join().expect("a lane does not panic"));
        ends.into_iter().collect::<Result<Vec<_>>>()
    })?
    .concat();
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

fn passes(mut command: Command) -> Result<bool> {
    let output = command.output()?;
    io::stdout().write_all(&[output.stderr, output.stdout].concat())?;
    Ok(output.status.success())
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
