//! The holding queue.

use std::net::TcpStream;

use throttle::demo::{ServerSpec, ServiceTime};
use throttle_tests::{client4, wait_until};

use crate::site::{API, PORT, Reply, Site};

fn site(settings: &str, millis: u64) -> Site {
    let server = ServerSpec::new(PORT, 64, ServiceTime::millis(millis));
    Site::with_server(&format!("{API}{settings}"), server)
}

fn send(site: &Site, network: u8, count: u8) -> Vec<TcpStream> {
    let one = |host| site.send(client4(network, host), "GET /", "");
    (1..=count).map(one).collect()
}

fn statuses(requests: Vec<TcpStream>) -> Vec<u16> {
    (requests.into_iter().map(|it| Reply::read(it).status)).collect()
}

#[track_caller]
fn wait_for_queue(site: &Site, waiting: u64) {
    wait_until(&format!("{waiting} to be waiting"), || {
        site.report().pools[0].queue.unwrap().waiting == waiting
    });
}

#[test]
fn a_burst_of_30_on_2_slots_is_all_served_and_the_server_sees_2() {
    let site = site("limit = 2\nqueue = { length = 100, wait = '20s' }", 30);
    assert_eq!(statuses(send(&site, 1, 30)), [200; 30]);
    assert_eq!(site.server.peak_concurrency(), 2);
    assert_eq!(site.server.requests_read(), 30);
    wait_for_queue(&site, 0);
    assert!(site.report().services[0].queued > 0);
}

#[test]
fn a_request_that_waits_too_long_or_finds_no_room_is_refused_aloud() {
    let site = site("limit = 1\nqueue = { length = 2, wait = '300ms' }", 2500);
    assert_eq!(statuses(send(&site, 1, 6)), [200, 503, 503, 503, 503, 503]);
    assert_eq!(site.server.requests_read(), 1);
}

#[test]
fn a_better_priority_goes_first_and_displaces_the_worst() {
    let site = site(
        "limit = 1\nqueue = { length = 3, wait = '20s' }
         [[tenant]]\nname = 'gold'\nsources = ['198.19.2.0/24']\npriority = 'high'",
        1500,
    );
    let mut plain = send(&site, 1, 3);
    wait_for_queue(&site, 2);
    plain.extend(send(&site, 3, 1));
    wait_for_queue(&site, 3);
    let gold = send(&site, 2, 1);
    assert_eq!(statuses(plain.split_off(3)), [503]);
    assert_eq!(statuses(gold), [200]);
    assert!(site.server.requests_read() <= 3);

    site.server.set_capacity(64, ServiceTime::millis(1));
    assert_eq!(statuses(plain), [200; 3]);
}

#[test]
fn neither_a_crash_nor_a_stop_strands_a_waiting_request() {
    let ends: [fn(throttle_tests::Daemon); 2] = [|it| it.crash(), |it| it.stop()];
    for end in ends {
        let site = site("limit = 1\nqueue = { length = 10, wait = '20s' }", 1000);
        let requests = send(&site, 1, 5);
        wait_for_queue(&site, 4);
        end(site.daemon);
        let answers = statuses(requests);
        assert!(answers.iter().all(|it| [200, 503].contains(it)));
        assert_eq!(answers[0], 200);
    }
}
