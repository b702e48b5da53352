//! The daemon runs on the caller, and protects a third party.

use std::thread::sleep;
use std::time::{Duration, Instant};

use throttle::api::admission::Note;
use throttle::demo::{Load, Outcome, Route, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{Daemon, PATIENCE, SERVER4, Testbed, succeed, wait_until};

use crate::support::overload::Capacity;
use crate::support::{curl, service, status};

const PORT: u16 = 8080;

fn start(bed: &Testbed, workers: usize, service_millis: u64) -> (Server, Daemon) {
    let spec = ServerSpec::new(PORT, workers, ServiceTime::millis(service_millis));
    let service = service(PORT, "http", "direction = \"outbound\"");
    let config = format!("interfaces = [\"cli0\"]\n{service}");
    let third_party = Server::start(&bed.server, spec).unwrap();
    (third_party, bed.client.start(&config))
}

fn answering(status: u16, retry_after_seconds: Option<u32>) -> Vec<Route> {
    vec![Route {
        status,
        retry_after_seconds,
        ..Route::new("/")
    }]
}

#[test]
fn calls_beyond_a_third_partys_capacity_fail_locally_and_at_once() {
    let capacity = Capacity {
        workers: 4,
        service_millis: 40,
    };
    let bed = Testbed::new();
    let (third_party, _daemon) = start(&bed, capacity.workers, capacity.service_millis);
    let load = Load::new((SERVER4, PORT), capacity.streams()).keep_alive();
    let results = load.run(&bed.client).unwrap();
    capacity.assert_protected(&results);
    let failed_locally = results.count(Outcome::BUSY) + results.count(Outcome::Reset);
    let sent_on = results.records.len() - failed_locally;
    assert!(third_party.requests_read() <= sent_on as u64, "{results}");
    let refusal = results.latency(Outcome::BUSY, 0.5).unwrap();
    assert!(refusal < Duration::from_millis(capacity.service_millis));
}

#[test]
fn errors_cut_the_calls_which_return_when_the_third_party_recovers() {
    let bed = Testbed::new();
    let (third_party, _daemon) = start(&bed, 1000, 50);
    let forever = 0.0..10.0 * PATIENCE.as_secs_f64();
    let load = Load::new((SERVER4, PORT), [Stream::new(200.0, forever)]);
    let load = load.keep_alive().start(&bed.client).unwrap();
    // The share of calls that reach the third party, over the next half second.
    let share_sent_on = || {
        let calls = || (third_party.requests_read(), load.so_far().records.len());
        let before = calls();
        sleep(Duration::from_millis(500));
        let after = calls();
        (after.0 - before.0) as f64 / (after.1 - before.1) as f64
    };
    assert!(share_sent_on() > 0.9);
    for error in [429, 500] {
        third_party.set_routes(answering(error, None));
        wait_until("calls to be cut", || share_sent_on() < 0.5);
        third_party.set_routes(Vec::new());
        wait_until("calls to return", || share_sent_on() > 0.95);
    }
}

#[test]
fn a_retry_after_is_honoured_and_then_ends() {
    let bed = Testbed::new();
    let (third_party, _daemon) = start(&bed, 8, 1);
    let call = || {
        let mut curl = curl(&bed.client);
        curl.args(["--output", "/dev/null", "--write-out", "%{http_code}"]);
        succeed(curl.arg(format!("http://{SERVER4}:{PORT}/")))
    };
    assert_eq!(call(), "200");
    third_party.set_routes(answering(429, Some(3)));
    let asked = Instant::now();
    assert_eq!(call(), "429");
    third_party.set_routes(Vec::new());
    wait_until("the status to say so", || {
        let notes = status(&bed.client).0.notes;
        notes.contains(&Note::HonouringRetryAfter)
    });
    wait_until("calls to return", || call() == "200");
    assert!(asked.elapsed() >= Duration::from_secs(3));
    assert_eq!(third_party.requests_read(), 3);
    assert!(status(&bed.client).0.refused.retry_after > 0);
}
