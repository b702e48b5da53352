//! Routes that differ, with none of them configured.

use std::time::Duration;

use throttle::{api::admission::Treatment, demo::Outcome};
use throttle_tests::{client4, exclusive};

use crate::site::{API, CAPACITY, Site, crowd};

#[test]
fn a_slow_route_that_suddenly_gets_traffic_has_nothing_refused() {
    let _turn = exclusive();
    let site = Site::new(API, 1000, &[("/reports", 1000)]);
    let results = site.offer([
        crowd("/items/7", 50.0, 0.0..6.0),
        crowd("/reports/7", 150.0, 2.0..6.0),
    ]);
    assert_eq!(
        results.count(Outcome::OK),
        results.records.len(),
        "{results}"
    );
}

#[test]
fn health_checks_pass_through_a_surge_and_the_status_shows_why() {
    let _turn = exclusive();
    let site = Site::new(API, 4, &[("/up", 0)]);
    let streams = [
        crowd("/up", 10.0, 0.0..11.0).sources([client4(9, 1)]),
        crowd("/items/7", 0.4 * CAPACITY, 2.0..5.0),
        crowd("/items/8", 3.0 * CAPACITY, 5.0..11.0),
    ];
    let (results, report) = site.watch(streams, 10.0);
    let (checks, surge) = (results.stream("/up"), results.stream("/items/8"));
    assert_eq!(checks.count(Outcome::OK), checks.records.len(), "{checks}");
    // In an even crowd nobody loses SYNs, so everyone hears an answer.
    assert_eq!(surge.count(Outcome::Timeout), 0, "{surge}");
    let surge = surge.during(8.0..11.0);
    assert!(surge.goodput() > 0.85 * CAPACITY, "{surge}");
    let median = surge.latency(Outcome::OK, 0.5).unwrap();
    assert!(median < Duration::from_millis(200), "{surge}");

    let pool = &report.pools[0];
    let mut classes = pool.busiest_classes();
    // It has the first requests of each.
    assert_eq!(&*classes.pop().unwrap().name, "other");
    let shown: Vec<_> = (classes.iter().map(|it| (&*it.name, it.treatment))).collect();
    assert_eq!(
        shown,
        [
            ("GET /items/*", Treatment::Queues),
            ("GET /up", Treatment::Cheap)
        ]
    );
    assert!((75.0..110.0).contains(&classes[0].baseline_ms.unwrap()));
    assert!(pool.first_byte_ms.unwrap() <= pool.last_byte_ms.unwrap());
}

#[test]
fn long_polls_that_begin_with_a_surge_do_not_fill_its_limit() {
    let _turn = exclusive();
    let config = format!(
        "{API}pool = 'all'\n[[service]]\nname = 'polls'\nport = 8081\npool = 'all'\n[[pool]]\nname = 'all'\n"
    );
    let site = Site::new(&config, 4, &[]);
    let polls = crowd("/poll", 15.0, 2.5..9.0);
    let results = site.beside_polls(polls, || {
        site.offer([
            crowd("/items/7", 0.4 * CAPACITY, 0.0..3.0),
            crowd("/items/7", 3.0 * CAPACITY, 3.0..10.0),
        ])
    });
    let surge = results.during(7.0..10.0);
    println!("{surge}");
    assert!(surge.goodput() > 0.8 * CAPACITY, "{surge}");
}

/// Both ask equally often. The light client needs a fifth of the server, and the other thrice it.
#[test]
fn a_fair_share_counts_work_and_not_requests() {
    let _turn = exclusive();
    let site = Site::new(API, 4, &[("/light", 20), ("/heavy", 300)]);
    let results = site.offer([
        crowd("/light", 40.0, 0.0..12.0).sources([client4(1, 1)]),
        crowd("/heavy", 3.0, 0.0..4.0).sources([client4(2, 1)]),
        crowd("/heavy", 40.0, 4.0..12.0).sources([client4(2, 1)]),
    ]);
    let [light, heavy] = ["/light", "/heavy"].map(|it| results.stream(it).during(9.0..12.0));
    assert!(light.share(Outcome::OK) > 0.8, "{light}");
    assert!(heavy.share(Outcome::OK) < 0.4, "{heavy}");
}
