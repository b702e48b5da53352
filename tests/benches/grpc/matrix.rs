//! Each client against each server, with three times the calls that a fixed limit lets in.

use throttle_tests::grpc::{
    Call, OK, PORT, Peer, Running, UNAVAILABLE, connections_opened, count, service,
};
use throttle_tests::{Host, Report, SERVER4, Target, Testbed, require, succeed};

use crate::peers;

pub const CALLS: u32 = 300;
pub const THREADS: u32 = 6;
pub const LIMIT: &str = "limit = 2";
pub const HANDLER_MILLIS: u32 = 10;

/// What h2load sends on one connection.
struct Burst {
    name: &'static str,
    calls: usize,
    streams: u32,
    /// Of a message's one field.
    bytes: u16,
}

/// Servers end a connection on which too many streams are reset, so some refusals are many or large.
const BURSTS: [Burst; 3] = [
    Burst {
        name: "",
        calls: CALLS as usize,
        streams: THREADS,
        bytes: 0,
    },
    Burst {
        name: " (100 at once)",
        calls: 10_000,
        streams: 100,
        bytes: 0,
    },
    Burst {
        name: " (16 KB each)",
        calls: 3000,
        streams: 20,
        bytes: 16_000,
    },
];

pub fn measure(report: &mut Report) {
    let peers = [
        ("grpc-go", peers::go()),
        ("grpcio", Peer::grpcio()),
        ("tonic", peers::tonic()),
        ("grpc-java", peers::java()),
    ];
    for percent in [0, 2] {
        let network = Host::new();
        let bed = Testbed::lossy(&network, percent);
        let _daemon = bed.start(&service("grpc", LIMIT));
        for (server_name, peer) in &peers {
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
                h2load(report, &name, &bed, &server, burst);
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
    tally(report, name, count(calls, UNAVAILABLE), faults);
}

fn tally(report: &mut Report, name: &str, refused: usize, faults: usize) {
    report.check(
        &format!("{name}: refused"),
        refused as f64,
        "calls",
        Target::AtLeast(1.0),
    );
    report.check(
        &format!("{name}: faults"),
        faults as f64,
        "",
        Target::AtMost(0.0),
    );
}

/// It reads no gRPC status, so a call that it finished and no handler saw was refused.
fn h2load(report: &mut Report, name: &str, bed: &Testbed, server: &Running, burst: &Burst) {
    let length = [0x80 | burst.bytes as u8, (burst.bytes >> 7) as u8];
    let field = [&[0x0a], &length[..], &vec![0; burst.bytes.into()]].concat();
    let message = [&[0], &(field.len() as u32).to_be_bytes()[..], &field].concat();
    let before = server.handled();
    let mut h2load = bed.client.command(require("h2load", "nghttp2-client"));
    h2load
        .args(["-H", "content-type: application/grpc", "-H", "te: trailers"])
        .args([
            "-n",
            &burst.calls.to_string(),
            "-m",
            &burst.streams.to_string(),
            "-d",
        ])
        .arg(bed.client.write("message", message))
        .arg(format!("http://{SERVER4}:{PORT}/shop.Orders/Get"));
    let printed = succeed(&mut h2load);
    let (start, _) = printed.split_once(" succeeded").unwrap();
    let succeeded: usize = start.rsplit(' ').next().unwrap().parse().unwrap();
    let refused = succeeded.saturating_sub(server.handled() - before);
    tally(report, name, refused, burst.calls - succeeded);
}
