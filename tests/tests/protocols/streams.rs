//! Connections that are not plain requests and responses are left unharmed.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;

use throttle::api::protection::Reason;
use throttle::demo::ServiceTime;
use throttle_tests::{Process, SERVER4, succeed, wait_until};

use crate::support::nginx::{HTTP_PORT, HTTP2_PORT, Manual, Site, TLS_PORT, WEBSOCKET_PORT, page};
use crate::support::{curl, gap, script, service, status, wait_for_port};

const LOOKS_LIKE_A_REQUEST: &str = "GET /empty HTTP/1.1\r\nHost: site\r\n\r\n";

#[test]
fn an_upgraded_websocket_keeps_working_on_a_full_server() {
    let site = Site::new();
    let _daemon = site.protect();
    let (server, client) = (&site.bed.server, &site.bed.client);
    let port = WEBSOCKET_PORT.to_string();
    let mut echo = script(server, "websocket_echo.py");
    let _echo = Process::spawn(echo.args(["serve", &port]).stderr(Stdio::null()));
    wait_for_port(server, WEBSOCKET_PORT);
    let mut talker = script(client, "websocket_echo.py");
    talker.arg(format!("ws://{SERVER4}:{HTTP_PORT}/socket"));
    let mut talker = Process::spawn(talker.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut input = talker.stdin.take().unwrap();
    let mut echoes = BufReader::new(talker.stdout.take().unwrap()).lines();
    let mut assert_echoed = |message: String| {
        writeln!(input, "{message}").unwrap();
        assert_eq!(echoes.next().unwrap().unwrap(), message);
    };
    assert_echoed("hello".into());

    site.assert_refused(&true, || {
        for repeats in [1, 10, 100, 1000] {
            assert_echoed("GET / HTTP/1.1 ".repeat(repeats));
        }
        site.is_busy()
    });
    wait_until("the slots to be free", || status(server).1.in_flight == 0);
    assert_eq!(status(server).0.connections.foreign, 0);
}

#[test]
fn bytes_after_an_upgrade_pass_even_if_they_look_like_requests() {
    let site = Site::new();
    let _daemon = site.protect();
    let listen = || TcpListener::bind(("127.0.0.1", WEBSOCKET_PORT)).unwrap();
    let listener = site.bed.server.enter(listen);
    let mut client = site.connect();
    client.send("GET /socket", "Connection: upgrade\r\nUpgrade: echo\r\n");
    let (mut backend, _) = listener.accept().unwrap();
    let mut request = BufReader::new(&backend).lines();
    while !request.next().unwrap().unwrap().is_empty() {}
    let switching = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
    backend.write_all(switching.as_bytes()).unwrap();
    assert_eq!(client.head().status, 101);
    thread::spawn(move || io::copy(&mut &backend, &mut &backend));

    site.assert_refused(&true, || {
        let message = LOOKS_LIKE_A_REQUEST.as_bytes();
        for _ in 0..3 {
            client.0.get_mut().write_all(message).unwrap();
            assert_eq!(client.bytes(message.len()), message);
        }
        site.is_busy()
    });
}

#[test]
fn a_stream_fills_a_fixed_limit_until_it_ends() {
    let site = Site::new();
    let _daemon = site.protect();
    let mut stream = site.manual_request();
    (stream.backend.write_all(b"HTTP/1.0 200 OK\r\n\r\ndata")).unwrap();
    assert_eq!(stream.client.head().status, 200);
    assert_eq!(stream.client.chunk(), b"data");
    assert!(site.is_busy());
    drop(stream.backend);
    wait_until("the slot to be free", || !site.is_busy());
}

#[test]
fn server_sent_events_that_are_not_strict_hold_no_slot_and_flow_on_a_full_server() {
    let site = Site::new();
    let _daemon = site.protect_until_first_byte();
    let Manual {
        mut backend,
        mut client,
    } = site.manual_request();
    let head = "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n";
    backend.write_all(head.as_bytes()).unwrap();
    assert_eq!(client.head().status, 200);
    assert!(!site.is_busy());

    // Nor do events free the slot of another request.
    site.assert_refused(&true, || {
        for number in 0..10 {
            let event = format!("data: {number}\n\n").into_bytes();
            backend.write_all(&event).unwrap();
            assert_eq!(client.chunk(), event);
        }
        site.is_busy()
    });
}

#[test]
fn a_response_begun_before_the_attach_ends_intact() {
    let site = Site::new();
    let Manual {
        mut backend,
        mut client,
    } = site.manual_request();
    let (page, length) = (page(), 2 * page().len());
    write!(
        backend,
        "HTTP/1.0 200 OK\r\nContent-Length: {length}\r\n\r\n"
    )
    .unwrap();
    backend.write_all(&page).unwrap();
    assert_eq!(client.head().status, 200);
    assert!(client.bytes(page.len()) == page);

    let _daemon = site.protect();
    let slot = site.manual_request();
    // The first that the kernel sees of this connection is body text that looks like a response.
    let (misleading, rest) = page.split_at(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".len());
    backend.write_all(misleading).unwrap();
    assert_eq!(client.bytes(misleading.len()), misleading);
    client.send("GET /empty", "");
    backend.write_all(rest).unwrap();
    assert!(client.bytes(rest.len()) == rest);
    drop(slot);
    assert!(matches!(client.head().status, 204 | 503));
}

#[test]
fn a_connection_opened_before_the_attach_works_and_comes_under_the_limit() {
    let site = Site::new();
    let mut connection = site.connect();
    assert_eq!(connection.get("/page"), 200);
    let _daemon = site.protect();
    for _ in 0..3 {
        assert_eq!(connection.get("/page"), 200);
    }
    site.assert_refused(&503, || connection.get("/page"));
}

#[test]
fn a_service_declared_http_that_speaks_tls_or_http2_is_unharmed_and_noted() {
    let site = Site::new();
    site.model.set_capacity(64, ServiceTime::millis(50));
    for (port, scheme, option, reason) in [
        (TLS_PORT, "https", "--insecure", Reason::WrongProtocol),
        (
            HTTP2_PORT,
            "http",
            "--http2-prior-knowledge",
            Reason::SpeaksHttp2,
        ),
    ] {
        let daemon = site.bed.start(&service(port, "http", "limit = 1"));
        let fetch = || {
            let url = format!("{scheme}://{SERVER4}:{port}/model");
            assert_eq!(succeed(curl(&site.bed.client).args([option, &url])), "..");
        };
        wait_until("the status to say so", || {
            thread::scope(|scope| drop([(); 8].map(|()| scope.spawn(fetch))));
            gap(&site.bed.server) == Some(reason)
        });
        assert_eq!(status(&site.bed.server).0.refused.total(), 0);
        let printed = site.bed.server.throttle(&["status"]);
        assert!(printed.contains("set protocol = "), "{printed}");
        daemon.stop();
    }
}
