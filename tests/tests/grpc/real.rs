//! grpcio, Node, nginx, Caddy and nghttp2 through the real kernel.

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

const GOLD: [&str; 2] = ["--metadata", "authorization=gold-key"];

/// Its upstream `app` has the testbed's server twice, so that either can be marked dead.
fn nginx(host: &Host, site: &str) -> Process {
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{
             access_log off;
             upstream app {{ server {SERVER4}:{PORT}; server {SERVER4}:{PORT}; }}
             server {{ listen {PORT} http2; {site} }}
         }}"
    );
    let mut nginx = host.command(require("nginx", "nginx-light"));
    nginx.args(["-e", "stderr", "-p"]).arg(host.dir());
    let nginx = Process::spawn(nginx.arg("-c").arg(host.write("nginx.conf", config)));
    wait_for_listener(host);
    nginx
}

fn wait_for_listener(host: &Host) {
    wait_until("the server to listen", || {
        (host.enter(|| TcpStream::connect(("127.0.0.1", PORT)))).is_ok()
    });
}

/// What it prints of the tenant's requests, which it makes one after another on one connection.
fn h2load(bed: &Testbed, requests: u32, more: &[&str]) -> String {
    let mut h2load = bed.client.command(require("h2load", "nghttp2-client"));
    h2load.args(["-H", "authorization: gold-key", "-n", &requests.to_string()]);
    succeed((h2load.args(more)).arg(format!("http://{SERVER4}:{PORT}/shop.Orders/Get")))
}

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
    let calls = peer.call(&bed.client, 10, 1, &GOLD).finish();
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
fn plain_requests_get_429_also_from_clients_that_connect_for_each() {
    let bed = Testbed::new();
    let _daemon = bed.start(&service("http2", TENANT));
    let site = "location / { return 200 ok; } location /throttle/ { return 404; }";
    let _nginx = nginx(&bed.server, site);
    let (opened, printed) = (connections_opened(&bed.client), h2load(&bed, 50, &[]));
    assert!(printed.contains("5 2xx, 0 3xx, 45 4xx, 0 5xx"), "{printed}");
    assert_eq!(connections_opened(&bed.client), opened + 1);

    // Such a call is sent before its client has heard of any setting.
    let refused = (0..40).filter(|_| h2load(&bed, 1, &[]).contains("1 4xx"));
    assert_eq!(refused.count(), 8);
}

#[test]
fn behind_nginx_a_refusal_is_a_status_and_no_upstream_is_given_up() {
    let (bed, peer) = (Testbed::new(), Peer::grpcio());
    let _daemon = bed.start(&service("grpc", TENANT));
    let server = peer.serve(&bed.server, 0, &[]);
    let _nginx = nginx(&bed.client, "location / { grpc_pass app; }");
    let call = |options: &[&str]| {
        let target = format!("127.0.0.1:{PORT}");
        peer.call_at(&bed.client, &target, 20, 1, options).finish()
    };
    let calls = call(&GOLD);
    assert_eq!(
        [OK, RESOURCE_EXHAUSTED].map(|it| count(&calls, it)),
        [5, 15]
    );
    assert_eq!((count(&call(&[]), OK), server.handled()), (20, 25));
}

#[test]
fn node_as_it_comes_lives_through_refusals_of_large_calls_and_of_uploads() {
    let bed = Testbed::without_offloads();
    let _daemon = bed.start(&service("http2", TENANT));
    let server = Peer::node().serve(&bed.server, 0, &[]);
    let token = format!("token={}", "X".repeat(15_000));
    let options = [["--metadata", &token], GOLD].concat();
    let calls = Peer::grpcio().call(&bed.client, 20, 1, &options).finish();
    assert_eq!(
        [OK, RESOURCE_EXHAUSTED].map(|it| count(&calls, it)),
        [5, 15]
    );

    // The first comes before its client can be told anything.
    let body = bed.client.write("body", "{}");
    let printed = h2load(&bed, 20, &["-d", body.to_str().unwrap()]);
    assert!(printed.contains("1 2xx, 0 3xx, 19 4xx, 0 5xx"), "{printed}");
    assert_eq!((server.handled(), connections_opened(&bed.client)), (6, 2));
}

#[test]
fn a_quota_holds_after_an_upgrade_from_http_1() {
    let bed = Testbed::new();
    let _daemon = bed.start(&service("http2", TENANT));
    let config = format!(
        "{{\nadmin off\nservers {{\nprotocols h1 h2c\n}}\n}}\n\
         :{PORT} {{\nrespond /throttle/* 404\nrespond ok\n}}"
    );
    let mut caddy = bed.server.command(require("caddy", "caddy"));
    caddy.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|it| (it, bed.server.dir())));
    caddy.args(["run", "--adapter", "caddyfile", "--config"]);
    let _caddy = Process::spawn(caddy.arg(bed.server.write("Caddyfile", config)));
    wait_for_listener(&bed.server);

    let mut curl = bed.client.command(require("curl", "curl"));
    curl.args([
        "-s",
        "--http2",
        "-H",
        "authorization: gold-key",
        "-o",
        "/dev/null",
    ]);
    curl.args(["-w", "%{http_version} %{http_code}\n"]);
    let printed = succeed(curl.arg(format!("http://{SERVER4}:{PORT}/[1-12]")));
    assert_eq!(printed, "2 200\n".repeat(5) + &"2 429\n".repeat(7));
    assert_eq!(connections_opened(&bed.client), 1);
}

#[test]
fn the_example_refuses_what_it_cannot_serve_and_draws_no_warning() {
    let bed = Testbed::new();
    let example = repository().join("examples/grpc");
    let config = fs::read_to_string(example.join("throttle.toml")).unwrap();
    let _daemon = bed.start(&config.replace("eth0", "srv0"));
    let mut python = bed.server.command(require("/usr/bin/python3", "python3"));
    let _server = Process::spawn(python.arg("-B").arg(example.join("server.py")));
    wait_for_listener(&bed.server);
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
