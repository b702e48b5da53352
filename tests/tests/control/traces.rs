//! Recordings of real servers, kept in `traces`, through today's controller.
//!
//! To add one, run the daemon with `--record` from before the traffic begins. The traffic does not
//! respond to a replay's limit, so judge what is decided up to the first limit, and the estimates.

use std::path::PathBuf;
use std::time::Duration;

use throttle::cli::simulate::trace::{self, Options, Replay};
use throttle::control::{Decision, Signal, TICK};
use throttle_tests::repository;

/// The surges have half load until this second, and then three times the capacity.
const SURGE_S: f64 = 5.2;
/// By then a request would wait for 2 s, twice the patience.
const LIMITED_BY_S: f64 = SURGE_S + 1.0;
const CALM_S: f64 = 5.0;
const TOLERANCE: f64 = 0.15;

pub fn path(name: &str) -> PathBuf {
    repository().join(format!("tests/tests/control/traces/{name}.gz"))
}

/// With a line for each tick.
pub fn replay(name: &str) -> Replay {
    let options = Options {
        every: Some(TICK),
        ..Options::default()
    };
    let (mut replays, outcome) = trace::replay(&path(name), options);
    outcome.unwrap();
    replays.pop().unwrap()
}

fn decision_at(replay: &Replay, second: f64) -> Decision {
    let mut lines = replay.lines.iter();
    lines.find(|it| it.tick.second >= second).unwrap().decision
}

fn ms(time: Option<Duration>) -> Option<f64> {
    time.map(|it| it.as_secs_f64() * 1e3)
}

#[track_caller]
fn assert_near(figure: Option<f64>, truth: f64) {
    let is_near = figure.is_some_and(|it| (it / truth - 1.0).abs() < TOLERANCE);
    assert!(is_near, "{figure:?} is not near {truth}");
}

#[track_caller]
fn assert_limited_in_time(replay: &Replay, signal: Signal) {
    let first = replay.lines.iter().find(|it| it.tick.limit.is_some());
    let first = first.expect("no limit was set");
    let is_in_time = (SURGE_S..LIMITED_BY_S).contains(&first.tick.second);
    assert!(is_in_time && first.decision.signal == signal, "{first:?}");
}

/// Four workers that sleep for 80 ms.
#[test]
fn a_surge_on_gunicorn_is_limited_in_time_and_its_capacity_known_before() {
    let replay = replay("gunicorn");
    assert_limited_in_time(&replay, Signal::Socket);
    let calm = decision_at(&replay, CALM_S);
    assert_near(calm.capacity_per_second, 50.0);
    assert_near(ms(calm.times.work), 80.0);
}

/// The same, where the kernel measured nothing.
#[test]
fn so_it_is_by_inference() {
    let replay = replay("gunicorn-inferred");
    assert_limited_in_time(&replay, Signal::Inferred);
    assert_near(decision_at(&replay, CALM_S).capacity_per_second, 50.0);
}

/// On one core it computes for 20 ms, and spends about 2 ms more on each connection.
#[test]
fn a_surge_on_node_is_limited_in_time_and_its_capacity_known_from_the_cpu() {
    let replay = replay("node");
    assert_limited_in_time(&replay, Signal::Cpu);
    let calm = decision_at(&replay, CALM_S);
    assert_near(calm.capacity_per_second, 1e3 / 22.0);
    assert_near(ms(calm.times.cpu), 22.0);
}

/// 32 requests are kept open on four gunicorn workers that sleep for 50 ms, so each waits seven turns.
#[test]
fn a_batch_job_is_left_alone_and_its_queue_is_shown() {
    let replay = replay("batch-job");
    let limited = replay.lines.iter().find(|it| it.tick.limit.is_some());
    assert!(limited.is_none(), "{limited:?}");
    assert_near(ms(decision_at(&replay, CALM_S).times.queue), 7.0 * 50.0);
}
