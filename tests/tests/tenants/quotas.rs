//! Quotas of requests, bytes and concurrency.

use std::thread::sleep;
use std::time::Duration;

use throttle::demo::{Route, ServerSpec, ServiceTime};
use throttle_tests::{client4, wait_until};

use crate::site::{API, PORT, Reply, Site};

fn tenant(name: &str, network: u8, quota: &str) -> String {
    format!("[[tenant]]\nname = '{name}'\nsources = ['198.19.{network}.0/24']\n{quota}\n")
}

fn statuses<const N: usize>(site: &Site, network: u8) -> [u16; N] {
    std::array::from_fn(|host| site.get(client4(network, host as u8 + 1), "/", "").status)
}

#[test]
fn a_quota_spans_all_addresses_and_its_retry_after_is_true() {
    let quota = "requests = { rate = '30/min', burst = 3 }";
    let site = Site::idle(&format!("{API}{}", tenant("free", 1, quota)));
    let mut replies = (1..=20).map(|host| site.get(client4(1, host), "/", ""));
    let refusal = replies.find(|reply| reply.status != 200).unwrap();
    assert_eq!(refusal.status, 429);
    assert!(refusal.body.contains("quota"), "{refusal:?}");
    assert_eq!(statuses(&site, 2), [200; 5]);

    let seconds = refusal.retry_after.unwrap();
    assert!((1..=2).contains(&seconds), "{refusal:?}");
    sleep(Duration::from_secs(seconds));
    assert_eq!(statuses(&site, 1), [200]);
}

#[test]
fn what_a_tenant_has_spent_outlives_a_reload_and_a_crash_but_not_a_larger_quota() {
    let quota = "requests = { rate = '1/h', burst = 2 }";
    let [first, second, third] = [("a", 1), ("b", 2), ("c", 3)].map(|it| tenant(it.0, it.1, quota));
    let site = Site::idle(&format!("{API}{first}"));
    assert_eq!(statuses(&site, 1), [200, 200, 429]);

    site.reload(&format!("{API}{second}{first}"));
    assert_eq!((statuses(&site, 1), statuses(&site, 2)), ([429], [200]));

    let site = site.crash_and_start(&format!("{API}{third}{second}{first}"));
    assert_eq!(statuses(&site, 1), [429]);
    assert_eq!(statuses(&site, 2), [200, 429]);
    assert_eq!(statuses(&site, 3), [200, 200, 429]);
    let explained = site.bed.server.throttle(&["explain", "198.19.3.3"]);
    assert!(
        explained.contains("tenant \"c\"") && explained.contains("over a quota"),
        "{explained}"
    );

    site.reload(&format!("{API}{}", tenant("a", 1, "requests = '1000/s'")));
    assert_eq!(statuses(&site, 1), [200; 3]);
}

#[test]
fn a_tenant_in_debt_for_bytes_is_refused() {
    let large = Route {
        body_bytes: 100_000,
        ..Route::new("/large")
    };
    let site = Site::with_server(
        &format!(
            "{API}{}",
            tenant("free", 1, "bytes = { rate = '1kB/s', burst = 10000 }")
        ),
        ServerSpec::new(PORT, 8, ServiceTime::millis(1)).route(large),
    );
    assert_eq!(statuses(&site, 1), [200; 2]);
    assert_eq!(site.get(client4(1, 1), "/large", "").body.len(), 100_000);
    let refusal = site.get(client4(1, 2), "/", "");
    assert_eq!(refusal.status, 429);
    assert!(
        (60..=92).contains(&refusal.retry_after.unwrap()),
        "{refusal:?}"
    );
}

#[test]
fn a_full_quota_of_concurrency_and_a_full_server_say_different_things() {
    let site = Site::with_server(
        &format!("{API}limit = 3\n{}", tenant("free", 1, "concurrency = 2")),
        ServerSpec::new(PORT, 8, ServiceTime::millis(2000)),
    );
    let held = [client4(1, 1), client4(1, 2), client4(2, 1)].map(|it| site.send(it, "GET /", ""));
    wait_until("the server to hold three", || {
        site.server.concurrency() == 3
    });
    let [over_quota, busy] = [client4(1, 3), client4(2, 1)].map(|it| site.get(it, "/", ""));
    assert_eq!((over_quota.status, busy.status), (429, 503));
    assert!(
        over_quota.body.contains("quota") && busy.body.contains("busy"),
        "{over_quota:?} {busy:?}"
    );

    site.server.set_capacity(8, ServiceTime::millis(1));
    assert_eq!(held.map(|it| Reply::read(it).status), [200; 3]);
    assert_eq!(statuses(&site, 1), [200; 3]);
    assert_eq!(site.tenant("free").in_flight, 0);
}
