//! When a request takes a slot, and when it gives it back.

use std::thread;
use std::time::Duration;

use throttle_common::admission::layout::records::{Sample, outcome};
use throttle_tests::CLIENT4;
use throttle_tests::packet::{ACK, FIN, PSH, RST};

use crate::rig::{GET, OK, Rig, service};

#[test]
fn each_request_of_a_kept_connection_holds_a_slot_until_its_reply() {
    let rig = Rig::serving("http", "");
    let mut connection = rig.connect();
    for _ in 0..3 {
        assert_eq!(rig.in_flight(), 0);
        assert!(connection.send(GET).is_passed());
        assert_eq!(rig.in_flight(), 1);
        connection.reply(OK);
    }
    connection.close();
    assert_eq!((rig.in_flight(), rig.flows()), (0, 0));
    let samples = rig.samples();
    assert_eq!(samples.len(), 3);
    assert!(
        samples
            .iter()
            .all(|it| it.outcome == outcome::ANSWERED && it.in_flight == 1)
    );
}

#[test]
fn latency_runs_from_the_last_byte_of_an_upload() {
    let rig = Rig::serving("http", "");
    let mut connection = rig.connect();
    connection.send("PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\nab");
    let before_last_byte = throttle::kernel::monotonic_ns();
    connection.send("cd");
    connection.reply(OK);
    let sample = rig.samples()[0];
    assert!(sample.finished_ns - sample.latency_ns >= before_last_byte);
}

#[test]
fn a_trickle_holds_no_slot_and_counts_again_when_complete() {
    let rig = Rig::serving("http", "");
    let mut slow = rig.connect();
    slow.send("GET / HTTP/1.1\r\n");
    assert_eq!(rig.in_flight(), 1);
    rig.end_short_leases();
    slow.send("A: b\r\n");
    assert_eq!(rig.in_flight(), 0);

    let _other = rig.fill();
    assert!(slow.send("\r\n").is_passed());
    assert_eq!(rig.in_flight(), 2);
    slow.reply(OK);
    assert_eq!(rig.in_flight(), 1);
}

#[test]
fn a_client_that_leaves_at_once_keeps_its_slot_and_only_an_answer_gives_a_sample() {
    let rig = Rig::serving("http", "");
    // After a reset, nothing more of the connection is seen.
    for (flags, answers) in [(RST, 0), (FIN | ACK, 1)] {
        let mut connection = rig.connect();
        connection.send(GET);
        connection.client_says(flags, b"");
        assert_eq!((rig.in_flight(), rig.samples().len()), (1, 0));
        rig.end_short_leases();
        connection.reply(OK);
        assert_eq!(rig.in_flight(), 0);
        let told = (rig.samples().into_iter()).map(|it| (it.outcome, it.has(Sample::LATE)));
        assert_eq!(
            told.collect::<Vec<_>>(),
            vec![(outcome::ANSWERED, false); answers]
        );
    }
}

#[test]
fn a_client_that_closes_its_half_after_each_request_is_timed_like_any_other() {
    for (protocol, request, reply) in [
        ("http", GET, OK),
        ("auto", GET, OK),
        ("tcp", "PING\r\n", "+PONG\r\n"),
    ] {
        let rig = Rig::serving(protocol, "");
        let mut connection = rig.connect();
        connection.send(request);
        connection.client_says(FIN | ACK, b"");
        thread::sleep(Duration::from_millis(5));
        connection.reply(reply);
        let [sample] = rig.samples()[..] else {
            panic!("{protocol} gives no single sample");
        };
        assert!(sample.latency_ns >= 5_000_000, "{protocol}: {sample:?}");
        assert_eq!((rig.in_flight(), rig.pool().completed.load()), (0, 1));
    }
}

#[test]
fn a_client_that_gives_up_after_a_long_wait_is_reported() {
    let rig = Rig::serving("http", "");
    rig.set_leases(u64::MAX, 1000);
    let mut connection = rig.connect();
    connection.send(GET);
    thread::sleep(Duration::from_millis(1));
    connection.reset();
    assert_eq!(rig.samples()[0].outcome, outcome::ABANDONED);
}

#[test]
fn a_blind_segment_takes_no_slot_draws_no_reply_and_ends_nothing() {
    let rig = Rig::serving("http", "");
    let victim = rig.connect();
    let _other = rig.fill();
    let (seq, ack) = (victim.client_next, victim.server_next);
    for (seq_error, ack_error) in [(1, 0), (1 << 20, 0), (-1000, 0), (0, 1), (0, -(1 << 20))] {
        let forged = |flags| {
            (victim.client_packet(flags))
                .seq(seq.wrapping_add_signed(seq_error))
                .ack(ack.wrapping_add_signed(ack_error))
        };
        assert!(
            victim
                .run_client(&forged(PSH | ACK).payload(GET))
                .is_passed()
        );
        if seq_error != 0 {
            assert!(victim.run_client(&forged(RST)).is_passed());
        }
    }
    assert!(rig.unopened(CLIENT4).send(GET).is_passed());
    assert_eq!((rig.in_flight(), rig.flows()), (1, 2));
}

#[test]
fn a_retransmission_is_neither_judged_nor_counted() {
    let rig = Rig::serving("http", "");
    let mut connection = rig.connect();
    let mut again = connection.clone();
    connection.send(GET);
    rig.set_limit(1);
    assert!(again.send(GET).is_passed());
    connection.reply(OK);
    connection.send(GET);
    again.reply(OK);
    assert_eq!((rig.in_flight(), rig.samples().len()), (1, 1));
}

#[test]
fn a_connection_older_than_the_programs_is_adopted_from_what_the_server_sends() {
    let rig = Rig::serving("http", "");
    let mut old = rig.unopened(CLIENT4);
    assert_eq!((old.ask(GET), rig.samples().len()), (200, 0));
    assert_eq!((old.ask(GET), rig.samples().len()), (200, 1));
    let _other = rig.fill();
    assert_eq!(old.ask(GET), 503);
}

#[test]
fn an_older_connection_gets_a_refusal_only_if_a_request_came_before_its_first_reply() {
    let rig = Rig::serving("http", "");
    let [mut asked, mut unasked] = [(); 2].map(|()| rig.unopened(CLIENT4));
    assert_eq!(asked.ask(GET), 200);
    unasked.reply(OK);
    let _full = rig.fill();
    assert_eq!((asked.ask(GET), unasked.ask(GET)), (503, 200));
}

#[test]
fn an_interim_response_does_not_end_a_request() {
    let rig = Rig::serving("http", "");
    let mut connection = rig.connect();
    connection.send("PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 27\r\n\r\n");
    rig.set_limit(1);
    connection.reply("HTTP/1.1 100 Continue\r\n\r\n");
    assert!(connection.send(GET).is_passed());
    assert_eq!(rig.in_flight(), 1);
    connection.reply("HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(
        (rig.in_flight(), rig.samples()[0].outcome),
        (0, outcome::FAILED)
    );
}

#[test]
fn an_upload_that_arrives_out_of_order_is_still_timed() {
    let rig = Rig::serving("http", "");
    let mut connection = rig.connect();
    connection.send("PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\n");
    let mut late = connection.clone();
    connection.client_next = connection.client_next.wrapping_add(2);
    connection.send("cd");
    late.send("ab");
    connection.server_says(ACK, b"");
    connection.reply(OK);
    assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1));
}

#[test]
fn without_a_heartbeat_the_limit_lapses() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    rig.pool().unattended_ceiling.store(1);
    assert_eq!(rig.connect().ask(GET), 503);
    let lapse_ns = throttle_common::admission::layout::settings::HEARTBEAT_LAPSE_NS;
    let long_ago = throttle::kernel::monotonic_ns().wrapping_sub(lapse_ns);
    rig.budgets.settings().heartbeat_ns.store(long_ago);
    assert_eq!(rig.connect().ask(GET), 200);
}

#[test]
fn a_late_heartbeat_leaves_only_the_unattended_limit() {
    let route = "route = [{ path = \"/extra\", off_at = \"lean\" }]";
    let level = "[[level]]\nname = \"lean\"\nenter = \"110%\"";
    let rig = Rig::serving("http", &format!("{route}\n{level}"));
    let _other = rig.fill();
    rig.budgets.settings().level.store(1);
    let statuses = |unattended_limit| {
        rig.pool().unattended_ceiling.store(unattended_limit);
        [GET, "GET /extra HTTP/1.1\r\n\r\n"].map(|request| rig.connect().ask(request))
    };
    assert_eq!(statuses(2), [503; 2]);
    let late_ns = throttle_common::admission::layout::budgets::UNATTENDED_NS;
    let last_tick_ns = throttle::kernel::monotonic_ns() - late_ns;
    rig.budgets.settings().heartbeat_ns.store(last_tick_ns);
    assert_eq!([2, 1, 0].map(statuses), [[200; 2], [503; 2], [200; 2]]);
}

#[test]
fn refusals_free_expired_slots_while_the_daemon_is_down() {
    let rig = Rig::serving("http", "");
    let _never_answered = rig.fill();
    rig.set_leases(1, 1);
    assert!((0..5000).any(|_| rig.connect().ask(GET) == 200));
}

#[test]
fn a_reload_keeps_slots_and_the_place_in_each_stream() {
    let mut rig = Rig::serving("http", "");
    let mut connection = rig.connect();
    connection.send(GET);
    let numbers = (
        connection.client,
        connection.client_next,
        connection.server_next,
    );
    rig.configure(&service(
        "http",
        "[[tenant]]\nname = \"a\"\nsources = [\"10.0.0.0/8\"]",
    ));
    let mut connection = rig.unopened(CLIENT4);
    (
        connection.client,
        connection.client_next,
        connection.server_next,
    ) = numbers;
    assert_eq!(rig.in_flight(), 1);
    connection.reply(OK);
    assert_eq!((rig.in_flight(), rig.samples().len()), (0, 1));
}
