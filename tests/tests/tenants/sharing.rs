//! Fair shares, weights, priorities and reserved shares.

use throttle::demo::{Outcome, Results};

use crate::site::{API, CAPACITY, Site, settle, stream};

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
