//! Where nothing can be refused, `protection` says why.

use std::os::unix::net::UnixStream;

use throttle::api::protection::{Reason, State};
use throttle_tests::site::Site;
use throttle_tests::{Host, require, servers, succeed, wait_until};

use crate::support::{assert_served, config, fetch, service, wait_for_gap};

#[test]
fn a_missing_application_and_clients_that_are_out_of_reach_are_named() {
    let host = Host::new();
    let site = Site::new(&host);
    let _daemon = host.start(&config(&site));
    let protection = wait_for_gap(&host, Reason::NoListener, || ());
    assert_eq!(protection.state, State::Unprotected);
    let report = host.throttle(&["doctor"]);
    assert!(report.contains("Unix socket can be protected"), "{report}");

    let _gunicorn = site.gunicorn("--umask=0");
    let connect = || drop(host.enter(|| UnixStream::connect(site.socket()).unwrap()));
    let protection = wait_for_gap(&host, Reason::ProxyOutOfReach, connect);
    assert!(
        protection.fault().unwrap().message.contains("no proxy"),
        "{protection:?}"
    );

    // This one is in the test's own cgroup, which may be the root.
    let http = format!(
        "server {{ listen 80; location / {{ proxy_pass http://unix:{}; }} }}",
        site.socket().display()
    );
    let _nginx = servers::nginx(&host, &http, 80);
    wait_until("nginx to be named", || {
        succeed(
            host.command(require("curl", "curl"))
                .args(["-fsS", "http://127.0.0.1/"]),
        );
        let protection = service(&host).protection.unwrap();
        (protection.fault())
            .is_some_and(|it| it.message.contains("nginx") && it.fix.contains("service of its own"))
    });
    assert_eq!(service(&host).admitted, 0);
}

#[test]
fn requests_on_a_connection_that_is_older_than_the_daemon_are_timed_and_named() {
    let host = Host::new();
    let site = Site::new(&host);
    let reuse = "proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection '';";
    let upstream = format!(
        "upstream app {{ server unix:{}; keepalive 8; }}",
        site.socket().display()
    );
    let _gunicorn = site.gunicorn("--threads=2 --keep-alive=600");
    let _nginx = site.nginx(&(Site::recipe_with(reuse) + &upstream));
    assert_served(&host);

    let _daemon = host.start(&config(&site));
    let protection = wait_for_gap(&host, Reason::KeptAlive, || assert_served(&host));
    assert_ne!(protection.state, State::Unprotected);
    assert!(service(&host).socket.unwrap().kept_alive_requests > 0);
}

#[test]
fn refusing_stops_if_the_proxy_speaks_another_protocol() {
    let host = Host::new();
    let site = Site::new(&host);
    let _gunicorn = site.gunicorn("");
    // The same socket, in HTTP/2 for one path.
    let socket = site.socket();
    let grpc = format!(
        "location /grpc {{ grpc_pass unix:{}; }} location",
        socket.display()
    );
    let _nginx = site.nginx(&crate::support::proxy_pass(&site).replacen("location", &grpc, 1));
    let _daemon = host.start(&config(&site));
    let _held = crate::support::Held::new(&host, &site);
    wait_for_gap(&host, Reason::WrongProtocol, || {
        fetch(&host, "/grpc", &[]);
    });
    assert_served(&host);
}
