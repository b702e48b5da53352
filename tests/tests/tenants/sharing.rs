//! Fair shares, weights, priorities and reserved shares.

use std::thread::{self, sleep};
use std::time::Duration;

use throttle::demo::{Outcome, Results, ServerSpec, ServiceTime};
use throttle_tests::client4;

use crate::site::{API, CAPACITY, PORT, Site, settle, stream};

fn served(results: &Results, name: &str) -> f64 {
    results.stream(name).share(Outcome::OK)
}

fn share_of_capacity(results: &Results, name: &str) -> f64 {
    results.stream(name).goodput() / CAPACITY
}

#[test]
fn quiet_sources_are_spared_with_no_configuration_and_the_rest_is_lent_out() {
    let site = Site::new(API);
    let load = site.offer([stream("quiet", 0.3, 1, 4), stream("noisy", 1.5, 2, 1)]);
    settle(&load, |it| {
        served(it, "quiet") > 0.97
            && share_of_capacity(it, "noisy") > 0.55
            && served(it, "noisy") < 0.6
    });
}

#[test]
fn tenants_share_by_weight_however_many_addresses_they_have() {
    let site = Site::new(&format!(
        "{API}limit = 16
         [[tenant]]\nname = 'large'\nsources = ['198.19.1.0/24']\nweight = 3
         [[tenant]]\nname = 'small'\nsources = ['198.19.2.0/24']"
    ));
    let load = site.offer([stream("large", 1.2, 1, 1), stream("small", 1.2, 2, 200)]);
    settle(&load, |it| {
        share_of_capacity(it, "large") > 0.65 && share_of_capacity(it, "small") > 0.18
    });
    // Slots are kept for the quiet, so the limit is not what is in flight.
    let capacity = site.report().pools[0].capacity_per_second.unwrap();
    assert!((capacity / CAPACITY - 1.0).abs() < 0.15, "{capacity}");
}

#[test]
fn the_lowest_priority_is_refused_first_but_for_its_reserved_share() {
    let config = |reserved| {
        format!(
            "{API}limit = 16
             [[tenant]]\nname = 'gold'\nsources = ['198.19.1.0/24']\npriority = 'high'
             [[tenant]]\nname = 'bulk'\nsources = ['198.19.2.0/24']\npriority = 'low'\n{reserved}"
        )
    };
    let site = Site::new(&config(""));
    let load = site.offer([
        stream("gold", 0.4, 1, 1),
        stream("bulk", 0.6, 2, 1),
        stream("crowd", 1.5, 3, 100),
    ]);
    settle(&load, |it| {
        served(it, "gold") > 0.97 && share_of_capacity(it, "bulk") < 0.05
    });
    site.reload(&config("reserved = '20%'"));
    settle(&load, |it| {
        served(it, "gold") > 0.95 && (0.15..0.3).contains(&share_of_capacity(it, "bulk"))
    });
}

#[test]
fn a_burst_that_retries_twice_as_told_loses_at_most_one_request_in_twenty() {
    const REQUESTS: u32 = 300;
    let site = Site::with_server(API, ServerSpec::new(PORT, 2, ServiceTime::millis(50)));
    let ask = || site.get(client4(3, 1), "/", "");
    (0..30).for_each(|_| assert_eq!(ask().status, 200));
    let is_served = || {
        let mut reply = ask();
        for _ in 0..2 {
            if let Some(seconds) = reply.retry_after {
                sleep(Duration::from_secs(seconds));
                reply = ask();
            }
        }
        reply.status == 200
    };
    let lost = thread::scope(|scope| {
        let start = |_| {
            sleep(Duration::from_secs(1) / REQUESTS);
            scope.spawn(is_served)
        };
        let requests: Vec<_> = (0..REQUESTS).map(start).collect();
        let outcomes = requests.into_iter().map(|it| it.join().unwrap());
        outcomes.filter(|it| !it).count() as u32
    });
    assert!(site.report().services[0].refused.busy > u64::from(REQUESTS / 2));
    assert!(lost <= REQUESTS / 20, "{lost} were lost");
}
