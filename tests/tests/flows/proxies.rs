//! The real client behind a proxy, and who is believed about it.

use std::net::IpAddr;

use throttle_common::admission::layout::budgets::{Standing, rank};
use throttle_common::admission::layout::records::Reason;
use throttle_common::admission::layout::rules::priority;
use throttle_tests::packet::SYN;
use throttle_tests::{CLIENT4, client4};

use crate::rig::{Fate, GET, Rig, service};

const BLOCKED: &str = "192.0.2.7";
const INNER_PROXY: &str = "192.0.2.200";

fn balancer() -> IpAddr {
    client4(9, 9)
}

fn behind_proxies(protocol: &str, more: &str) -> Rig {
    Rig::new(&format!(
        "proxies = [\"{CLIENT4}\", \"{INNER_PROXY}\"]\npassthrough_proxies = [\"{}\"]\n\
         block = [\"{BLOCKED}\", \"2001:db8:bad::/48\"]\n{}",
        balancer(),
        service(protocol, more)
    ))
}

fn version_1(client: &str) -> Vec<u8> {
    let family = if client.contains(':') { 6 } else { 4 };
    format!("PROXY TCP{family} {client} 198.18.0.1 40000 8080\r\n").into()
}

/// With a field of no interest after the addresses.
fn version_2(client: &str) -> Vec<u8> {
    let (family, address) = match client.parse().unwrap() {
        IpAddr::V4(address) => (0x11, address.octets().to_vec()),
        IpAddr::V6(address) => (0x21, address.octets().to_vec()),
    };
    let rest = [&address[..], &address, &[1; 4], b"\x04\0\x02ab"].concat();
    [
        b"\r\n\r\n\0\r\nQUIT\n",
        &[0x21, family, 0, rest.len() as u8][..],
        &rest,
    ]
    .concat()
}

fn forwarded_for(client: &str) -> Vec<u8> {
    format!("GET / HTTP/1.1\r\nX-Forwarded-For: {client}\r\n\r\n").into()
}

/// Of the first piece that does not pass.
fn status(rig: &Rig, from: IpAddr, pieces: &[&[u8]]) -> u16 {
    let mut connection = rig.connect_from(from);
    let mut statuses = pieces.iter().map(|piece| connection.send(piece).status());
    statuses.find(|it| *it != 200).unwrap_or(200)
}

#[test]
fn the_client_in_a_proxy_header_is_found_wherever_that_is_cut() {
    let rig = behind_proxies("http", "");
    for header in [version_1, version_2] {
        for (client, expected) in [(BLOCKED, 403), ("2001:db8:bad::1", 403), ("192.0.2.8", 200)] {
            let stream = [&header(client), GET.as_bytes()].concat();
            for cut in 1..stream.len() {
                let (start, end) = stream.split_at(cut);
                assert_eq!(
                    status(&rig, balancer(), &[start, end]),
                    expected,
                    "cut at {cut}"
                );
            }
        }
    }
}

#[test]
fn limits_hold_behind_any_proxy_header_whoever_sends_it() {
    let rig = behind_proxies("http", "");
    let _other = rig.fill();
    let local = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0".to_vec();
    for header in [
        version_1("192.0.2.8"),
        version_2("192.0.2.8"),
        b"PROXY UNKNOWN\r\n".into(),
        local,
    ] {
        for from in [CLIENT4, client4(1, 1)] {
            assert_eq!(status(&rig, from, &[&header, GET.as_bytes()]), 503);
            assert_eq!(
                status(&rig, from, &[&[&header, GET.as_bytes()].concat()]),
                503
            );
        }
    }
}

#[test]
fn a_client_cannot_choose_its_own_address() {
    let rig = behind_proxies("http", "");
    let (blocked, innocent) = (forwarded_for(BLOCKED), forwarded_for("192.0.2.8"));
    let cases: [(IpAddr, &[&[u8]], u16); 8] = [
        (CLIENT4, &[&blocked], 403),
        (CLIENT4, &[&forwarded_for("64:ff9b::192.0.2.7")], 403),
        (
            CLIENT4,
            &[&forwarded_for("192.0.2.8, 192.0.2.7, 192.0.2.200")],
            403,
        ),
        (client4(1, 1), &[&version_1(BLOCKED), &blocked], 200),
        (balancer(), &[&blocked], 200),
        (CLIENT4, &[&version_1(BLOCKED), &innocent], 403),
        (CLIENT4, &[&version_1("192.0.2.8"), &blocked], 200),
        (balancer(), &[&version_2(INNER_PROXY), &blocked], 403),
    ];
    for (number, (from, pieces, expected)) in cases.into_iter().enumerate() {
        assert_eq!(status(&rig, from, pieces), expected, "case {number}");
    }
    let mut twice = rig.connect();
    twice.send([version_1("192.0.2.8"), version_1(BLOCKED)].concat());
    assert_eq!(twice.ask(GET), 200);
    assert_eq!(rig.service().refused[Reason::Blocked as usize].load(), 5);
}

#[test]
fn with_only_proxies_set_each_forwarded_client_has_its_own_share() {
    let rig = behind_proxies("http", "");
    let hour_ns = 3_600_000_000_000;
    rig.pool().fair_cost_ns.store(hour_ns);
    rig.pool().share_debt_ns.store(2 * hour_ns);
    rig.connect().send(GET);
    let over_share = rank(priority::NORMAL, Standing::OverShare);
    rig.pool().ranks[over_share].ceiling.store(1);
    let ask = |client| status(&rig, CLIENT4, &[&forwarded_for(client)]);
    assert_eq!(
        [(); 5].map(|()| ask("192.0.2.99")),
        [200, 200, 200, 503, 503]
    );
    assert_eq!(ask("192.0.2.1"), 200);
}

#[test]
fn a_request_is_ranked_by_its_whole_head() {
    let gold = "[[tenant]]\nname = \"gold\"\nkeys = [\"k\"]\nsources = [\"203.0.113.0/24\"]\npriority = \"high\"";
    let rig = behind_proxies("http", &format!("tenant_header = \"X-Api-Key\"\n{gold}"));
    let _other = rig.fill();
    rig.pool().ranks[rank(priority::HIGH, Standing::Quiet)]
        .ceiling
        .store(0);
    for (last_field, expected) in [
        ("X-Api-Key: k", 200),
        ("X-Forwarded-For: 203.0.113.1", 200),
        ("A: b", 503),
    ] {
        let head = format!(
            "GET / HTTP/1.1\r\nCookie: {}\r\n{last_field}\r\n\r\n",
            "x".repeat(15_000)
        );
        let pieces: Vec<_> = head.as_bytes().chunks(1448).collect();
        assert_eq!(status(&rig, CLIENT4, &pieces), expected, "{last_field}");
    }
    assert_eq!((rig.in_flight(), rig.service().unclassified.load()), (3, 0));
}

#[test]
fn a_full_pool_accepts_the_connections_of_listed_proxies_unless_told_otherwise() {
    for protocol in ["tls", "tcp"] {
        for (more, expected) in [
            ("", [true, true, false]),
            ("reset_syns = true", [false; 3]),
            ("reset_syns = false", [true; 3]),
        ] {
            let rig = behind_proxies(protocol, more);
            rig.pool().in_flight.store(1);
            rig.set_limit(1);
            let clients = [CLIENT4, balancer(), client4(1, 1)];
            let passes = clients.map(|it| rig.unopened(it).shake_hands().is_passed());
            assert_eq!(passes, expected, "{protocol} {more}");
        }
    }
}

#[test]
fn tls_and_plain_tcp_are_judged_at_the_proxy_header() {
    let hello = [22, 3, 1, 0, 1, 0];
    for protocol in ["tls", "tcp"] {
        let rig = behind_proxies(protocol, "");
        let is_reset = |client| {
            let fate = rig
                .connect()
                .send([&version_2(client)[..], &hello].concat());
            matches!(fate, Fate::Refused(back, on) if back.tcp.rst && on.tcp.rst)
        };
        assert!(is_reset(BLOCKED) && !is_reset("192.0.2.8"));
        assert_eq!(rig.service().foreign.load(), 0);

        rig.pool().in_flight.store(1);
        rig.set_limit(1);
        assert!(
            rig.unopened(client4(1, 1))
                .client_says(SYN, b"")
                .answer()
                .tcp
                .rst
        );
        assert!(is_reset("192.0.2.8"));
    }
}
