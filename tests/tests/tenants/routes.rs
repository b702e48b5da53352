//! Routes: their cost, priority and exemption.

use throttle::demo::{Outcome, Route, ServerSpec, ServiceTime, Stream};
use throttle_tests::client4;

use crate::site::{API, PORT, Reply, Site, settle, stream};

#[test]
fn the_longest_route_of_a_method_sets_the_cost_however_the_path_is_spelled() {
    let site = Site::idle(&format!(
        "{API}route = [
           {{ method = 'POST', path = '/orders', cost = 10 }},
           {{ path = '/orders/bulk', cost = 100 }},
           {{ path = '/health', exempt = true }},
         ]
         [[tenant]]\nname = 'acme'\nsources = ['198.19.1.0/24']"
    ));
    let mut spent = 0;
    for (request, cost) in [
        ("GET /orders", 1),
        ("POST /orders/7", 10),
        ("POST //%6frders", 10),
        ("POST /orders/bulk?x=1", 100),
        ("GET /health", 0),
        ("POST /health/../orders/bulk", 100),
    ] {
        assert_eq!(
            Reply::read(site.send(client4(1, 1), request, "")).status,
            200
        );
        spent += cost;
        assert_eq!(site.tenant("acme").admitted_cost, spent, "{request}");
    }
}

#[test]
fn health_checks_and_a_route_of_high_priority_outlast_an_overload() {
    let site = Site::new(&format!(
        "{API}limit = 16
         route = [{{ path = '/health', exempt = true }}, {{ path = '/pay', priority = 'high' }}]"
    ));
    let load = site.offer([
        stream("health", 0.1, 1, 20).request("GET", "/health"),
        stream("pay", 0.3, 1, 20).request("POST", "/pay"),
        stream("browse", 2.0, 1, 20),
    ]);
    settle(&load, |it| {
        it.stream("pay").share(Outcome::OK) > 0.97 && it.stream("browse").share(Outcome::BUSY) > 0.5
    });
    assert_eq!(load.so_far().stream("health").count(Outcome::BUSY), 0);
}

#[test]
fn a_shift_from_a_cheap_route_to_a_slow_one_is_not_taken_for_overload() {
    let slow = Route {
        service_time: Some(ServiceTime::millis(200)),
        ..Route::new("/slow")
    };
    let site = Site::with_server(
        &format!("{API}route = [{{ path = '/slow' }}]"),
        ServerSpec::new(PORT, 200, ServiceTime::millis(10)).route(slow),
    );
    let slow = |per_second, seconds| Stream::new(per_second, seconds).request("GET", "/slow");
    let load = site.offer([
        Stream::new(150.0, 0.0..4.0),
        slow(15.0, 0.0..2.0),
        slow(150.0, 2.0..4.0),
    ]);
    let results = load.finish().unwrap();
    assert!(results.share(Outcome::OK) > 0.9, "{results}");
}
