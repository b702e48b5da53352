//! How soon real daemons follow a push, a shift in demand and a death.

use std::thread::sleep;
use std::time::{Duration, Instant};

use throttle::api::Client;
use throttle_tests::{FleetBed, GOLD_POLICY, Report, Target};

const QUOTA: f64 = 400.0;
const TIME_TO_SETTLE: Duration = Duration::from_secs(3);
const WINDOW: Duration = Duration::from_secs(2);

pub fn measure(report: &mut Report) {
    let bed = FleetBed::new(3, 1);
    let mut daemons = bed.start_all();

    let began = Instant::now();
    bed.push(&format!("{GOLD_POLICY}requests = '{QUOTA}/s'"), &[]);
    for host in &bed.lan.servers {
        let client = Client::new(&host.run_dir()).unwrap();
        throttle_tests::wait_until("the policy", || {
            client.status().unwrap().fleet.unwrap().revision.is_some()
        });
    }
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    report.check(
        "from running `fleet push` to in force on all",
        milliseconds,
        "ms",
        Target::at_most(1_000.0),
    );

    let traffic = bed.traffic();
    let mut check = |when: &str, offered: [u32; 3]| {
        traffic.offer(&offered);
        sleep(TIME_TO_SETTLE);
        let error = (traffic.measure(WINDOW).iter().sum::<f64>() / QUOTA - 1.0).abs();
        report.check(
            &format!("quota error 3 s after {when}"),
            error * 100.0,
            "%",
            Target::at_most(5.0),
        );
    };
    check("demand begins, split 80/15/5", [960, 180, 60]);
    check("the split reverses", [60, 180, 960]);

    // The worst death: that of the host which tallies, while it has most of the quota.
    let dead = bed.tallier();
    check(
        "it moves to the host that tallies",
        [0, 1, 2].map(|host| if host == dead { 960 } else { 120 }),
    );
    daemons.remove(dead).crash();
    check(
        "that host dies",
        [0, 1, 2].map(|host| if host == dead { 0 } else { 600 }),
    );
}
