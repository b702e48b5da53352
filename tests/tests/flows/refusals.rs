//! The kernel's replies, and what is left of a refused connection.

use throttle_common::admission::layout::records::Reason;
use throttle_tests::packet::{ACK, FIN, PSH, RST};
use throttle_tests::{CLIENT4, CLIENT6, Packet};

use crate::rig::{Connection, Fate, GET, OK, Rig, service};

const TIMESTAMPS: [u8; 12] = [1, 1, 8, 10, 0, 0, 0, 5, 0, 0, 0, 9];

type Reshape = fn(Packet) -> Packet;

#[test]
fn the_client_gets_a_503_and_the_server_a_reset_whatever_the_headers() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    let shapes: [(_, Reshape); 6] = [
        (CLIENT4, |it| it),
        (CLIENT6, |it| it),
        (CLIENT4, |it| it.ipv4_options(&[1; 8])),
        (CLIENT6, |it| it.extension(60, 16)),
        (CLIENT4, |it| it.vlan(0x88a8, 1).vlan(0x8100, 2)),
        (CLIENT6, |it| it.tcp_options(&TIMESTAMPS)),
    ];
    for (client, shape) in shapes {
        let connection = rig.connect_from(client);
        let request = shape(connection.client_packet(PSH | ACK)).payload(GET);
        let Fate::Refused(reply, reset) = connection.run_client(&request) else {
            panic!("not refused");
        };
        assert!(reply.text.starts_with("HTTP/1.1 503 "));
        assert!(
            reply
                .text
                .ends_with("Connection: close\r\nRetry-After: 1\r\n\r\nserver busy\n")
        );
        assert!(reply.tcp.fin && reply.to == client);
        assert_eq!(reply.tcp.destination_port, connection.client.port());
        assert_eq!(reply.tcp.sequence_number, connection.server_next);
        let request_end = connection.client_next.wrapping_add(GET.len() as u32);
        assert_eq!(reply.tcp.acknowledgment_number, request_end);
        assert!(reset.tcp.rst && reset.text.is_empty() && reset.to == connection.server.ip());
        assert_eq!(reset.tcp.sequence_number, connection.client_next);
    }
    assert_eq!(rig.service().refused[Reason::Busy as usize].load(), 6);

    let connection = rig.connect();
    let head = connection.client_packet(ACK).tcp_options(&TIMESTAMPS);
    let reply = connection
        .run_client(&head.payload("HEAD / HTTP/1.1\r\n\r\n"))
        .answer();
    assert!(reply.text.ends_with("\r\n\r\n"));
    assert_eq!(
        reply.tcp.options.as_slice(),
        [1, 1, 8, 10, 0, 0, 0, 9, 0, 0, 0, 5]
    );
}

#[test]
fn a_reply_is_no_older_than_what_the_server_has_sent_meanwhile() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    // The client echoes 9, and drops a timestamp that is older than the server's latest.
    for (latest, expected) in [(12_u32, 12_u32), (u32::MAX, 9)] {
        let mut connection = rig.connect();
        assert!(connection.send("PROXY UNKNOWN\r\n").is_passed());
        let options = [&TIMESTAMPS[..4], &latest.to_be_bytes(), &[0; 4]].concat();
        connection.run_server(&connection.server_packet(ACK).tcp_options(&options));
        let request = connection.client_packet(ACK).tcp_options(&TIMESTAMPS);
        let reply = connection.run_client(&request.payload(GET)).answer();
        assert_eq!(reply.tcp.options.as_slice()[4..8], expected.to_be_bytes());
    }
}

fn refused(rig: &Rig) -> (Connection<'_>, String) {
    let mut connection = rig.connect();
    let reply = connection.send("PUT / HTTP/1.1\r\nContent-Length: 99999\r\n\r\n");
    (connection, reply.answer().text)
}

#[test]
fn a_tombstone_repeats_the_reply_until_it_is_acknowledged_and_absorbs_the_upload() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    let (mut connection, text) = refused(&rig);
    assert!(connection.client_says(ACK, b"").is_dropped());
    connection.client_next = connection.client_next.wrapping_add(1000);
    let again = connection.send("body").answer();
    assert_eq!((&again.text, again.tcp.fin), (&text, true));
    assert_eq!(again.tcp.acknowledgment_number, connection.client_next);

    connection.server_next = connection.server_next.wrapping_add(text.len() as u32 + 1);
    let bare = connection.send("more").answer();
    assert!(bare.text.is_empty() && !bare.tcp.fin && !bare.tcp.rst);
    assert_eq!(bare.tcp.sequence_number, connection.server_next);
    assert_eq!(bare.tcp.acknowledgment_number, connection.client_next);

    let last = connection.client_says(FIN | ACK, b"").answer();
    assert_eq!(last.tcp.acknowledgment_number, connection.client_next);
    assert_eq!(rig.flows(), 1);
}

#[test]
fn a_tombstone_ends_with_a_reset_a_new_handshake_or_its_budget() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    assert!(refused(&rig).0.client_says(RST, b"").is_dropped());
    assert_eq!(rig.flows(), 1);

    let (mut endless, _) = refused(&rig);
    let blind = endless
        .client_packet(ACK)
        .ack(endless.server_next.wrapping_add(1 << 20));
    assert!(endless.run_client(&blind.payload("x")).is_dropped());
    let is_reset = |_| {
        endless.client_next = endless.client_next.wrapping_add(50 << 20);
        endless.send("x").answer().tcp.rst
    };
    assert_eq!((0..9).position(is_reset), Some(5));

    let (mut reused, _) = refused(&rig);
    rig.set_limit(0);
    reused.server_next = 12_345;
    assert!(reused.shake_hands().is_passed());
    assert_eq!((reused.ask(GET), rig.samples().len()), (200, 1));
}

#[test]
fn no_reply_is_written_until_the_last_response_is_whole_and_acknowledged() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    for (start, end) in [
        ("Content-Length: 4\r\n\r\nab", "cd"),
        ("Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", "0\r\n\r\n"),
        ("Content-Length: 0\r\n", "\r\n"),
    ] {
        rig.set_limit(0);
        let mut connection = rig.connect();
        connection.send(GET);
        connection.reply(format!("HTTP/1.1 200 OK\r\n{start}"));
        rig.set_limit(1);
        assert!(connection.send(GET).is_dropped());
        let mut lagging = connection.clone();
        connection.reply(end);
        assert!(lagging.send(GET).is_dropped());
        assert_eq!(connection.send(GET).status(), 503);
    }
    assert_eq!(rig.service().deferred.load(), 3);
}

#[test]
fn an_upgraded_or_foreign_connection_is_never_touched() {
    let rig = Rig::serving("http", "");
    let mut connections = [
        (GET, "HTTP/1.1 101 Switching Protocols\r\n\r\n"),
        ("CONNECT a:443 HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n"),
        ("PING\r\n", "+PONG\r\n"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "\0\0\0\x04\0\0\0\0\0"),
    ]
    .map(|(first, answer)| {
        let mut connection = rig.connect();
        connection.send(first);
        connection.reply(answer);
        connection
    });
    let _other = rig.fill();
    for connection in &mut connections {
        assert_eq!([connection.ask(GET), connection.ask(GET)], [200; 2]);
    }
    assert_eq!((rig.in_flight(), rig.service().foreign.load()), (1, 2));
}

#[test]
fn beyond_the_budget_of_replies_a_request_is_dropped_and_comes_again() {
    let budget = "replies = { rate = \"1/min\", burst = 2 }\n";
    let rig = Rig::new(&format!("{budget}{}", service("http", "")));
    let mut other = rig.fill();
    assert_eq!([rig.connect().ask(GET), rig.connect().ask(GET)], [503; 2]);
    let mut unanswered = rig.connect();
    assert!(unanswered.send(GET).is_dropped());
    other.reply(OK);
    assert_eq!(unanswered.ask(GET), 200);
}

#[test]
fn a_raised_budget_of_replies_holds_at_once() {
    let config = |rate| format!("replies = '{rate}'\n{}", service("http", ""));
    let mut rig = Rig::new(&config("1/h"));
    rig.fill();
    assert_eq!(rig.connect().ask(GET), 503);
    assert!(rig.connect().send(GET).is_dropped());
    rig.configure(&config("100/s"));
    assert_eq!(rig.connect().ask(GET), 503);
}

#[test]
fn a_dry_run_counts_and_passes() {
    let rig = Rig::new(&format!("dry_run = true\n{}", service("http", "")));
    let _other = rig.fill();
    assert_eq!((rig.connect().ask(GET), rig.in_flight()), (200, 1));
    assert_eq!(rig.service().would_refuse[Reason::Busy as usize].load(), 1);
    assert_eq!(rig.service().refused[Reason::Busy as usize].load(), 0);
}

#[test]
fn a_page_of_another_origin_can_read_a_refusal_unless_that_is_turned_off() {
    for (setting, is_allowed) in [("", true), ("cors = false", false)] {
        let rig = Rig::serving("http", setting);
        let _other = rig.fill();
        let request = "GET / HTTP/1.1\r\nOrigin: https://shop.example\r\n\r\n";
        let text = rig.connect().send(request).answer().text;
        let fields = ["Allow-Origin: *\r\n", "Expose-Headers: Retry-After\r\n"];
        let found = fields.map(|it| text.contains(&format!("\r\nAccess-Control-{it}")));
        assert_eq!(found, [is_allowed; 2]);
    }
}

#[test]
fn the_servers_reset_passes_a_second_hook() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    let connection = rig.connect();
    assert_eq!(connection.clone().send(GET).status(), 503);
    assert!(
        connection
            .run_client(&connection.client_packet(RST | ACK))
            .is_passed()
    );
}
