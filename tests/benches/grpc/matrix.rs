//! Each client against each server, with three times the calls that a fixed limit lets in.

use throttle_tests::grpc::{
    Call, OK, Peer, Running, UNAVAILABLE, connections_opened, count, service,
};
use throttle_tests::{Host, Report, Target, Testbed};

use crate::h2load::{self, Burst, MANY_REFUSALS};
use crate::peers;

pub const CALLS: u32 = 300;
pub const THREADS: u32 = 6;
pub const LIMIT: &str = "limit = 2";
pub const HANDLER_MILLIS: u32 = 10;

/// Servers end a connection on which too many streams are reset, so some refusals are many or large.
const BURSTS: [Burst; 3] = [
    Burst {
        name: "",
        calls: CALLS as usize,
        streams: THREADS,
        bytes: 0,
        is_current: false,
    },
    Burst {
        name: " (100 at once, a current nghttp2)",
        calls: MANY_REFUSALS * 11 / 10,
        streams: 100,
        bytes: 0,
        is_current: true,
    },
    Burst {
        name: " (16 KB each)",
        calls: 3000,
        streams: 20,
        bytes: 16_000,
        is_current: false,
    },
];

pub fn measure(report: &mut Report) {
    let peers = [
        ("grpc-go", peers::go()),
        ("grpcio", Peer::grpcio()),
        ("tonic", peers::tonic()),
        ("grpc-java", peers::java()),
    ];
    let node = ("Node", Peer::node());
    for percent in [0, 2] {
        let network = Host::new();
        let bed = Testbed::lossy(&network, percent);
        let _daemon = bed.start(&service("grpc", LIMIT));
        for (server_name, peer) in peers.iter().chain([&node]) {
            let server = peer.serve(&bed.server, HANDLER_MILLIS, &[]);
            for (client_name, client) in &peers {
                let (handled, opened) = (server.handled(), connections_opened(&bed.client));
                let calls = client.call(&bed.client, CALLS, THREADS, &[]).finish();
                let name = format!("{percent}% loss, {client_name} to {server_name}");
                let reconnects = connections_opened(&bed.client) - opened - 1;
                check(
                    report,
                    &name,
                    &calls,
                    server.handled() - handled,
                    reconnects,
                );
            }
            let bursts = if percent == 0 {
                &BURSTS[..]
            } else {
                &BURSTS[..1]
            };
            for burst in bursts {
                let name = format!("{percent}% loss, h2load{} to {server_name}", burst.name);
                measure_burst(report, &name, &bed, &server, burst);
            }
        }
    }
}

/// A fault is a further connection, another status, or a handler that ran for a call that failed.
pub fn check(report: &mut Report, name: &str, calls: &[Call], handled: usize, reconnects: u64) {
    let mut odd = calls
        .iter()
        .filter(|it| ![OK, UNAVAILABLE].contains(&it.code))
        .peekable();
    if let Some(call) = odd.peek() {
        println!("  {call:?}");
    }
    let faults = odd.count() + handled.abs_diff(count(calls, OK)) + reconnects as usize;
    tally(report, name, count(calls, UNAVAILABLE), 1, faults);
}

pub fn tally(report: &mut Report, name: &str, refused: usize, least: usize, faults: usize) {
    report.check(
        &format!("{name}: refused"),
        refused as f64,
        "calls",
        Target::at_least(least as f64),
    );
    report.check(
        &format!("{name}: faults"),
        faults as f64,
        "",
        Target::at_most(0.0),
    );
}

/// h2load reads no gRPC status, so a call that it finished and no handler saw was refused.
fn measure_burst(report: &mut Report, name: &str, bed: &Testbed, server: &Running, burst: &Burst) {
    let length = [0x80 | burst.bytes as u8, (burst.bytes >> 7) as u8];
    let field = [&[0x0a], &length[..], &vec![0; burst.bytes.into()]].concat();
    let message = [&[0], &(field.len() as u32).to_be_bytes()[..], &field].concat();
    let (handled, opened) = (server.handled(), connections_opened(&bed.client));
    let headers = ["content-type: application/grpc", "te: trailers"];
    let statuses = h2load::run(&bed.client, burst, &headers, &message);
    // gRPC takes a 503 for UNAVAILABLE.
    let ended = statuses.iter().filter(|it| [200, 503].contains(it)).count();
    let refused = ended.saturating_sub(server.handled() - handled);
    let reconnects = (connections_opened(&bed.client) - opened - 1) as usize;
    let least = if burst.calls > MANY_REFUSALS {
        MANY_REFUSALS
    } else {
        1
    };
    tally(
        report,
        name,
        refused,
        least,
        burst.calls - ended + reconnects,
    );
}
