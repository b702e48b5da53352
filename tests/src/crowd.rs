//! The figures of a daemon that protects many ports or pods.

use std::time::{Duration, Instant};

use throttle::api::Client;

use crate::{Daemon, Host, Report, Target, wait_until};

pub const CROWD: usize = 200;

/// `daemon` has found [`CROWD`] services, and `add` makes the one of that number.
pub fn measure<T>(
    report: &mut Report,
    (kind, cpu_floor): (&str, f64),
    host: &Host,
    daemon: &Daemon,
    mut add: impl FnMut(usize) -> T,
) {
    let client = Client::new(&host.run_dir()).unwrap();
    let protects = |count| {
        let status = client.status().unwrap();
        status.admission.services.len() == count && status.warnings.is_empty()
    };
    wait_until("every service to be protected", || protects(CROWD));
    let name = format!("daemon CPU, idle with {CROWD} {kind}s");
    report.check(
        &name,
        daemon.cpu_percent(10),
        "%",
        Target::at_most(2.0).floor(cpu_floor),
    );
    let resident = daemon.resident_megabytes();
    report.check(
        "daemon resident, maps apart",
        resident,
        "MB",
        Target::at_most(60.0),
    );

    let (mut added, mut longest) = (Vec::new(), Duration::ZERO);
    for number in CROWD..CROWD + 4 {
        // The first comes at any moment, and the others just after a look: the worst one.
        added.push(add(number));
        let began = Instant::now();
        wait_until("the new service", || protects(number + 1));
        longest = longest.max(began.elapsed());
    }
    let name = format!("time to protect a new {kind}, longest of 4");
    report.check(&name, longest.as_secs_f64(), "s", Target::at_most(2.0));
}
