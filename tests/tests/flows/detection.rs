//! `protocol = "auto"`: what a connection speaks is told from its first bytes.

use throttle::policy::Protocol;
use throttle_fuzz::hello::offering;
use throttle_tests::CLIENT4;
use throttle_tests::packet::SYN;

use crate::rig::{Connection, Fate, GET, OK, Rig};

const CLIENT_HELLO: [u8; 6] = [22, 3, 1, 0, 1, 0];
const SERVER_HELLO: [u8; 6] = [22, 3, 3, 0, 1, 0];
const DATA: [u8; 6] = [23, 3, 3, 0, 1, 0];

/// A session on `port`, whose hello came in segments of `cut` bytes.
fn session<'a>(rig: &'a Rig, port: u16, protocols: &[&str], cut: usize) -> Connection<'a> {
    let mut connection = rig.unopened(CLIENT4);
    connection.server.set_port(port);
    assert!(connection.shake_hands().is_passed());
    for segment in offering(protocols).chunks(cut) {
        assert!(connection.send(segment).is_passed());
    }
    connection.reply(SERVER_HELLO);
    connection
}

fn auto_on(port: u16) -> Rig {
    Rig::new(&format!(
        "service = {{ name = 'api', port = {port}, protocol = 'auto' }}"
    ))
}

#[test]
fn a_method_that_starts_like_a_signature_is_a_method_wherever_it_is_cut() {
    let rig = Rig::serving("auto", "");
    let _other = rig.fill();
    for method in ["POST", "PROPFIND", "PRINT", "\r\nPUT"] {
        let request = format!("{method} / HTTP/1.1\r\n\r\n");
        for cut in 1..=method.len() {
            let mut connection = rig.connect();
            assert!(connection.send(&request[..cut]).is_passed());
            assert_eq!(
                connection.send(&request[cut..]).status(),
                503,
                "{method} cut at {cut}"
            );
        }
    }
}

#[test]
fn tls_is_timed_and_then_refused_as_it_connects() {
    let rig = Rig::serving("auto", "");
    let mut connection = rig.connect();
    connection.send([b"PROXY UNKNOWN\r\n", &CLIENT_HELLO[..]].concat());
    connection.reply(SERVER_HELLO);
    connection.send(DATA);
    assert_eq!(
        (
            rig.in_flight(),
            rig.service().spoken.of(Protocol::Tls).load()
        ),
        (1, 1)
    );
    rig.set_limit(1);
    assert!(rig.unopened(CLIENT4).client_says(SYN, b"").answer().tcp.rst);
}

#[test]
fn tls_on_any_port_is_timed_only_if_its_client_offers_http() {
    let rig = auto_on(7001);
    for (protocols, slots) in [
        (&["http/1.1"][..], 1),
        (&["h2", "http/1.1"], 1),
        (&["grpc-exp", "h2"], 1),
        (&["http/1.0"], 1),
        (&["postgresql"], 0),
        (&["tds/8.0", "h2c"], 0),
        (&[], 0),
    ] {
        for cut in [1, 7, 300, 1400] {
            let mut connection = session(&rig, 7001, protocols, cut);
            assert!(connection.send(DATA).is_passed());
            assert_eq!(rig.in_flight(), slots, "{protocols:?} cut at {cut}");
            connection.reply(DATA);
        }
    }
    assert_eq!(rig.service().spoken.unknown.load(), 3 * 4);
}

#[test]
fn a_database_inside_tls_is_only_watched_even_if_its_sessions_are_older() {
    let rig = auto_on(7001);
    rig.pool().in_flight.store(1);
    rig.set_limit(1);
    let mut older = rig.unopened(CLIENT4);
    older.server.set_port(7001);
    older.reply(DATA);
    for _ in 0..3 {
        for connection in [&mut session(&rig, 7001, &[], 1400), &mut older] {
            assert!(connection.send(DATA).is_passed());
            connection.reply(DATA);
        }
    }
    assert_eq!(rig.samples(), []);
}

#[test]
fn on_a_web_port_all_tls_is_limited_but_only_http_is_reset() {
    let rig = auto_on(443);
    let [mut holder, mut unnamed, mut http] =
        [&[][..], &[], &["http/1.1"]].map(|it| session(&rig, 443, it, 1400));
    holder.send(DATA);
    rig.set_limit(1);
    assert!(unnamed.send(DATA).is_dropped() && http.send(DATA).is_dropped());
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!(matches!(http.send(DATA), Fate::Refused(back, on) if back.tcp.rst && on.tcp.rst));
    assert!(matches!(unnamed.send(DATA), Fate::Dropped | Fate::Passed));
    holder.reply(DATA);
    assert!(unnamed.send(DATA).is_passed());
}

#[test]
fn what_is_not_recognised_is_only_watched() {
    let rig = Rig::serving("auto", "");
    rig.pool().in_flight.store(1);
    rig.set_limit(1);
    let openings: [(&str, &[u8], &str); 4] = [
        ("", b"*1\r\n$4\r\nPING\r\n", "+PONG\r\n"),
        ("", b"\0\0\0\x08\x04\xd2\x16\x2f", "N"),
        ("SSH-2.0-x\r\n", b"SSH-2.0-y\r\n", "\0\0\0\x0c"),
        ("220 hello\r\n", b"EHLO a\r\n", "250 ok\r\n"),
    ];
    for (greeting, first, answer) in openings {
        let mut connection = rig.connect();
        connection.reply(greeting);
        assert!(connection.send(first).is_passed());
        connection.reply(answer);
        assert_eq!(connection.ask(GET), 200);
    }
    assert_eq!(
        (rig.service().spoken.unknown.load(), rig.samples()),
        (4, vec![])
    );
}

#[test]
fn an_older_connection_is_told_by_its_first_reply() {
    let rig = Rig::serving("auto", "");
    let [mut http, mut other] = [(); 2].map(|()| rig.unopened(CLIENT4));
    http.reply(OK);
    other.reply("+PONG\r\n");
    let _full = rig.fill();
    // That reply may have been text inside a longer one, so no refusal can follow it yet.
    assert_eq!((http.ask(GET), other.ask(GET)), (200, 200));
    assert_eq!((http.ask(GET), other.ask(GET)), (503, 200));
}
