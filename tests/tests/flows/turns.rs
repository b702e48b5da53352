//! Protocols that cannot be answered: TLS, plain TCP, and those whose turns cannot be timed.

use throttle_tests::packet::{ACK, FIN, SYN};
use throttle_tests::{CLIENT4, Packet, SERVER4, wait_until};

use crate::rig::{Connection, Fate, PORT, Rig};

pub fn records(list: &[(u8, u16)]) -> Vec<u8> {
    let record = |&(kind, length): &(u8, u16)| {
        [
            &[kind, 3, 3],
            &length.to_be_bytes()[..],
            &vec![0xaa; length.into()],
        ]
        .concat()
    };
    list.iter().flat_map(record).collect()
}

/// Up to the client's last handshake record.
fn tls_13(rig: &Rig) -> Connection<'_> {
    let mut connection = rig.connect();
    connection.send(records(&[(22, 512)]));
    connection.reply(records(&[
        (22, 122),
        (20, 1),
        (23, 40),
        (23, 900),
        (23, 69),
    ]));
    connection
}

#[test]
fn tls_12_is_timed_from_its_records_of_application_data() {
    let rig = Rig::serving("tls", "");
    let mut connection = rig.connect();
    for _ in 0..2 {
        connection.send(records(&[(22, 200)]));
        assert_eq!(rig.in_flight(), 0);
        connection.reply(records(&[(22, 900)]));
    }
    connection.send(records(&[(23, 100)]));
    assert_eq!(rig.in_flight(), 1);
    connection.reply(records(&[(23, 300)]));
    assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1));
}

#[test]
fn session_tickets_are_not_the_reply() {
    let rig = Rig::serving("tls", "");
    for is_known_length in [false, true] {
        let mut connection = tls_13(&rig);
        connection.send(records(&[(20, 1), (23, 69), (23, 100)]));
        connection.reply(records(&[(23, 250)]));
        connection.reply(records(&[(23, 250)]));
        assert_eq!((rig.in_flight(), rig.samples().len()), (1, 0));
        rig.end_short_leases();
        assert_eq!(rig.in_flight(), u64::from(is_known_length));

        connection.reply(records(&[(23, 300)]));
        connection.send(records(&[(23, 19)]));
        assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1));
    }
}

#[test]
fn tickets_may_differ_by_a_block_of_their_cipher() {
    let rig = Rig::serving("tls", "");
    for tickets in [[602, 618], [618, 602]] {
        let mut connection = tls_13(&rig);
        connection.send(records(&[(23, 69), (23, 100)]));
        for length in tickets {
            connection.reply(records(&[(23, length)]));
        }
        assert_eq!((rig.in_flight(), rig.samples().len()), (1, 0));
        connection.reply(records(&[(23, 300)]));
        assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1));
    }
}

#[test]
fn without_tickets_the_first_reply_is_known_in_hindsight() {
    let rig = Rig::serving("tls", "");
    let mut connection = tls_13(&rig);
    connection.send(records(&[(23, 53), (23, 100)]));
    connection.reply(records(&[(23, 300)]));
    let answered_ns = throttle::kernel::monotonic_ns();
    connection.send(records(&[(23, 100)]));
    assert!(rig.samples()[0].finished_ns <= answered_ns);
    connection.reply(records(&[(23, 300)]));
    assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1));
}

#[test]
fn the_first_request_is_found_after_any_flight_with_a_certificate() {
    const REQUEST: u16 = 200;
    const AS_LONG_AS_A_SIGNATURE: u16 = 96;
    let rig = Rig::serving("tls", "");
    // Each with the length of its client's alerts.
    for (what, flight, alert) in [
        ("Ed25519", &[400, 89, 69][..], 19),
        ("P-256", &[400, 96, 69], 19),
        ("P-384, padded", &[400, 144, 85], 35),
        ("RSA", &[900, 281, 53], 19),
        ("a chain of two records", &[16401, 900, 537, 69], 19),
        ("empty", &[25, 69], 19),
        ("empty, padded", &[41, 85], 35),
        ("packed", &[530], 19),
        ("packed, padded", &[546], 35),
        ("packed and empty", &[77], 19),
    ] {
        for is_after_ticket in [false, true] {
            let mut connection = tls_13(&rig);
            for &length in flight {
                for segment in records(&[(23, length)]).chunks(1400) {
                    connection.send(segment);
                }
            }
            assert_eq!(rig.in_flight(), 0, "{what}");
            if is_after_ticket {
                connection.reply(records(&[(23, 250)]));
                connection.send(records(&[(23, AS_LONG_AS_A_SIGNATURE)]));
            } else {
                connection.send(records(&[(23, REQUEST)]));
                connection.reply(records(&[(23, 250)]));
            }
            assert_eq!(rig.in_flight(), 1, "{what}");
            connection.reply(records(&[(23, 300)]));
            connection.send(records(&[(23, alert)]));
            assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1), "{what}");
        }
    }
}

/// Go's server, which sends its ticket with its handshake, answers Java's `user_canceled` with a 400.
#[test]
fn an_answer_to_an_alert_does_not_make_a_ticket_of_the_first_reply() {
    let rig = Rig::serving("tls", "");
    for _ in 0..2 {
        let mut connection = tls_13(&rig);
        connection.send(records(&[(23, 85), (23, 100)]));
        connection.reply(records(&[(23, 300)]));
        let answered_ns = throttle::kernel::monotonic_ns();
        connection.send(records(&[(23, 35)]));
        connection.reply(records(&[(23, 120)]));
        assert!(rig.samples()[0].finished_ns <= answered_ns);
        assert_eq!(
            (rig.in_flight(), rig.service().ticket_length.load()),
            (0, 0)
        );
    }
}

#[test]
fn http_2_is_not_timed_as_plain_tcp() {
    let rig = Rig::serving("tcp", "");
    rig.connect().send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    assert_eq!((rig.in_flight(), rig.service().foreign.load()), (0, 1));
}

#[test]
fn plain_tcp_is_refused_at_the_syn_and_deferred_on_an_open_connection() {
    let rig = Rig::serving("tcp", "");
    let mut open = rig.connect();
    open.reply("220 hello\r\n");
    let mut other = rig.fill();

    let mut new = rig.unopened(CLIENT4);
    let reset = new.client_says(SYN, b"").answer();
    assert!(reset.tcp.rst && reset.tcp.acknowledgment_number == new.client_next);
    assert!(open.send("HELO\r\n").is_dropped());
    assert!(other.send("the rest of its request").is_passed());
    assert!(open.client_says(ACK, b"").is_passed());

    other.reply("+OK\r\n");
    assert!(open.send("HELO\r\n").is_passed());
    assert_eq!((rig.in_flight(), rig.samples().len()), (1, 1));
}

#[test]
fn a_deferral_ends_in_time_unless_its_client_has_given_up() {
    let rig = Rig::serving("tcp", "");
    let [mut patient, mut gone] = [(); 2].map(|()| rig.connect());
    patient.reply("220 hello\r\n");
    gone.reply("220 hello\r\n");
    let _other = rig.fill();
    assert!(patient.send("HELO\r\n").is_dropped());
    assert!(gone.client_says(ACK | FIN, b"HELO\r\n").is_dropped());

    std::thread::sleep(std::time::Duration::from_millis(2600));
    assert!(gone.client_says(ACK | FIN, b"HELO\r\n").is_dropped());
    assert!(patient.send("HELO\r\n").is_passed());
}

#[test]
fn opaque_connections_and_udp_packets_are_held_to_a_rate() {
    let allow_three = |rig: &Rig| {
        rig.pool().interval_ns.store(60_000_000_000);
        rig.set_limit(3);
    };
    let rig = Rig::serving("opaque", "");
    let mut open = rig.connect();
    allow_three(&rig);
    let connected = (0..9).filter(|_| rig.unopened(CLIENT4).shake_hands().is_passed());
    assert_eq!(connected.count(), 3);
    assert!(open.send("anything").is_passed());

    let rig = Rig::serving("udp", "");
    allow_three(&rig);
    let query = Packet::udp((CLIENT4, 999), (SERVER4, PORT)).payload("?");
    assert_eq!(
        (0..9).filter(|_| rig.run(true, &query).is_passed()).count(),
        3
    );
    assert!(
        rig.run(false, &Packet::udp((SERVER4, PORT), (CLIENT4, 999)))
            .is_passed()
    );
}

#[test]
fn a_deferred_tls_request_has_one_more_try_and_is_then_closed() {
    let rig = Rig::serving("tls", "");
    let request = records(&[(23, 53), (23, 100)]);
    let [mut holder, mut lucky, mut unlucky] = [(); 3].map(|()| tls_13(&rig));
    holder.send(&request);
    rig.set_limit(1);
    assert!(lucky.send(&request).is_dropped() && unlucky.send(&request).is_dropped());

    std::thread::sleep(std::time::Duration::from_millis(200));
    holder.reset();
    rig.end_short_leases();
    assert!(lucky.send(&request).is_passed());
    assert!(
        matches!(unlucky.send(&request), Fate::Refused(back, on) if back.tcp.rst && on.tcp.rst)
    );
}

#[test]
fn a_new_connection_leaves_the_last_place_to_a_deferred_request() {
    let rig = Rig::serving("tcp", "");
    rig.set_limit(2);
    let [mut first, mut second, mut third] = [(); 3].map(|()| rig.connect());
    let is_let_in = || rig.unopened(CLIENT4).client_says(SYN, b"").is_passed();
    first.send("PING\r\n");
    assert!(is_let_in());

    second.send("PING\r\n");
    assert!(third.send("PING\r\n").is_dropped());
    second.reply("+PONG\r\n");
    assert!(!is_let_in());
    first.reply("+PONG\r\n");
    assert!(is_let_in());

    first.send("PING\r\n");
    wait_until("the place to be given up", is_let_in);
    assert_eq!(rig.in_flight(), 1);
}
