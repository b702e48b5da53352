//! One quota over three hosts. How soon it settles is a matter for the bench.

use std::thread::sleep;
use std::time::Duration;

use throttle_tests::{FleetBed, GOLD_POLICY, Traffic, exclusive, wait_until};

use crate::assert_has;

const QUOTA: f64 = 200.0;
/// The bench finds a quota exact three seconds after a change.
const SETTLING: Duration = Duration::from_secs(4);
const WINDOW: Duration = Duration::from_millis(1_500);

/// Once it has settled, the total is within 5% of the quota, and each host serves about its share of it.
#[track_caller]
fn assert_split(traffic: &Traffic, shares: [f64; 3]) {
    sleep(SETTLING);
    let served = traffic.measure(WINDOW);
    println!("served a second: {served:.0?}");
    let is_near = |(served, share): (&f64, f64)| (served / QUOTA - share).abs() < 0.08;
    assert!((served.iter().sum::<f64>() / QUOTA - 1.0).abs() < 0.05);
    assert!(served.iter().zip(shares).all(is_near), "not {shares:?}");
}

#[test]
fn a_quota_follows_demand_outlasts_etcd_and_passes_on_from_a_dead_host() {
    let _turn = exclusive();
    let bed = FleetBed::new(3, 1);
    let mut daemons = bed.start_all();
    bed.push(&format!("{GOLD_POLICY}requests = '{QUOTA}/s'"), &[]);
    bed.wait_for_revision(1);

    let traffic = bed.traffic();
    traffic.offer(&[20, 60, 320]);
    assert_split(&traffic, [0.05, 0.15, 0.80]);
    traffic.offer(&[320, 60, 20]);
    assert_split(&traffic, [0.80, 0.15, 0.05]);

    bed.etcd[0].freeze();
    bed.wait_for_all("to lose touch", |fleet| fleet["connected"] == false);
    traffic.offer(&[300; 3]);
    daemons.pop().unwrap().stop();
    daemons.push(bed.start(2));
    assert_split(&traffic, [0.80, 0.15, 0.05]);

    bed.etcd[0].thaw();
    bed.wait_for_all("to be in touch", |fleet| {
        fleet["hosts"] == 3 && fleet["connected"] == true
    });
    assert_split(&traffic, [0.33; 3]);

    // The host that tallies is the worst to lose.
    let dead = bed.tallier();
    daemons.remove(dead).crash();
    let alive = [0, 1, 2].map(|host| u32::from(host != dead));
    traffic.offer(&alive.map(|alive| alive * 300));
    bed.wait_for_host((dead + 1) % 3, "to miss one", |fleet| fleet["hosts"] == 2);
    assert_split(&traffic, alive.map(|alive| f64::from(alive) / 2.0));
}

#[test]
fn usage_is_summed_over_hosts_dead_or_alive_and_totals_hold_across_them() {
    let bed = FleetBed::new(2, 1);
    let mut daemons = bed.start_all();
    bed.push(
        &format!("{GOLD_POLICY}totals = {{ requests_per_month = 30 }}"),
        &[],
    );
    bed.wait_for_revision(1);
    let requests = |by| {
        let rows = bed.fleet_json(&["usage", "--tenant", "gold", "--by", by]);
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["requests"].as_u64().unwrap())
            .sum::<u64>()
    };

    for (host, count) in [(0, 25), (1, 5)] {
        assert!((0..count).all(|_| bed.is_served(host)));
    }
    wait_until("the sum", || {
        requests("day") == 30 && requests("month") == 30
    });
    assert_has(&bed.fleet(&["usage", "--csv"]), ",gold,api,30,30,");

    daemons.remove(0).stop();
    bed.wait_for_host(1, "to be alone", |fleet| fleet["hosts"] == 1);
    assert_eq!(requests("month"), 30);
    let mut beyond = 0;
    wait_until("the total to bind", || {
        sleep(Duration::from_secs(1));
        beyond += 1;
        !bed.is_served(1)
    });
    assert!(beyond < 25, "the host was held only to its own use");
}
