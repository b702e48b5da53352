//! Services whose turns cannot be timed: a probe or the application gives the latency.

use std::io::{self, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use throttle::api::protection::Reason;
use throttle::demo::{Load, Outcome, Results, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{PATIENCE, Process, SERVER4, Testbed, repository, succeed, wait_until};

use crate::support::nginx::{HTTP_PORT, Site};
use crate::support::overload::{Capacity, TIMEOUT, record, results};
use crate::support::{gap, python, script, service, wait_for_port};

const CAPACITY: Capacity = Capacity {
    workers: 4,
    service_millis: 40,
};
const SERVICE_TIME: ServiceTime = ServiceTime::millis(CAPACITY.service_millis);
const UDP_PORT: u16 = 5300;
const WORKERS_PORT: u16 = 9000;

#[test]
fn an_opaque_service_is_protected_by_a_probe() {
    let site = Site::new();
    site.model.set_capacity(CAPACITY.workers, SERVICE_TIME);
    let config = service(HTTP_PORT, "opaque", "probe = { path = \"/model\" }");
    let _daemon = site.bed.start(&config);
    let streams = CAPACITY.streams().map(|it| it.request("GET", "/model"));
    let load = Load::new((SERVER4, HTTP_PORT), streams);
    CAPACITY.assert_protected(&load.run(&site.bed.client).unwrap());
}

#[test]
fn an_opaque_service_with_no_source_of_latency_is_not_limited_and_says_so() {
    let site = Site::new();
    let _daemon = site.bed.start(&service(HTTP_PORT, "opaque", ""));
    let stream = Stream::new(200.0, 0.0..0.5).request("GET", "/model");
    let load = Load::new((SERVER4, HTTP_PORT), [stream]);
    let results = load.timeout(PATIENCE).run(&site.bed.client).unwrap();
    assert_eq!(results.count(Outcome::OK), results.records.len());
    wait_until("the status to say so", || {
        gap(&site.bed.server) == Some(Reason::NoLatency)
    });
}

#[test]
fn the_example_that_reports_its_latency_is_protected() {
    const PORT: u16 = 50051;
    let bed = Testbed::new();
    let config =
        fs::read_to_string(repository().join("examples/reported-latency/throttle.toml")).unwrap();
    let _daemon = bed.start(&config.replace("eth0", "srv0"));
    let mut example = python(&bed.server, "examples/reported-latency/server.py");
    let report_socket = bed.server.run_dir().join("report.sock");
    let _example = Process::spawn(example.arg("--report-socket").arg(report_socket));
    wait_for_port(&bed.server, PORT);

    let phase = |it: Stream| format!("{}:{}", it.per_second, it.seconds.end - it.seconds.start);
    let mut load = script(&bed.client, "grpc_load.py");
    load.arg(format!("{SERVER4}:{PORT}"));
    let printed = succeed(load.args(CAPACITY.streams().map(phase)));
    let calls = printed.lines().map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        let outcome = match words[2] {
            "OK" => Outcome::OK,
            "UNAVAILABLE" => Outcome::Reset,
            "DEADLINE_EXCEEDED" => Outcome::Timeout,
            _ => Outcome::Corrupt,
        };
        let latency = Duration::from_secs_f64(words[1].parse().unwrap());
        record(words[0].parse().unwrap(), latency, outcome)
    });
    CAPACITY.assert_protected(&results(calls.collect()));
}

fn start_workers(bed: &Testbed) -> Server {
    let spec = ServerSpec::new(WORKERS_PORT, CAPACITY.workers, SERVICE_TIME);
    Server::start(&bed.server, spec).unwrap()
}

/// Surges a UDP server that has those workers do a job for each datagram. It gives
/// `on_answer` the time that each took.
fn udp_surge(bed: &Testbed, on_answer: impl Fn(Duration) + Sync) -> Results {
    let socket = bed.server.enter(|| UdpSocket::bind((SERVER4, UDP_PORT)));
    let socket = socket.unwrap();
    socket.set_read_timeout(Some(TIMEOUT / 10)).unwrap();
    let answer = |client| -> io::Result<()> {
        let began = Instant::now();
        let mut job = TcpStream::connect(("127.0.0.1", WORKERS_PORT))?;
        job.set_read_timeout(Some(TIMEOUT * 2))?;
        job.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")?;
        job.read_to_end(&mut Vec::new())?;
        on_answer(began.elapsed());
        socket.send_to(b"done", client).map(drop)
    };
    let is_over = AtomicBool::new(false);
    let serve = || {
        thread::scope(|scope| {
            while !is_over.load(Ordering::Relaxed) {
                if let Ok((_, client)) = socket.recv_from(&mut [0; 16]) {
                    scope.spawn(move || answer(client));
                }
            }
        });
    };
    thread::scope(|scope| {
        scope.spawn(|| bed.server.enter(serve));
        let results = CAPACITY.surge(&bed.client, || {
            let socket = UdpSocket::bind("0.0.0.0:0")?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.send_to(b"work", (SERVER4, UDP_PORT))?;
            socket.recv(&mut [0; 16]).map(drop)
        });
        is_over.store(true, Ordering::Relaxed);
        results
    })
}

#[test]
fn a_udp_service_is_protected_by_a_probe() {
    let bed = Testbed::new();
    let _workers = start_workers(&bed);
    let probe = format!("probe = {{ port = {WORKERS_PORT}, path = \"/\" }}");
    let _daemon = bed.start(&service(UDP_PORT, "udp", &probe));
    CAPACITY.assert_protected(&udp_surge(&bed, |_| {}));
}

#[test]
fn a_udp_service_is_protected_by_its_own_reports() {
    let bed = Testbed::new();
    let _workers = start_workers(&bed);
    let _daemon = bed.start(&service(UDP_PORT, "udp", ""));
    let reports = UnixDatagram::unbound().unwrap();
    let report_socket = bed.server.run_dir().join("report.sock");
    reports.connect(report_socket).unwrap();
    CAPACITY.assert_protected(&udp_surge(&bed, |latency| {
        let latency_ms = latency.as_secs_f64() * 1e3;
        let report = format!(r#"{{"service": "app", "latency_ms": {latency_ms}}}"#);
        reports.send(report.as_bytes()).unwrap();
    }));
}
