//! The daemon runs on the caller, and protects a third party.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use throttle::api::admission::Note;
use throttle::demo::{Load, Outcome, Route, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{Daemon, Host, PATIENCE, SERVER4, Testbed, succeed, wait_until};

use crate::support::overload::Capacity;
use crate::support::{curl, service, status};

const PORT: u16 = 8080;

/// A service for the third party's address, and one for any.
const ADDRESSES: [Option<IpAddr>; 2] = [Some(SERVER4), None];

fn start(
    bed: &Testbed,
    address: Option<IpAddr>,
    workers: usize,
    service_millis: u64,
) -> (Server, Daemon) {
    let spec = ServerSpec::new(PORT, workers, ServiceTime::millis(service_millis));
    let address = address.map_or("any".into(), |it| it.to_string());
    let service = service(
        PORT,
        "http",
        &format!("direction = 'outbound'\naddress = '{address}'"),
    );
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
    let (third_party, _daemon) = start(&bed, None, capacity.workers, capacity.service_millis);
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
    ADDRESSES.into_iter().for_each(assert_errors_cut_the_calls);
}

fn assert_errors_cut_the_calls(address: Option<IpAddr>) {
    let bed = Testbed::new();
    let (third_party, _daemon) = start(&bed, address, 1000, 50);
    let forever = 0.0..10.0 * PATIENCE.as_secs_f64();
    let load = Load::new((SERVER4, PORT), [Stream::new(200.0, forever)]);
    let load = load.keep_alive().start(&bed.client).unwrap();
    // The share of calls that reach the third party, over the coming milliseconds.
    let share_sent_on = |millis| {
        let calls = || (third_party.requests_read(), load.so_far().records.len());
        let before = calls();
        sleep(Duration::from_millis(millis));
        let after = calls();
        (after.0 - before.0) as f64 / (after.1 - before.1) as f64
    };
    assert!(share_sent_on(500) > 0.9);
    for error in [429, 500] {
        third_party.set_routes(answering(error, None));
        wait_until("calls to be cut", || share_sent_on(500) < 0.5);
        assert!(share_sent_on(500) < 0.5);
        third_party.set_routes(Vec::new());
        wait_until("refusals to end", || {
            let before = load.so_far().count(Outcome::BUSY);
            sleep(Duration::from_millis(500));
            load.so_far().count(Outcome::BUSY) == before
        });
        assert!(share_sent_on(2000) > 0.95);
    }
}

#[test]
fn a_retry_after_is_honoured_and_then_ends() {
    ADDRESSES
        .into_iter()
        .for_each(assert_retry_after_is_honoured);
}

fn assert_retry_after_is_honoured(address: Option<IpAddr>) {
    let bed = Testbed::new();
    let (third_party, _daemon) = start(&bed, address, 8, 1);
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

/// Calls two hosts of one service. Once `trouble` has befallen the first and half of its calls are
/// refused, those to the second must all pass.
fn assert_only_one_host_is_held_back(trouble: impl Fn(&Server)) {
    let (bed, other) = (Testbed::new(), Host::new());
    bed.client.connect("cli1", &other, "other0");
    bed.client.ip("address add 198.18.1.2/24 dev cli1");
    other.ip("address add 198.18.1.1/24 dev other0");
    let spec = || ServerSpec::new(PORT, 1000, ServiceTime::millis(20));
    let [troubled, _healthy] = [&bed.server, &other].map(|it| Server::start(it, spec()).unwrap());
    let service = service(PORT, "http", "direction = 'outbound'");
    let _daemon = (bed.client).start(&format!("interfaces = ['cli0', 'cli1']\n{service}"));
    let call = |address: IpAddr, per_second, seconds: f64| {
        let load = Load::new((address, PORT), [Stream::new(per_second, 0.0..seconds)]);
        load.keep_alive().start(&bed.client).unwrap()
    };
    let call_healthy = || call([198, 18, 1, 1].into(), 30.0, 2.0).finish().unwrap();
    let calls = call(SERVER4, 150.0, 10.0 * PATIENCE.as_secs_f64());
    call_healthy();

    trouble(&troubled);
    let counts = || {
        let so_far = calls.so_far();
        (so_far.count(Outcome::BUSY), so_far.records.len())
    };
    wait_until("calls to the troubled host to be refused", || {
        let before = counts();
        sleep(Duration::from_millis(500));
        let after = counts();
        2 * (after.0 - before.0) > after.1 - before.1
    });
    let (refused_before, results) = (counts().0, call_healthy());
    assert_eq!(results.count(Outcome::BUSY), 0, "{results}");
    assert!(results.count(Outcome::OK) > 0 && counts().0 > refused_before);
}

#[test]
fn one_hosts_retry_after_pauses_only_the_calls_to_it() {
    assert_only_one_host_is_held_back(|it| it.set_routes(answering(429, Some(600))));
}

#[test]
fn one_hosts_errors_cut_only_the_calls_to_it() {
    assert_only_one_host_is_held_back(|it| it.set_routes(answering(500, None)));
}

#[test]
fn one_hosts_queue_limits_only_the_calls_to_it() {
    assert_only_one_host_is_held_back(|it| it.set_capacity(1, ServiceTime::millis(20)));
}
