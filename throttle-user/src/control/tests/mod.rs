//! The controllers against a simulated server, in virtual time.

mod checkpoints;
mod harmless;
mod mixes;
mod outbound;
mod pitfalls;
mod rate;
mod settings;
mod stacks;
mod surges;
mod sweep;

use std::{
    ops::{RangeBounds, RangeInclusive},
    time::Duration,
};

use super::{
    Settings,
    simulation::{Attempt, Period, ServiceTime, Stage, Stream, Trace, Work, Workload, simulate},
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

/// Each seed twice: with all that the daemon tells a controller, and with a bare `Window`.
fn traces_with(workload: Workload, settings: Settings) -> impl Iterator<Item = Trace> {
    (0..2 * SEEDS).map(move |run| {
        let workload = Workload {
            seed: 1 + run / 2,
            is_detailed: workload.is_detailed && run % 2 == 0,
            ..workload.clone()
        };
        simulate(&workload, settings)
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

/// Runs a workload as the daemon would meet it, with many seeds and with timing noise, and asserts
/// that each named figure is within its bounds every time. `--nocapture` shows their ranges.
#[track_caller]
fn assert_figures<const N: usize>(
    workload: &Workload,
    bounds: [(&str, RangeInclusive<f64>); N],
    figures: impl Fn(&Trace) -> [f64; N],
) {
    let run = |seed| {
        let workload = Workload {
            seed,
            jitter_s: 0.0003,
            ..workload.clone()
        };
        figures(&simulate(&workload, Settings::default()))
    };
    let runs: Vec<_> = (1..=8 * SEEDS).map(run).collect();
    let mut misses = Vec::new();
    for (index, (name, bounds)) in bounds.into_iter().enumerate() {
        let mut all: Vec<_> = runs.iter().map(|it| it[index]).zip(1..).collect();
        all.sort_by(|one, other| one.0.total_cmp(&other.0));
        let [least, median, most] = [0, all.len() / 2, all.len() - 1].map(|it| all[it].0);
        println!("{name}: {least:.3} to {most:.3}, median {median:.3}");
        all.retain(|(figure, _)| !bounds.contains(figure));
        if !all.is_empty() {
            misses.push(format!(
                "{name} is not in {bounds:?}; figures and seeds: {all:.3?}"
            ));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

fn refused(attempts: &[Attempt]) -> f64 {
    attempts.iter().filter(|it| it.is_refused).count() as f64
}
