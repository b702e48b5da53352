//! How long a refusal takes, and what protection adds to a call of 1 ms, with grpc-go at both ends.

use throttle_tests::grpc::{Call, OK, UNAVAILABLE, service};
use throttle_tests::{Report, Target, Testbed, median};

use crate::peers;

/// The two beds take turns, so that whatever else the machine does falls on both alike.
const ROUNDS: usize = 12;
const CALLS: u32 = 150;

pub fn measure(report: &mut Report) {
    let (go, beds) = (peers::go(), [Testbed::new(), Testbed::new()]);
    let daemon = beds[1].start(&service("grpc", ""));
    let servers = beds.each_ref().map(|bed| go.serve(&bed.server, 1, &[]));
    let mut calls = [Vec::new(), Vec::new()];
    for side in [0, 1].repeat(ROUNDS) {
        calls[side].extend(go.call(&beds[side].client, CALLS, 1, &[]).finish());
    }
    let [bare, protected] = calls.map(|it| median_micros(&it, OK));
    report.note("a call: nothing attached", bare, "µs");
    report.note("a call: protected", protected, "µs");
    report.check(
        "added, of a 1 ms call",
        (protected - bare) / 10.0,
        "%",
        Target::at_most(5.0).floor(13.0),
    );
    drop((daemon, servers));

    let bed = Testbed::new();
    let _daemon = bed.start(&service("grpc", "limit = 1"));
    let _server = go.serve(&bed.server, 200, &[]);
    let refusal_ms = median_micros(&go.call(&bed.client, 1000, 2, &[]).finish(), UNAVAILABLE) / 1e3;
    report.check(
        "refusal latency p50",
        refusal_ms,
        "ms",
        Target::at_most(1.0),
    );
}

fn median_micros(calls: &[Call], code: i32) -> f64 {
    let matching = calls.iter().filter(|it| it.code == code);
    median(matching.map(|it| it.seconds * 1e6).collect())
}
