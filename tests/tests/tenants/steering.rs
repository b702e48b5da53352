//! What the daemon learns from, what it keeps, and what it says when it cannot help.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use throttle::api::EventKind;
use throttle::api::admission::Note;
use throttle::api::protection::Reason;
use throttle::demo::{Load, Outcome, Route, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::packet::SYN;
use throttle_tests::{CLIENT4, Packet, SERVER4, Wire, client4, stderr, wait_for, wait_until};

use crate::site::{API, PORT, Site, settle, stream};

fn has_note(site: &Site, note: Note) -> bool {
    site.report().services[0].notes.contains(&note)
}

fn gap(site: &Site, service: usize) -> Option<Reason> {
    site.report().services[service]
        .protection
        .as_ref()?
        .reason()
}

#[test]
fn a_learned_limit_outlives_a_crash_and_the_algorithm_changes_live() {
    let site = Site::new(API);
    let load = site.offer([
        stream("crowd", 0.5, 1, 20),
        Stream {
            seconds: 1.0..600.0,
            ..stream("crowd", 2.0, 1, 20)
        },
    ]);
    site.event(EventKind::Shedding, 0);
    settle(&load, |it| {
        it.share(Outcome::BUSY) > 0.4 && it.count(Outcome::Timeout) == 0
    });

    let site = site.crash_and_start(API);
    let pool = site.report().pools.remove(0);
    assert!(
        pool.limit.is_some() && pool.baseline_ms.is_some(),
        "{pool:?}"
    );

    site.reload(&format!("{API}algorithm = 'vegas'"));
    let before = site.report();
    assert_eq!(&*before.pools[0].algorithm, "vegas");
    wait_until("it to refuse", || {
        site.report().services[0].refused.busy > before.services[0].refused.busy + 50
    });
}

#[test]
fn reported_latency_steers_a_rate_of_packets() {
    let site = Site::idle(&format!(
        "[[service]]\nname = 'dns'\nport = 53\nprotocol = 'udp'\n{API}"
    ));
    let socket = site
        .bed
        .client
        .enter(|| UdpSocket::bind((CLIENT4, 0)))
        .unwrap();
    wait_until("the lack of latency to be told", || {
        socket.send_to(b"?", (SERVER4, 53)).unwrap();
        gap(&site, 0) == Some(Reason::NoLatency)
    });
    let traffic_at = |latency: &str| {
        for _ in 0..25 {
            socket.send_to(b"?", (SERVER4, 53)).unwrap();
            sleep(Duration::from_millis(2));
        }
        site.bed
            .server
            .throttle(&["report", "dns", latency, "--calls", "25"]);
        site.report()
    };
    wait_until("a baseline", || {
        traffic_at("2ms").pools[0].baseline_ms.is_some()
    });
    wait_until("that gap to close", || gap(&site, 0).is_none());
    let mut latency_ms = 100;
    wait_until("packets to be dropped", || {
        latency_ms += 20;
        traffic_at(&format!("{latency_ms}ms")).services[0]
            .refused
            .busy
            > 0
    });

    for (service, cause) in [("nds", "no service is called"), ("api", "opaque and udp")] {
        let output = site.bed.server.try_throttle(&["report", service, "1ms"]);
        assert!(
            !output.status.success() && stderr(&output).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn a_probe_times_an_opaque_service_and_says_when_it_cannot() {
    let config =
        |port| format!("{API}protocol = 'opaque'\nprobe = {{ path = '/', port = {port} }}");
    let site = Site::new(&config(PORT));
    let latency_ms = wait_for("a latency", || site.report().pools[0].latency_ms);
    assert!(latency_ms >= 40.0);
    site.reload(&config(9));
    wait_until("the probe to fail", || {
        site.report().services[0].probe_error.is_some()
    });
}

#[test]
fn outbound_calls_pause_for_a_retry_after_and_then_return() {
    let site = Site::idle("[[service]]\nname = 'partner'\nport = 9090\ndirection = 'outbound'");
    let refusing = Route {
        status: 429,
        retry_after_seconds: Some(2),
        ..Route::new("/")
    };
    let spec = ServerSpec::new(9090, 100, ServiceTime::millis(20)).route(refusing);
    let partner = Server::start(&site.bed.client, spec).unwrap();
    let calls = Load::new((CLIENT4, 9090), [Stream::new(100.0, 0.0..600.0)]);
    let calls = calls.start(&site.bed.server).unwrap();
    wait_until("a pause", || has_note(&site, Note::HonouringRetryAfter));
    partner.set_routes(Vec::new());
    wait_until("calls to fail locally", || {
        site.report().services[0].refused.retry_after > 20
    });
    wait_until("the pause to end", || {
        !has_note(&site, Note::HonouringRetryAfter)
    });
    settle(&calls, |it| it.share(Outcome::OK) > 0.99);
    let ended = calls.so_far().records.len() as u64;
    assert!(partner.requests_read() < ended);
}

#[test]
fn status_tells_of_replies_that_are_never_seen() {
    let site = Site::idle(&format!("{API}[[service]]\nname = 'silent'\nport = 8081"));
    assert_eq!(site.get(client4(1, 1), "/", "").status, 200);

    let wire = Wire::sender(&site.bed.client, "cli0");
    for port in 1000..1005 {
        assert!(
            wire.send(
                &Packet::tcp((CLIENT4, port), (SERVER4, 8081))
                    .flags(SYN)
                    .frame()
            )
        );
    }
    wait_until("the status to say so", || {
        let printed = site.bed.server.throttle(&["status"]);
        (printed.lines()).any(|it| it.starts_with("silent: ") && it.contains("no reply is seen"))
    });
    assert_eq!(
        [0, 1].map(|it| gap(&site, it)),
        [None, Some(Reason::RepliesNotSeen)]
    );
}
