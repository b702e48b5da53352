//! Three servers, of which one can serve a third of its share, and a client that takes them in turn
//! and retries UNAVAILABLE. No limit is configured, and every call counts.

use std::thread::sleep;
use std::time::Duration;

use throttle_tests::grpc::{OK, PORT, Peer, count, service};
use throttle_tests::{Lan, Report, Target};

/// Workers and milliseconds: 400 calls a second each, and 20.
const SERVERS: [(&str, u32); 3] = [("8", 20), ("8", 20), ("2", 100)];
/// About 180 calls a second.
const THREADS: u32 = 200;
const OPTIONS: [&str; 5] = ["--retry", "--deadline", "1", "--rest-millis", "1000"];

pub fn measure(report: &mut Report) {
    let name = "three servers, one degraded: succeeded";
    let ([bare], [first, next]) = (run(false, [8]), run(true, [25, 15]));
    report.note(&format!("{name}, nothing attached"), bare, "%");
    for (when, share) in [("from a cold start", first), ("afterwards", next)] {
        report.check(
            &format!("{name} {when}"),
            share,
            "%",
            Target::at_least(99.5).floor(99.0),
        );
    }
}

/// One client after another, each for so many seconds.
fn run<const N: usize>(is_protected: bool, seconds: [u64; N]) -> [f64; N] {
    let (lan, peer) = (Lan::new(SERVERS.len()), Peer::grpcio());
    let mut running = Vec::new();
    for (host, (workers, millis)) in lan.servers.iter().zip(SERVERS) {
        let daemon = is_protected.then(|| host.start(&service("grpc", "")));
        running.push((daemon, peer.serve(host, millis, &["--workers", workers])));
    }
    let addresses = [0, 1, 2].map(|server| format!("{}:{PORT}", Lan::address4(server)));
    let target = format!("ipv4:{}", addresses.join(","));
    seconds.map(|seconds| {
        let client = peer.call_at(&lan.client, &target, 0, THREADS, &OPTIONS);
        sleep(Duration::from_secs(seconds));
        let calls = client.finish();
        100.0 * count(&calls, OK) as f64 / calls.len() as f64
    })
}
