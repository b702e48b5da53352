//! nginx over TLS, with no keys given to the daemon.

use std::io;
use std::process::Stdio;
use std::thread;

use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::tls::Version;
use throttle::api::protection::Reason;
use throttle::demo::{Outcome, ServiceTime};
use throttle_tests::{Process, SERVER4, require, succeed, wait_for, wait_until};

use crate::support::nginx::{HTTP2_TLS_PORT, Site, TLS_PORT};
use crate::support::overload::{Capacity, TIMEOUT};
use crate::support::{connect, curl, gap, service, status};

fn url() -> String {
    format!("https://{SERVER4}:{TLS_PORT}/model")
}

/// A client that keeps up to `idle_connections` open between requests.
fn client(version: Version, idle_connections: usize) -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .tls_built_in_root_certs(false)
        .danger_accept_invalid_certs(true)
        .min_tls_version(version)
        .max_tls_version(version)
        .pool_max_idle_per_host(idle_connections)
}

fn fetch(client: &Client) -> io::Result<()> {
    let response = client.get(url()).send().and_then(Response::bytes);
    assert_eq!(response.map_err(io::Error::other)?, "..");
    Ok(())
}

#[test]
fn the_latency_measured_through_tls_is_the_backends() {
    const BACKEND_MILLIS: u64 = 100;
    let site = Site::new();
    let backend = ServiceTime::millis(BACKEND_MILLIS);
    site.model.set_capacity(64, backend);
    for version in ["1.2", "1.3"] {
        let daemon = site.bed.start(&service(TLS_PORT, "tls", ""));
        // A first request shares its turn with the handshake and the session tickets.
        let fetch = |requests: usize| {
            let mut curl = curl(&site.bed.client);
            curl.args(["--insecure", "--tls-max", version]);
            succeed(curl.args(vec![url(); requests]));
        };
        let server = &site.bed.server;
        let mut sent = 0;
        for requests in [1, 3] {
            thread::scope(|scope| drop([(); 8].map(|()| scope.spawn(|| fetch(requests)))));
            sent += 8 * requests as u64;
            wait_until("every request to be counted once, and to end", || {
                let (service, pool) = status(server);
                service.admitted == sent && pool.in_flight == 0
            });
            let latency_ms = wait_for("a latency", || status(server).1.latency_ms);
            let ratio = latency_ms / BACKEND_MILLIS as f64;
            assert!(
                (0.9..3.0).contains(&ratio),
                "TLS {version}: {latency_ms} ms"
            );
        }
        daemon.stop();
    }
}

#[test]
fn a_full_server_refuses_new_connections_and_closes_open_ones_after_a_short_deferral() {
    let site = Site::new();
    let _daemon = site.bed.start(&service(TLS_PORT, "tls", "limit = 1"));
    let (server, host) = (&site.bed.server, &site.bed.client);
    let [first, second] = [Version::TLS_1_2, Version::TLS_1_3].map(|version| {
        let client = host.enter(|| client(version, 1).build().unwrap());
        wait_until("a connection to be open", || fetch(&client).is_ok());
        client
    });
    wait_until("the slot to be free", || status(server).1.in_flight == 0);

    site.model.set_capacity(0, ServiceTime::millis(1));
    thread::scope(|scope| {
        let holder = scope.spawn(|| fetch(&first));
        wait_until("the slot to be held", || site.model.concurrency() == 1);
        let refusal = connect(host, (SERVER4, TLS_PORT)).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
        let deferred_before = status(server).0.deferred;
        assert!(fetch(&second).is_err());
        wait_until("a deferral", || status(server).0.deferred > deferred_before);
        site.model.set_capacity(64, ServiceTime::millis(1));
        holder.join().unwrap().unwrap();
    });
}

#[test]
fn http2_is_recognised_and_a_collapse_through_open_connections_is_told() {
    let site = Site::new();
    let _daemon = site.bed.start(&service(HTTP2_TLS_PORT, "auto", ""));
    let (server, url) = (
        &site.bed.server,
        format!("https://{SERVER4}:{HTTP2_TLS_PORT}/model"),
    );
    for (opened, version) in (1..).zip(["1.2", "1.3"]) {
        let mut curl = curl(&site.bed.client);
        succeed(curl.args(["--insecure", "--http2", "--tls-max", version, &url]));
        wait_until("it to be recognised", || {
            status(server).0.connections.http2_in_tls == opened
        });
    }

    let mut h2load = site.bed.client.command(require("h2load", "nghttp2-client"));
    let _load = Process::spawn(
        h2load
            .args(["-c2", "-m100", "--rps=25", "-n100000", &url])
            .stdout(Stdio::null()),
    );
    wait_until("some calm traffic", || status(server).0.admitted > 120);
    assert!(!status(server).1.overload_unrelieved);
    site.model.set_capacity(1, ServiceTime::millis(100));
    wait_until("the status to say so", || {
        gap(server) == Some(Reason::OverloadUnrelieved)
    });
    wait_until("an incident", || {
        server
            .throttle(&["incidents"])
            .contains("no limit relieved it")
    });
}

fn assert_protected_from_a_surge(protocol: &str, version: Version, idle_connections: usize) {
    let capacity = Capacity {
        workers: 3,
        service_millis: 50,
    };
    let site = Site::new();
    let service_time = ServiceTime::millis(capacity.service_millis);
    site.model.set_capacity(capacity.workers, service_time);
    // These clients give up after a second, handshakes included.
    let _daemon = site
        .bed
        .start(&service(TLS_PORT, protocol, "patience = '400ms'"));
    let builder = client(version, idle_connections).timeout(TIMEOUT);
    let client = site.bed.client.enter(|| builder.build().unwrap());
    let results = capacity.surge(&site.bed.client, || fetch(&client));
    capacity.assert_protected(&results);
    assert!(results.count(Outcome::Reset) > 0);
}

#[test]
fn tls_1_2_is_protected_from_a_surge_on_reused_connections() {
    assert_protected_from_a_surge("tls", Version::TLS_1_2, usize::MAX);
}

#[test]
fn tls_1_3_is_protected_from_a_surge_of_new_connections() {
    assert_protected_from_a_surge("tls", Version::TLS_1_3, 0);
}

#[test]
fn https_is_recognised_and_protected_from_a_surge_on_reused_connections() {
    assert_protected_from_a_surge("auto", Version::TLS_1_3, usize::MAX);
}
