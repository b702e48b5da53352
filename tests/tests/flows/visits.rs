//! What the programs make of clients while a pool has a limit: visits, real work, and when to return.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;
use throttle_common::atomic::Word;

use throttle_common::admission::layout::budgets::{Standing, Visits, rank};
use throttle_common::admission::layout::rules::priority::NORMAL;
use throttle_common::admission::visit::PAUSE_NS;
use throttle_tests::{CLIENT4, client4};

use crate::rig::{GET, OK, Rig};

const SECOND: u64 = 1_000_000_000;

fn following(more: &str) -> Rig {
    let rig = Rig::serving("http", more);
    rig.pool().followed_since_ns.store(1);
    rig.pool().fair_cost_ns.store(1);
    rig.pool().quiet_debt_ns.store(SECOND);
    rig.pool().share_debt_ns.store(SECOND);
    rig
}

/// With one request in flight, only visits that have begun find room.
fn close_to_newcomers(rig: &Rig) {
    rig.set_limit(1);
    let visiting = rank(NORMAL, Standing::Visiting);
    rig.pool().ranks[visiting].ceiling.store(0);
}

fn visits(rig: &Rig) -> &Visits {
    &rig.pool().visits[usize::from(NORMAL)]
}

fn counts(rig: &Rig) -> [u64; 3] {
    let visits = visits(rig);
    [&visits.admitted, &visits.cut_short, &visits.turned_away].map(Word::load)
}

#[test]
fn a_visit_goes_on_while_newcomers_are_refused_and_ends_with_a_pause() {
    let rig = following(&format!("[[tenant]]\nname = 'a'\nsources = ['{CLIENT4}']"));
    let ask = |client| rig.connect_from(client).ask(GET);
    assert!(rig.connect_from(client4(9, 9)).send(GET).is_passed());
    assert_eq!([CLIENT4, client4(1, 1)].map(ask), [200; 2]);
    close_to_newcomers(&rig);
    let clients = [CLIENT4, client4(1, 1), client4(1, 2), client4(1, 2)];
    assert_eq!(clients.map(ask), [200, 200, 503, 503]);
    assert_eq!(counts(&rig), [3, 0, 1]);
    sleep(Duration::from_nanos(PAUSE_NS * 9 / 8));
    assert_eq!(ask(CLIENT4), 503);
    assert_eq!(counts(&rig), [3, 0, 2]);
}

#[test]
fn a_visit_is_the_forwarded_clients_and_never_the_proxys() {
    let mut rig = following("");
    let service = crate::rig::service("http", "");
    rig.configure(&format!("proxies = ['{CLIENT4}']\n{service}"));
    let from = |client| format!("GET / HTTP/1.1\r\nX-Forwarded-For: {client}\r\n\r\n");
    assert!(rig.connect().send(GET).is_passed());
    assert_eq!(rig.connect().ask(&from("192.0.2.1")), 200);
    close_to_newcomers(&rig);
    let requests = [from("192.0.2.1"), from("192.0.2.2"), GET.into()];
    assert_eq!(requests.map(|it| rig.connect().ask(&it)), [200, 503, 503]);
}

#[test]
fn a_client_that_never_stops_asking_loses_its_place() {
    let rig = following("");
    assert!(rig.connect().send(GET).is_passed());
    close_to_newcomers(&rig);
    let mut connection = rig.connect();
    let served = (0..1000).take_while(|_| connection.ask(GET) == 200).count();
    assert!((100..200).contains(&served), "{served}");
    assert_eq!(rig.connect().ask(GET), 503);
    assert_eq!(counts(&rig), [1, 1, 0]);
}

#[test]
fn newcomers_wait_for_the_assets_that_are_still_to_come() {
    let rig = following("");
    visits(&rig).rest_ns.store(3600 * SECOND);
    let ask = |host| rig.connect_from(client4(1, host)).ask(GET);
    assert_eq!([1, 2, 1].map(ask), [200, 503, 200]);
}

#[test]
fn a_client_is_charged_what_its_requests_took_beside_a_route_with_a_cost() {
    let rig = following("route = [{ path = '/priced', cost = 3 }]");
    let usual = Duration::from_millis(1);
    rig.pool().usual_ns.store(usual.as_nanos() as u64);
    let mut slow = rig.connect();
    for _ in 0..2 {
        assert!(slow.send(GET).is_passed());
        sleep(100 * usual);
        slow.reply(OK);
    }
    let charged = |client, request: &str| {
        let work = || (rig.pool().ranks.iter()).map(|it| it.admitted_work_milli.load());
        let before: u64 = work().sum();
        assert!(rig.connect_from(client).send(request).is_passed());
        (work().sum::<u64>() - before) / 1000
    };
    assert!(charged(CLIENT4, GET) >= 10);
    assert_eq!(charged(CLIENT4, "GET /priced HTTP/1.1\r\n\r\n"), 3);
    assert_eq!(charged(client4(1, 1), GET), 1);
}

fn retry_after(rig: &Rig, client: IpAddr) -> u64 {
    let reply = rig.connect_from(client).send(GET).answer().text;
    let wait = reply.split("Retry-After: ").nth(1).unwrap().lines().next();
    wait.unwrap().parse().unwrap()
}

#[test]
fn a_client_waits_for_its_own_refused_work_at_any_rank_and_for_what_is_in_flight() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    rig.pool().drain_ns.store(3 * SECOND);
    assert!(retry_after(&rig, CLIENT4) >= 6);
    // As if the client had been of another rank.
    let forget_ranks = || {
        rig.pool()
            .ranks
            .iter()
            .for_each(|it| it.refused_until_ns.store(0));
    };
    for _ in 0..5 {
        retry_after(&rig, CLIENT4);
        forget_ranks();
    }
    rig.pool().drain_ns.store(1);
    assert_eq!(retry_after(&rig, client4(1, 1)), 1);
    assert!(retry_after(&rig, CLIENT4) >= 5);
}

#[test]
fn retry_after_is_spread_over_the_time_that_the_refused_work_needs() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    rig.pool().drain_ns.store(SECOND / 2);
    let waits = [(); 100].map(|()| retry_after(&rig, CLIENT4));
    let at_the_cap = &waits[50..];
    assert!((1..=3).contains(&waits[0]), "{waits:?}");
    assert!(
        at_the_cap.iter().all(|it| (10..=30).contains(it)),
        "{waits:?}"
    );
    assert!(at_the_cap.iter().any(|it| *it < 20) && at_the_cap.iter().any(|it| *it > 20));
}
