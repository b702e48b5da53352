//! The controllers against a simulated server, in virtual time.

mod draws;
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
    ops::{Range, RangeBounds, RangeInclusive},
    time::Duration,
};

use super::{
    Decision, Settings,
    simulation::{
        Attempt, Kernel, Moment, Period, ServiceTime, Stage, Stream, Trace, Work, Workload,
        simulate,
    },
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

/// Each seed twice: with the queue inside the server, and with it in the sockets.
fn traces_with(workload: Workload, settings: Settings) -> impl Iterator<Item = Trace> {
    (0..2 * SEEDS).map(move |run| {
        let mut workload = Workload {
            seed: 1 + run / 2,
            ..workload.clone()
        };
        let workers = workload
            .stages
            .iter()
            .map(|it| it.workers as usize)
            .filter(|it| *it > 0);
        if run % 2 == 1 {
            workload.kernel = Kernel::SeesReads;
            // The simulator's threads cannot come and go with its workers.
            workload.threads = workers
                .reduce(|a, b| if a == b { a } else { usize::MAX })
                .unwrap_or(1);
        }
        let trace = simulate(&workload, settings);
        show(&trace, run);
        trace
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
    assert_figures_but(&[], workload, bounds, figures);
}

/// The name of a figure, the seeds that are known to miss its bounds, and the wider bounds that they keep.
type Known<'a> = (&'a str, &'a [u64], RangeInclusive<f64>);

#[track_caller]
fn assert_figures_but<const N: usize>(
    known: &[Known<'_>],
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
        let trace = simulate(&workload, Settings::default());
        show(&trace, seed);
        figures(&trace)
    };
    let runs: Vec<_> = (1..=8 * SEEDS).map(run).collect();
    let mut misses = Vec::new();
    for (index, (name, bounds)) in bounds.into_iter().enumerate() {
        let mut all: Vec<_> = runs.iter().map(|it| it[index]).zip(1..).collect();
        all.sort_by(|one, other| one.0.total_cmp(&other.0));
        let [least, median, most] = [0, all.len() / 2, all.len() - 1].map(|it| all[it].0);
        println!("{name}: {least:.3} to {most:.3}, median {median:.3}");
        all.retain(|(figure, seed)| {
            let excuse = known.iter().find(|it| it.0 == name && it.1.contains(seed));
            !excuse.map_or(&bounds, |it| &it.2).contains(figure)
        });
        if !all.is_empty() {
            misses.push(format!(
                "{name} is not in {bounds:?}; figures and seeds: {all:.3?}"
            ));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

/// Of those that were answered.
fn wait_s(attempts: &[Attempt], share: f64) -> f64 {
    let served = attempts.iter().filter(|it| it.latency_s.is_finite());
    quantile(served.map(|it| it.latency_s - it.work_s), share)
}

/// A seed that is known to miss may come to hold, but no other may come to miss.
#[track_caller]
fn assert_only_known(missed: impl Iterator<Item = u64>, known: &[u64]) {
    let missed: Vec<_> = missed.collect();
    let new: Vec<_> = missed.iter().filter(|it| !known.contains(it)).collect();
    assert!(
        new.is_empty(),
        "of the seeds that miss, {missed:?}, these are new: {new:?}"
    );
}

/// Likewise, where each known seed has a floor of its own.
#[track_caller]
fn assert_floors(missed: &[(u64, f64)], known: &[(u64, f64)]) {
    let is_known =
        |&(seed, figure): &(u64, f64)| known.iter().any(|it| it.0 == seed && figure >= it.1);
    let worse: Vec<_> = missed.iter().filter(|it| !is_known(it)).collect();
    assert!(
        worse.is_empty(),
        "these seeds are new, or under their floors: {worse:.2?}"
    );
}

fn refused(attempts: &[Attempt]) -> f64 {
    attempts.iter().filter(|it| it.is_refused).count() as f64
}

const UNPROTECTED: Settings = Settings {
    algorithm: crate::Algorithm::Auto,
    fixed_limit: Some(u32::MAX),
    min_limit: None,
    max_limit: None,
    queue_allowance: None,
    patience: None,
    latency_target: None,
    deferral: Duration::ZERO,
    outbound: false,
};

/// Infinite if there are none.
fn quantile(figures: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    let index = share * (figures.len() as f64 - 1.0);
    (figures.get(index as usize).copied()).unwrap_or(f64::INFINITY)
}

/// On two threads. `SEEDS=FIRST..END` takes the place of `usual`.
fn each_seed<T: Send>(usual: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let asked = std::env::var("SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let Range { start, end } = asked.unwrap_or(usual);
    std::thread::scope(|scope| {
        let halves = [start..start.midpoint(end), start.midpoint(end)..end]
            .map(|seeds| scope.spawn(|| seeds.map(&run).collect::<Vec<_>>()));
        halves
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    })
}

/// With `SHOW=SEED`, prints each change of that seed's limit with its reason.
fn show(trace: &Trace, seed: u64) {
    if std::env::var("SHOW") == Ok(seed.to_string()) {
        println!("seed {seed}");
        let key = |it: &Moment| match it.decision.reason {
            crate::Reason::Open { wait_s, .. } => (
                Some((3.0 * wait_s).min(4.0) as u32 + 10 * (it.in_flight.max(16).ilog2())),
                None,
            ),
            reason => (
                it.decision
                    .limit
                    .map(|it| (6.0 * f64::from(it).ln()) as u32),
                Some(std::mem::discriminant(&reason)),
            ),
        };
        for alike in trace
            .between(0.0..f64::MAX)
            .moments
            .chunk_by(|a, b| key(a) == key(b))
        {
            let Moment {
                at_s,
                in_flight,
                decision,
                ..
            } = alike[0];
            let Decision {
                limit,
                signal,
                workers,
                baseline,
                reason,
                ..
            } = decision;
            println!(
                "{at_s:.2} s: {in_flight} of {limit:?}, {signal:?} {workers:?} x {baseline:.1?}: {reason}"
            );
        }
    }
}
