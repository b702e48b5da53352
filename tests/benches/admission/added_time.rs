//! The time that protection adds to an admitted request of 1 ms.
//!
//! One client alternates, request by request, between two equal testbeds, of which one has the
//! daemon. So whatever else the machine does falls on both alike.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, setns};
use throttle::demo::{Server, ServerSpec, ServiceTime};
use throttle_tests::{Report, SERVER4, Target, Testbed};

use crate::{CONFIG, PORT};

const REQUESTS: usize = 4000;
const SERVICE_MILLIS: u64 = 1;

pub fn measure(report: &mut Report) {
    let beds = [Testbed::new(), Testbed::new()];
    let spec = ServerSpec::new(PORT, 8, ServiceTime::millis(SERVICE_MILLIS));
    let start = |bed: &Testbed| Server::start(&bed.server, spec.clone()).unwrap();
    let _servers = beds.each_ref().map(start);
    let _daemon = beds[1].start(CONFIG);

    for (name, keep_alive) in [("kept alive", true), ("new connection", false)] {
        let [bare, protected] = beds[0].client.enter(|| median_micros(&beds, keep_alive));
        report.note(&format!("{name}: nothing attached"), bare, "µs");
        report.note(&format!("{name}: protected"), protected, "µs");
        let added = 100.0 * (protected - bare) / (SERVICE_MILLIS * 1000) as f64;
        let name = format!("{name}: added, of a {SERVICE_MILLIS} ms request");
        report.check(&name, added, "%", Target::at_most(5.0).floor(6.0));
    }
}

/// Moves the calling thread between the beds' namespaces.
fn median_micros(beds: &[Testbed; 2], keep_alive: bool) -> [f64; 2] {
    let mut latencies: [Vec<Duration>; 2] = Default::default();
    let mut idle = [None, None];
    for side in [0, 1].repeat(REQUESTS) {
        setns(&beds[side].client, CloneFlags::CLONE_NEWNET).unwrap();
        let began = Instant::now();
        let connect = || TcpStream::connect((SERVER4, PORT)).unwrap();
        let mut socket = idle[side].take().unwrap_or_else(connect);
        exchange(&mut socket);
        latencies[side].push(began.elapsed());
        idle[side] = keep_alive.then_some(socket);
    }
    latencies.map(|mut all| all.select_nth_unstable(REQUESTS / 2).1.as_secs_f64() * 1e6)
}

fn exchange(socket: &mut TcpStream) {
    let request = b"GET /items/42 HTTP/1.1\r\nHost: api.example.com\r\nUser-Agent: curl/8.5.0\r\n\
                    Accept: */*\r\n\r\n";
    socket.write_all(request).unwrap();
    let mut response = [0; 256];
    let length = socket.read(&mut response).unwrap();
    let response = &response[..length];
    assert!(response.starts_with(b"HTTP/1.1 200") && response.ends_with(b"\r\n\r\n.."));
}
