//! What the daemon says of a server's capacity and its demand.

use throttle::{api::admission::Confidence, demo::Outcome};
use throttle_tests::exclusive;

use crate::site::{API, CAPACITY, Site, crowd};

#[test]
fn an_estimate_fires_the_soft_limit_and_raises_no_level() {
    let _turn = exclusive();
    let config = format!(
        "{API}soft_limit = '40%'\nroute = [{{ path = '/', off_at = 'lean' }}]
         [[level]]\nname = 'lean'\nenter = '40%'\nleave = '20%'"
    );
    let site = Site::new(&config, 4, &[]);
    let (results, report) = site.watch([crowd("/", 0.65 * CAPACITY, 0.0..12.0)], 11.5);
    let pool = &report.pools[0];
    assert_eq!(results.count(Outcome::OK), results.records.len());
    assert_eq!(pool.workers, Some(4), "{pool:?}");
    assert!((Confidence::Low..=Confidence::High).contains(&pool.confidence));
    assert!((0.4..0.95).contains(&pool.utilisation.unwrap()), "{pool:?}");
    assert!(pool.over_soft_limit, "{pool:?}");
    assert_eq!(report.level.number, 0);
}

#[test]
fn a_dry_run_counts_demand_once() {
    let _turn = exclusive();
    let site = Site::new(&format!("dry_run = true\n{API}limit = 4"), 100, &[]);
    let (_, report) = site.watch([crowd("/", 300.0, 0.0..3.0)], 2.5);
    let pool = &report.pools[0];
    assert!(pool.shedding, "{pool:?}");
    assert!(
        (200.0..400.0).contains(&pool.offered_per_second),
        "{pool:?}"
    );
}

#[test]
fn a_ceiling_that_refuses_nothing_is_not_taken_for_the_capacity() {
    let _turn = exclusive();
    let site = Site::new(&format!("{API}max_limit = 500"), 4, &[]);
    let (_, report) = site.watch([crowd("/", 0.5 * CAPACITY, 0.0..3.0)], 2.5);
    let pool = &report.pools[0];
    let capacity = pool.capacity_per_second;
    assert!(capacity.is_none_or(|it| it < 2.0 * CAPACITY), "{pool:?}");
}
