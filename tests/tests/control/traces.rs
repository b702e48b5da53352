//! Recordings of real runs, kept in `traces`, through today's controller.
//!
//! To add one, run the daemon with `--record` from before the traffic begins. The traffic does not
//! respond to a replay's limit, so judge what is decided up to the first limit, and the estimates.

use std::path::PathBuf;

use throttle::cli::simulate::trace::{self, Options, Replay};
use throttle_tests::repository;

pub fn path(name: &str) -> PathBuf {
    repository().join(format!("tests/tests/control/traces/{name}.gz"))
}

/// That of the busiest pool.
pub fn replay(name: &str) -> Replay {
    let (replays, outcome) = trace::replay(&path(name), Options::default());
    outcome.unwrap();
    replays.into_iter().max_by_key(|it| it.requests).unwrap()
}

/// Four workers that sleep for 80 ms: half load, and from second 5.3 three times the capacity. The
/// kernel measured nothing.
#[test]
fn a_surge_is_limited_within_two_seconds_and_not_before() {
    let replay = replay("gunicorn-inferred");
    let first = replay.lines.iter().find(|it| it.tick.limit.is_some());
    let first = first.expect("no limit was set");
    assert_eq!(&*first.reason.state, "draining");
    assert!((5.3..7.3).contains(&first.tick.second), "{first:?}");
    let capacity = replay.ticks.last().unwrap().capacity_per_second;
    assert!((40.0..60.0).contains(&capacity.unwrap()), "{capacity:?}");
}
