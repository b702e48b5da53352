//! grpcio, nginx and h2load through the real kernel.

use std::fs;
use std::net::TcpStream;

use throttle::api::protection::Reason;
use throttle::api::{Client, admission};
use throttle_tests::grpc::{
    Call, OK, PORT, Peer, RESOURCE_EXHAUSTED, Running, UNAVAILABLE, connections_opened, count,
    service,
};
use throttle_tests::{
    CLIENT4, Host, Process, SERVER4, Testbed, repository, require, succeed, wait_until,
};

const PERMISSION_DENIED: i32 = 7;
const UNIMPLEMENTED: i32 = 12;
const TENANT: &str = "tenant_header = \"authorization\"
    [[tenant]]
    name = \"gold\"
    keys = [\"gold-key\"]
    requests = { rate = \"1/min\", burst = 5 }";

fn status(host: &Host) -> admission::Service {
    let status = Client::new(&host.run_dir()).unwrap().status().unwrap();
    status.admission.services[0].clone()
}

/// Waits for ten more calls that end with `code`.
#[track_caller]
fn wait_for_more(client: &Running, code: i32) {
    let before = count(&client.calls(), code);
    wait_until(&format!("calls with code {code}"), || {
        count(&client.calls(), code) >= before + 10
    });
}

#[track_caller]
fn assert_served_or_refused(calls: &[Call], server: &Running) {
    let odd = calls
        .iter()
        .find(|it| ![OK, UNAVAILABLE].contains(&it.code));
    assert!(odd.is_none(), "{odd:?}");
    assert_eq!(server.handled(), count(calls, OK));
}

#[test]
fn calls_over_the_limit_are_refused_on_a_connection_that_goes_on_and_health_checks_are_not() {
    let (bed, peer) = (Testbed::without_offloads(), Peer::grpcio());
    let _daemon = bed.start(&service("auto", "limit = 2"));
    let server = peer.serve(&bed.server, 50, &[]);
    let client = peer.call(&bed.client, 0, 6, &[]);
    wait_for_more(&client, UNAVAILABLE);
    let health = ["--method", "/grpc.health.v1.Health/Check"];
    assert_eq!(
        count(&peer.call(&bed.client, 20, 1, &health).finish(), OK),
        20
    );
    wait_for_more(&client, OK);

    let calls = client.finish();
    assert_served_or_refused(&calls, &server);
    assert_eq!(connections_opened(&bed.client), 2);
    wait_until("every refusal to be counted", || {
        status(&bed.server).refused.total() == count(&calls, UNAVAILABLE) as u64
    });
}

#[test]
fn metadata_names_a_tenant_and_a_method_matches_a_route() {
    let (bed, peer) = (Testbed::new(), Peer::grpcio());
    let route = "[[service.route]]\npath = \"/shop.Orders/Get\"\ncost = 2\n[[tenant]]";
    let _daemon = bed.start(&service("grpc", &TENANT.replace("[[tenant]]", route)));
    let server = peer.serve(&bed.server, 0, &[]);
    let gold = ["--metadata", "authorization=gold-key"];
    let calls = peer.call(&bed.client, 10, 1, &gold).finish();
    assert_eq!([OK, RESOURCE_EXHAUSTED].map(|it| count(&calls, it)), [2, 8]);
    assert_eq!(count(&peer.call(&bed.client, 10, 1, &[]).finish(), OK), 10);
    assert_eq!(server.handled(), 12);
}

#[test]
fn a_connection_lives_through_loss_a_restart_a_crash_and_a_detach() {
    let (network, peer) = (Host::new(), Peer::grpcio());
    let (bed, config) = (Testbed::lossy(&network, 2), service("grpc", "limit = 2"));
    let daemon = bed.start(&config);
    let server = peer.serve(&bed.server, 50, &[]);
    let client = peer.call(&bed.client, 0, 6, &["--bytes", "3000"]);
    wait_for_more(&client, UNAVAILABLE);
    bed.server.throttle(&["restart"]);
    wait_for_more(&client, UNAVAILABLE);
    daemon.crash();
    wait_for_more(&client, UNAVAILABLE);
    let _daemon = bed.start(&config);
    wait_for_more(&client, UNAVAILABLE);
    bed.server.throttle(&["detach"]);
    wait_for_more(&client, OK);

    let calls = client.finish();
    // The answer to a refused call stays the server's if it is cut, or comes after the detach.
    let unimplemented = count(&calls, UNIMPLEMENTED);
    assert!(
        unimplemented * 20 <= count(&calls, UNAVAILABLE),
        "{unimplemented}"
    );
    let others: Vec<_> = calls
        .into_iter()
        .filter(|it| it.code != UNIMPLEMENTED)
        .collect();
    assert_served_or_refused(&others, &server);
    assert_eq!(connections_opened(&bed.client), 1);
}

#[test]
fn a_proxy_names_a_blocked_client_on_a_connection_that_was_long_idle() {
    let (bed, peer) = (Testbed::new(), Peer::grpcio());
    let lists = format!("proxies = [\"{CLIENT4}\"]\nblock = [\"192.0.2.7\"]");
    let timeout = "[per_source]\nconnection_timeout = \"1s\"";
    let _daemon = bed.start(&format!("{lists}\n{timeout}\n{}", service("grpc", "")));
    let server = peer.serve(&bed.server, 0, &[]);
    let forwarded = "x-forwarded-for=203.0.113.1, 192.0.2.7";
    let options = ["--metadata", forwarded, "--rest-millis", "1800"];
    let calls = peer.call(&bed.client, 2, 1, &options).finish();
    assert_eq!((count(&calls, PERMISSION_DENIED), server.handled()), (2, 0));
}

#[test]
fn outbound_calls_are_refused_through_loss() {
    let (network, peer) = (Host::new(), Peer::grpcio());
    let bed = Testbed::lossy(&network, 2);
    let more = format!("direction = \"outbound\"\naddress = \"{SERVER4}\"\nlimit = 2");
    let _daemon = (bed.client).start(&format!(
        "interfaces = [\"cli0\"]\n{}",
        service("grpc", &more)
    ));
    let server = peer.serve(&bed.server, 20, &[]);
    let calls = peer.call(&bed.client, 300, 6, &[]).finish();
    assert_served_or_refused(&calls, &server);
    assert_ne!(count(&calls, UNAVAILABLE), 0);
    assert_eq!(connections_opened(&bed.client), 1);
}

#[test]
fn a_connection_that_is_older_than_the_daemon_is_timed_and_said_to_be_uncovered() {
    let (bed, peer) = (Testbed::new(), Peer::grpcio());
    let _server = peer.serve(&bed.server, 10, &[]);
    let client = peer.call(&bed.client, 0, 4, &[]);
    wait_for_more(&client, OK);
    let _daemon = bed.start(&service("grpc", "limit = 1"));
    wait_until("the state to say so", || {
        let service = status(&bed.server);
        service.protection.and_then(|it| it.reason()) == Some(Reason::CallsUncovered)
            && service.admitted > 20
    });
    let calls = client.finish();
    assert_eq!(count(&calls, OK), calls.len());
}

#[test]
fn plain_requests_get_429_and_one_call_connections_are_reset() {
    let bed = Testbed::new();
    let _daemon = bed.start(&service("http2", TENANT));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; server {{ listen {PORT} http2; return 200 ok; }} }}"
    );
    let mut nginx = bed.server.command(require("nginx", "nginx-light"));
    nginx.args(["-e", "stderr", "-p"]).arg(bed.server.dir());
    let _nginx = Process::spawn(nginx.arg("-c").arg(bed.server.write("nginx.conf", config)));
    wait_until("nginx to listen", || {
        (bed.client.enter(|| TcpStream::connect((SERVER4, PORT)))).is_ok()
    });
    let h2load = |requests: u32| {
        let mut h2load = bed.client.command(require("h2load", "nghttp2-client"));
        h2load.args(["-H", "authorization: gold-key", "-n", &requests.to_string()]);
        succeed(h2load.arg(format!("http://{SERVER4}:{PORT}/")))
    };
    let (opened, printed) = (connections_opened(&bed.client), h2load(50));
    assert!(printed.contains("5 2xx, 0 3xx, 45 4xx, 0 5xx"), "{printed}");
    assert_eq!(connections_opened(&bed.client), opened + 1);

    // Such a call is sent before its client has heard of any setting.
    let served = (0..40).filter(|_| h2load(1).contains("1 2xx")).count();
    assert_eq!(served, 32);
}

#[test]
fn the_example_refuses_what_it_cannot_serve_and_draws_no_warning() {
    let bed = Testbed::new();
    let example = repository().join("examples/grpc");
    let config = fs::read_to_string(example.join("throttle.toml")).unwrap();
    let _daemon = bed.start(&config.replace("eth0", "srv0"));
    let mut python = bed.server.command(require("/usr/bin/python3", "python3"));
    let _server = Process::spawn(python.arg("-B").arg(example.join("server.py")));
    wait_until("the example to listen", || {
        (bed.client.enter(|| TcpStream::connect((SERVER4, PORT)))).is_ok()
    });
    let greet = |rest| ["--method", "/Greeter/Greet", "--rest-millis", rest];
    let calm = Peer::grpcio()
        .call(&bed.client, 100, 2, &greet("20"))
        .finish();
    assert_eq!(count(&calm, OK), 100);
    // Three times its capacity. Unprotected, each call would wait for 2 s.
    let surge = Peer::grpcio().call(&bed.client, 0, 300, &greet("1000"));
    wait_for_more(&surge, UNAVAILABLE);
    assert_eq!(status(&bed.server).protection.unwrap().reason(), None);
}
