//! A fleet against a real etcd: three real daemons, and then up to 1,000 simulated hosts.

mod daemons;
mod host;
mod scale;

use std::process::ExitCode;

use throttle_tests::{Report, Target};

fn main() -> ExitCode {
    let mut report = Report::new("Three daemons, 1,200 requests a second for a quota of 400");
    daemons::measure(&mut report);

    let (small, large) = (100, 1_000);
    let [before, after] = [small, large].map(|hosts| {
        println!(
            "\n{hosts} simulated hosts, each with demand from all of {} tenants",
            host::TENANTS
        );
        scale::measure(hosts, &mut report)
    });
    println!("\netcd's load for each host, at {large} hosts over that at {small}");
    for ((name, _, _), (before, after)) in scale::LOADS.iter().zip(before.iter().zip(after)) {
        let growth = (after / large as f64) / (before / small as f64);
        report.check(name, growth, "x", Target::at_most(1.0));
    }
    report.finish()
}
