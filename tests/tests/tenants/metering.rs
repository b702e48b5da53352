//! What tenants used, as `throttle usage` shows it, and their totals.

use throttle::api::usage::{Row, UsageCounts};
use throttle::demo::{Server, ServerSpec, ServiceTime};
use throttle_tests::{Host, SmallDisk, Testbed, client4, stderr, wait_until};

use crate::site::{API, PORT, Site};

const GOLD: &str = "[[tenant]]\nname = '=gold'\nsources = ['198.19.1.0/24']\n";

fn request(site: &Site, count: usize, path: &str) -> Vec<u16> {
    let one = |_| site.get(client4(1, 1), path, "").status;
    (0..count).map(one).collect()
}

/// Over all periods, since a test may run across the end of one.
fn used(host: &Host, tenant: &str) -> UsageCounts {
    let state_dir = host.state_dir();
    let args = [
        "usage",
        "--json",
        "--state-dir",
        state_dir.to_str().unwrap(),
    ];
    let rows: Vec<Row> = serde_json::from_str(&host.throttle(&args)).unwrap();
    let mut total = UsageCounts::default();
    for row in rows.iter().filter(|row| row.tenant == tenant) {
        assert_eq!(row.service, "api");
        total += row.counts;
    }
    total
}

#[test]
fn requests_cost_bytes_and_refusals_are_shown_in_each_format() {
    let site = Site::idle(&format!(
        "{API}route = [{{ path = '/write', cost = 10 }}]
         {GOLD}requests = {{ rate = '1/h', burst = 23 }}"
    ));
    assert_eq!(request(&site, 2, "/write"), [200; 2]);
    assert_eq!(request(&site, 5, "/"), [200, 200, 200, 429, 429]);
    assert_eq!(site.get(client4(2, 1), "/", "").status, 200);

    let host = &site.bed.server;
    let gold = used(host, "=gold");
    assert_eq!((gold.requests, gold.cost, gold.refused), (5, 23, 2));
    assert!((5 * 60..5 * 400).contains(&gold.bytes), "{gold:?}");
    assert_eq!(used(host, "").requests, 1);
    let csv = host.throttle(&["usage", "--csv", "--by", "month"]);
    assert!(csv.starts_with("period,tenant,service,requests,") && csv.contains(",'=gold,api,"));
    let table = host.throttle(&["usage", "--tenant", "=gold"]);
    assert!(table.contains("=gold") && !table.contains("no tenant"));
}

#[test]
fn a_crash_a_restart_and_a_stop_lose_and_double_nothing() {
    let config = format!("{API}{GOLD}");
    let site = Site::idle(&config);
    request(&site, 3, "/");
    assert_eq!(used(&site.bed.server, "=gold").requests, 3);
    request(&site, 4, "/");

    site.daemon.signal(nix::sys::signal::Signal::SIGKILL);
    request(&site, 5, "/");
    let site = site.crash_and_start(&config).crash_and_start(&config);
    assert_eq!(used(&site.bed.server, "=gold").requests, 12);

    request(&site, 2, "/");
    site.bed.server.throttle(&["restart"]);
    request(&site, 6, "/");
    site.daemon.stop();
    assert_eq!(used(&site.bed.server, "=gold").requests, 20);

    let site = Site {
        daemon: site.bed.start(&config),
        ..site
    };
    request(&site, 1, "/");
    assert_eq!(used(&site.bed.server, "=gold").requests, 21);
}

#[test]
fn a_months_total_is_exact_and_outlasts_a_detach() {
    let config = format!("{API}{GOLD}totals = {{ requests_per_month = 5 }}");
    let site = Site::idle(&config);
    assert_eq!(used(&site.bed.server, "=gold").requests, 0);
    assert_eq!(request(&site, 3, "/"), [200; 3]);
    site.daemon.stop();

    let site = Site {
        daemon: site.bed.start(&config),
        ..site
    };
    assert_eq!(used(&site.bed.server, "=gold").requests, 3);
    assert_eq!(request(&site, 3, "/"), [200, 200, 429]);
    let wait = site.get(client4(1, 2), "/", "").retry_after.unwrap();
    assert!((1..=31 * 86_400).contains(&wait), "{wait}");
}

#[test]
fn a_full_disk_is_a_warning_and_quotas_hold_and_nothing_is_lost() {
    let bed = Testbed::new();
    let disk = SmallDisk::at(&bed.server.state_dir());
    let spec = ServerSpec::new(PORT, 8, ServiceTime::millis(1));
    let site = Site {
        server: Server::start(&bed.server, spec).unwrap(),
        daemon: bed.start(&format!("{API}{GOLD}totals = {{ requests_per_month = 2 }}")),
        bed,
    };
    let host = &site.bed.server;
    assert_eq!(used(host, "=gold").requests, 0);
    disk.fill();

    assert_eq!(request(&site, 3, "/"), [200, 200, 429]);
    assert!(stderr(&host.try_throttle(&["usage"])).contains("not being stored"));
    wait_until("the status to warn", || {
        host.throttle(&["status"]).contains("not being stored")
    });
    assert_eq!(request(&site, 1, "/"), [429]);

    disk.make_room();
    let gold = used(host, "=gold");
    assert_eq!((gold.requests, gold.refused), (2, 2));
    assert!(!host.throttle(&["status"]).contains("not being stored"));
    drop(disk);
}
