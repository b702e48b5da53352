//! What many tenants and many sources cost the kernel and the daemon.

mod blocks;
mod crowd;
mod daemon;
mod pages;
mod requests;

use std::process::ExitCode;

use throttle_tests::{Host, Report};

const MANY: usize = 10_000;

fn main() -> ExitCode {
    let mut report = Report::new("Tenants");
    Host::new().enter(|| {
        requests::measure(&mut report);
        crowd::measure(&mut report);
    });
    daemon::measure(&mut report);
    blocks::measure(&mut report);
    pages::measure(&mut report);
    report.finish()
}
