//! The real daemon with many tenants.

use std::fmt::Write;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use throttle_tests::{Daemon, Report, Target, Testbed};

use crate::MANY;

const IDLE: Duration = Duration::from_secs(10);

pub fn measure(report: &mut Report) {
    let bed = Testbed::new();
    let daemon = bed.start(&config(100));
    sleep(Duration::from_secs(1));
    let before = cpu_time(&daemon);
    sleep(IDLE);
    let percent = cpu_time(&daemon)
        .saturating_sub(before)
        .div_duration_f64(IDLE)
        * 100.0;
    report.check(
        "idle daemon, 10,000 tenants, of one core",
        percent,
        "%",
        Target::at_most(1.0).floor(1.2),
    );

    bed.server.configure(&config(200));
    let began = Instant::now();
    bed.server.throttle(&["reload"]);
    report.note(
        "`throttle reload` that changes 10,000 quotas",
        began.elapsed().as_secs_f64() * 1000.0,
        "ms",
    );
    daemon.stop();
}

fn config(quota: u32) -> String {
    let mut text = "[[service]]\nport = 8080\ntenant_header = 'X-Api-Key'\n".to_owned();
    for index in 0..MANY {
        let (high, low) = (index >> 8, index & 255);
        writeln!(
            text,
            "[[tenant]]\nname = 't{index}'\nsources = ['10.{high}.{low}.0/24']\n\
             keys = ['key-{index}']\nrequests = '{quota}/s'"
        )
        .unwrap();
    }
    text
}

/// Over all of its threads.
fn cpu_time(daemon: &Daemon) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap();
    let of_each = threads.map(|thread| {
        let counts = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        Duration::from_nanos(counts.split(' ').next().unwrap().parse().unwrap())
    });
    of_each.sum()
}
