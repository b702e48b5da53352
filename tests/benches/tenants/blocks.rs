//! What one more run-time block costs when there are few, and when there are many.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use throttle::api::{Client, Outcome};
use throttle::policy::Change;
use throttle_tests::{Report, Target, Testbed};

const MANY: usize = 3500;
const SAMPLES: usize = 100;

pub fn measure(report: &mut Report) {
    let bed = Testbed::new();
    let daemon = bed.start("");
    let client = Client::new(&bed.server.run_dir()).unwrap();
    let block = |number: usize| {
        let prefix = IpAddr::from(Ipv4Addr::from(0x0a00_0000 + 257 * number as u32)).into();
        let (change, began) = (
            Change::Block {
                prefix,
                expires: None,
            },
            Instant::now(),
        );
        client.post::<Outcome>("/v1/changes", &change).unwrap();
        began.elapsed().as_secs_f64() * 1000.0
    };
    let mut millis: Vec<_> = (0..MANY + SAMPLES).map(block).collect();
    let [few, many] = [0, MANY].map(|first| {
        let samples = &mut millis[first..first + SAMPLES];
        *samples
            .select_nth_unstable_by(SAMPLES / 2, f64::total_cmp)
            .1
    });
    report.note("a run-time block, median of the first 100", few, "ms");
    report.check(
        "the same after 3,500, over that",
        many / few,
        "×",
        Target::at_most(1.5),
    );
    daemon.stop();
}
