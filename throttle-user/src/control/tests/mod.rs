//! The controllers against a simulated server, in virtual time.

mod outbound;
mod pitfalls;
mod rate;
mod settings;
mod surges;
mod sweep;

use std::{ops::RangeBounds, time::Duration};

use super::{
    Settings,
    simulation::{Period, ServiceTime, Stage, Trace, Workload, simulate},
};

const SEEDS: u64 = 5;
const TWENTY_MS: ServiceTime = ServiceTime::millis(20);
const UNEVEN: ServiceTime = ServiceTime::LogNormal {
    mean: Duration::from_millis(20),
    sigma: 1.0,
};

/// A server that can do 400 requests a second.
fn usual(seconds: f64, per_second: f64) -> Stage {
    Stage::new(seconds, 8, TWENTY_MS, per_second)
}

fn traces_with(workload: Workload, settings: Settings) -> impl Iterator<Item = Trace> {
    (1..=SEEDS).map(move |seed| {
        simulate(
            &Workload {
                seed,
                ..workload.clone()
            },
            settings,
        )
    })
}

fn traces(stages: impl IntoIterator<Item = Stage>) -> impl Iterator<Item = Trace> {
    traces_with(Workload::new(stages), Settings::default())
}

#[track_caller]
fn assert_within(figure: f64, bounds: impl RangeBounds<f64> + std::fmt::Debug, name: &str) {
    assert!(
        bounds.contains(&figure),
        "{name} is {figure}, not in {bounds:?}"
    );
}

/// For a constant service time.
#[track_caller]
fn assert_protected(period: Period<'_>, stage: Stage) {
    let unloaded_s = stage.service_time.mean_s();
    assert_within(
        period.goodput() / stage.capacity(),
        0.96..,
        "goodput over capacity",
    );
    assert_within(
        period.latency_s(0.5) / unloaded_s,
        ..1.9,
        "p50 over unloaded",
    );
    assert_within(
        period.latency_s(0.99) / unloaded_s,
        ..3.0,
        "p99 over unloaded",
    );
}

#[track_caller]
fn assert_never_limited(period: Period<'_>) {
    let limited = period.moments.iter().find(|it| it.decision.limit.is_some());
    assert!(limited.is_none(), "{limited:?}");
}
