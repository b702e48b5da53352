//! `cargo xtask bench stacks [-- NAME...]`: real servers, unprotected and protected, at half of
//! their capacity and then at three times it.

mod routes;
mod servers;
mod site;

use std::{env, fs, net::SocketAddr, ops::Range, process::ExitCode, thread, time::Duration};

use throttle::demo::{Load, Outcome, Results, Stream};
use throttle_tests::{
    Cgroup, Daemon, Host, Report, SERVER4, Target, Testbed, client4, exclusive, target_dir,
    wait_for,
};

use self::servers::{ALL, PORT, Stack, Work};

const HEALTHY_S: Range<f64> = 0.0..8.0;
const SURGE_S: Range<f64> = 8.0..22.0;
/// The backlog from the first moments of the surge has drained by then.
const JUDGED_S: Range<f64> = 14.0..22.0;
/// A later answer is no goodput.
const TIMEOUT: Duration = Duration::from_secs(2);

struct Run {
    /// The median latency at five requests a second.
    unloaded_s: f64,
    capacity: f64,
    results: Results,
}

fn main() -> ExitCode {
    let _turn = exclusive();
    let names: Vec<_> = env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    for name in &names {
        assert!(
            ALL.iter().any(|it| it.name == name) || site::ROWS.iter().any(|it| it.name == name),
            "no stack is named {name}"
        );
    }
    let mut report = Report::new("stacks");
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|it| it == name);
    for stack in ALL.iter().filter(|it| is_chosen(it.name)) {
        let (bare, protected) = if stack.computes {
            (run(stack, false), run(stack, true))
        } else {
            thread::scope(|scope| {
                let bare = scope.spawn(|| run(stack, false));
                let protected = run(stack, true);
                (bare.join().unwrap(), protected)
            })
        };
        judge(&mut report, stack, &bare, &protected);
    }
    for row in site::ROWS.iter().filter(|it| is_chosen(it.name)) {
        site::judge(&mut report, row);
    }
    report.finish()
}

fn run(stack: &Stack, is_protected: bool) -> Run {
    let bed = Testbed::new();
    let cgroup = Cgroup::new(format!("{}-{is_protected}", stack.name));
    let _servers = (stack.start)(&bed.server);
    let unloaded_s = unloaded_s(&bed, &stack.work);
    cgroup.adopt(&bed.server);
    let capacity = match stack.work {
        Work::Even { workers } => f64::from(workers) / unloaded_s,
        Work::Uneven => routes::capacity(&bed.client),
    };
    let daemon = is_protected.then(|| protect(&bed.server, stack.name));
    let streams = [(0.5, HEALTHY_S), (3.0, SURGE_S)]
        .into_iter()
        .flat_map(|(load, seconds)| streams(&stack.work, load * capacity, seconds))
        .map(|stream| stream.sources((1..=20).map(|it| client4(0, it))));
    let results = load(streams).run(&bed.client).unwrap();
    if let Some(daemon) = daemon {
        daemon.stop();
    }
    Run {
        unloaded_s,
        capacity,
        results,
    }
}

/// Leaves a recording in `target`, for `throttle simulate --trace`.
fn protect(host: &Host, name: &str) -> Daemon {
    let recording = target_dir().join(format!("stacks-{name}.gz"));
    // The daemon would add to that of an earlier run.
    fs::write(&recording, "").unwrap();
    host.configure(&format!(
        "[[service]]\nname = 'api'\nport = {PORT}\nprotocol = 'http'\n"
    ));
    host.start_command(host.run_command().arg("--record").arg(recording))
}

fn streams(work: &Work, per_second: f64, seconds: Range<f64>) -> Vec<Stream> {
    match work {
        Work::Even { .. } => vec![Stream::new(per_second, seconds)],
        Work::Uneven => routes::streams(per_second, &seconds),
    }
}

fn load(streams: impl IntoIterator<Item = Stream>) -> Load {
    let load = Load::new(SocketAddr::from((SERVER4, PORT)), streams);
    load.keep_alive().timeout(TIMEOUT)
}

/// Also waits for the server to start, and warms it up.
fn unloaded_s(bed: &Testbed, work: &Work) -> f64 {
    wait_for("the server to answer every request", || {
        let results = load(streams(work, 5.0, 0.0..2.0)).run(&bed.client).unwrap();
        let median = results.latency(Outcome::OK, 0.5)?;
        (results.count(Outcome::OK) == results.records.len()).then_some(median.as_secs_f64())
    })
}

fn judge(report: &mut Report, stack: &Stack, bare: &Run, protected: &Run) {
    let goodput = |run: &Run| {
        let judged = run.results.during(JUDGED_S);
        let per_second = match stack.work {
            Work::Even { .. } => judged.goodput(),
            Work::Uneven => routes::goodput(&judged),
        };
        100.0 * per_second / run.capacity
    };
    let median = |run: &Run, seconds| {
        let latency = run.results.during(seconds).latency(Outcome::OK, 0.5);
        latency.map_or(f64::NAN, |it| it.as_secs_f64() / run.unloaded_s)
    };
    let healthy = protected.results.during(HEALTHY_S);
    let failed = healthy.records.len() - healthy.count(Outcome::OK);
    let row = |figure: &str| format!("{}: {figure}", stack.name);
    report.note(&row("capacity"), protected.capacity, "/s");
    report.check(
        &row("healthy: not served"),
        failed as f64,
        "",
        Target::at_most(0.0),
    );
    report.note(&row("overloaded, unprotected: goodput"), goodput(bare), "%");
    report.check(
        &row("overloaded: goodput"),
        goodput(protected),
        "%",
        Target::at_least(90.0),
    );
    match stack.work {
        Work::Even { .. } => {
            report.note(
                &row("healthy, unprotected: median over unloaded"),
                median(bare, HEALTHY_S),
                "x",
            );
            report.note(
                &row("healthy: median over unloaded"),
                median(protected, HEALTHY_S),
                "x",
            );
            report.check(
                &row("overloaded: median over unloaded"),
                median(protected, JUDGED_S),
                "x",
                Target::at_most(2.5),
            );
        }
        // A quick request waits behind a slow one under any limit that keeps the core busy.
        Work::Uneven => {
            let judged = protected.results.during(JUDGED_S);
            for (name, quantile) in [("overloaded: p50", 0.5), ("overloaded: p99", 0.99)] {
                let latency = judged.latency(Outcome::OK, quantile);
                let millis = latency.map_or(f64::NAN, |it| 1e3 * it.as_secs_f64());
                report.note(&row(name), millis, "ms");
            }
        }
    }
}
