//! What is only counted: connections that are watched, and most plain requests while a pool is sampling.

use throttle_common::admission::layout::records::outcome;
use throttle_common::admission::slots::SAMPLED_ONE_IN;
use throttle_common::atomic::Word;
use throttle_tests::CLIENT4;
use throttle_tests::packet::ACK;

use crate::rig::{Connection, GET, OK, Rig};

const ROUNDS: u64 = 20 * SAMPLED_ONE_IN;

fn sampling(protocol: &str, more: &str) -> Rig {
    let rig = Rig::serving(protocol, more);
    rig.pool().is_sampling.store(1);
    rig
}

/// A connection with a request in flight that is, or is not, of the sample.
fn asking(rig: &Rig, is_sampled: bool) -> Connection<'_> {
    loop {
        let (mut connection, before) = (rig.connect(), rig.in_flight());
        assert!(connection.send(GET).is_passed());
        if (rig.in_flight() != before) == is_sampled {
            return connection;
        }
        connection.reply(OK);
    }
}

#[test]
fn totals_stay_exact_whatever_the_requests_look_like() {
    let padded = |length| format!("GET / HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(length));
    let mut exchanges = vec![
        (vec![GET.repeat(2)], 2),
        (vec![format!("GET / HTTP/1.1\n\n{GET}")], 2),
        (vec![GET[..20].into(), GET[20..].into()], 1),
        (
            vec!["POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n\r\n\r\n".into()],
            1,
        ),
        (vec![padded(3000)], 1),
    ];
    // The blank line falls on each side of a word's end, and of a window's.
    for length in 222..240 {
        exchanges.extend([(vec![padded(length)], 1), (vec![padded(length) + GET], 2)]);
    }
    let rig = sampling("auto", "");
    let (mut requests, mut bytes) = (0, 0);
    for (segments, count) in exchanges {
        let mut connection = rig.connect();
        for _ in 0..3 {
            assert!(segments.iter().all(|it| connection.send(it).is_passed()));
            for _ in 0..count {
                connection.reply(&OK[..20]);
                connection.reply(&OK[20..]);
            }
            requests += count;
            bytes += (segments.concat().len() + count as usize * OK.len()) as u64;
        }
        connection.close();
        assert_eq!(rig.metered(), (requests, bytes), "{segments:?}");
        let admitted = [&rig.service().admitted, &rig.pool().admitted].map(Word::load);
        assert_eq!(admitted, [requests; 2], "{segments:?}");
        assert_eq!((rig.in_flight(), rig.flows()), (0, 0), "{segments:?}");
    }
}

#[test]
fn a_request_of_the_sample_stands_for_the_rest() {
    let rig = sampling("http", "");
    let mut connection = rig.connect();
    (0..ROUNDS).for_each(|_| assert_eq!(connection.ask(GET), 200));
    let timed = rig.samples().len() as u64;
    assert!((2..60).contains(&timed), "{timed} of {ROUNDS} were timed");
    assert_eq!(rig.pool().completed.load(), timed * SAMPLED_ONE_IN);

    let mut sampled = asking(&rig, true);
    assert_eq!(rig.in_flight(), SAMPLED_ONE_IN);
    rig.pool().is_sampling.store(0);
    sampled.reply(OK);
    assert_eq!(rig.in_flight(), 0);
}

#[test]
fn a_refusal_is_written_only_after_a_response_that_was_read() {
    let rig = sampling("http", "");
    let (mut skimmed, mut failed) = (asking(&rig, false), asking(&rig, false));
    skimmed.reply(OK);
    failed.reply("HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n");
    rig.pool().is_sampling.store(0);
    rig.samples();
    let _other = rig.fill();
    assert_eq!(
        [skimmed.ask(GET), skimmed.ask(GET), failed.ask(GET)],
        [200, 503, 503]
    );
    let outcomes: Vec<_> = rig.samples().iter().map(|it| it.outcome).collect();
    assert_eq!(outcomes, [outcome::ANSWERED]);
}

#[test]
fn every_request_of_a_tenant_or_through_a_proxy_is_judged() {
    let tenant = format!("[[tenant]]\nname = 'a'\nsources = ['{CLIENT4}']");
    let proxy = format!(
        "proxies = ['{CLIENT4}']\n{}",
        crate::rig::service("http", "")
    );
    for rig in [Rig::serving("http", &tenant), Rig::new(&proxy)] {
        rig.pool().is_sampling.store(1);
        let mut connection = rig.connect();
        (0..SAMPLED_ONE_IN).for_each(|_| assert_eq!(connection.ask(GET), 200));
        assert_eq!(rig.samples().len() as u64, SAMPLED_ONE_IN);
    }
}

#[test]
fn a_watched_connection_is_metered_to_the_byte_and_seen_to_end() {
    let rig = Rig::serving("auto", "");
    let mut connection = rig.connect();
    let (command, answer) = ("*1\r\n$4\r\nPING\r\n", "+PONG\r\n");
    for round in 1..=3 {
        assert!(connection.send(command).is_passed());
        connection.reply(answer);
        assert_eq!(
            rig.metered(),
            (0, round * (command.len() + answer.len()) as u64)
        );
    }
    let before = rig.metered().1;
    assert!(connection.send(command).is_passed());
    connection.server_says(ACK, b"");
    // The last is not acknowledged before the close.
    assert!(connection.send(command).is_passed());
    connection.close();
    assert_eq!(
        (rig.metered().1 - before, rig.flows()),
        (2 * command.len() as u64, 0)
    );
}
