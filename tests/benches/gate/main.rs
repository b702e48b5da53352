//! What the gate costs, beside an empty program, xdp-filter and an nftables meter.
//!
//! Name parts to run only those: `cost`, `cores`, `tc`, `veth`, `goodput`.

mod chart;
mod cores;
mod cost;
mod flood;
mod goodput;
mod programs;
mod rules;
mod tc;
mod timing;
mod veth;

use std::process::ExitCode;

use throttle_tests::{Host, Report};

fn main() -> ExitCode {
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    let is_wanted = |part: &str| named.is_empty() || named.iter().any(|it| it == part);
    let mut report = Report::new("The gate");
    if is_wanted("cost") {
        cost::measure(&mut report);
    }
    if is_wanted("cores") {
        cores::measure(&mut report);
    }
    if is_wanted("tc") {
        Host::new().enter(|| tc::measure(&report));
    }
    if is_wanted("veth") {
        veth::measure(&mut report);
    }
    if is_wanted("goodput") {
        goodput::measure(&mut report);
    }
    report.finish()
}
