//! `protocol = "auto"`: what a connection speaks is told from its first bytes.

use throttle_tests::CLIENT4;
use throttle_tests::packet::SYN;

use crate::rig::{GET, OK, Rig};

const CLIENT_HELLO: [u8; 6] = [22, 3, 1, 0, 1, 0];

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
    connection.reply([22, 3, 3, 0, 1, 0]);
    connection.send([23, 3, 3, 0, 1, 0]);
    assert_eq!((rig.in_flight(), rig.service().spoken.tls.load()), (1, 1));
    rig.set_limit(1);
    assert!(rig.unopened(CLIENT4).client_says(SYN, b"").answer().tcp.rst);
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
