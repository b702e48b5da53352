//! What the daemon stores: it outlasts upgrades, crashes, full disks and files that go missing.

mod blocks;
mod directories;
mod lists;
mod loss;
mod released;
mod usage;
mod vanished;

use std::process::Output;

use throttle::api::Client;
use throttle_tests::{Host, stderr};

fn client(host: &Host) -> Client {
    Client::new(&host.run_dir()).unwrap()
}

fn is_blocked(host: &Host, address: &str) -> bool {
    host.throttle(&["explain", address]).contains("Blocked")
}

#[track_caller]
fn failure(output: &Output) -> String {
    assert!(!output.status.success(), "it succeeded");
    stderr(output)
}
