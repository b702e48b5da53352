//! Work that gets slower while workers are to spare.

use throttle::demo::Outcome;
use throttle_tests::exclusive;

use crate::site::{API, Site, crowd};

/// The steps differ only in an id, so they are one class.
#[test]
fn a_limit_that_makes_nobody_quicker_is_dropped() {
    let _turn = exclusive();
    let steps: Vec<_> = (1..=20)
        .map(|step| (format!("/items/1{step:02}"), 80 + 60 * step))
        .collect();
    let routes: Vec<_> = steps.iter().map(|it| (it.0.as_str(), it.1)).collect();
    let site = Site::new(API, 1000, &routes);
    let climb = (routes.iter().zip(30..)).map(|((path, _), tenth)| {
        crowd(
            path,
            80.0,
            f64::from(tenth) / 10.0..f64::from(tenth + 1) / 10.0,
        )
    });
    let (before, after) = (
        crowd("/items/7", 80.0, 0.0..3.0),
        crowd("/items/120", 80.0, 5.0..15.0),
    );
    let results = site.offer(climb.chain([before, after])).during(12.0..15.0);
    assert!(results.records.len() > 100, "{results}");
    assert_eq!(
        results.count(Outcome::OK),
        results.records.len(),
        "{results}"
    );
}
