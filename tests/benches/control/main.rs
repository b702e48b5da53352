//! `cargo xtask bench control [-- ROW...]`: every algorithm, nginx and HAProxy on the same
//! workloads, through the kernel.

mod contender;
mod rows;

use std::{env, ops::Range, process::ExitCode, thread, time::Duration};

use comfy_table::{Table, presets};
use throttle::demo::{Outcome, Record, Results};
use throttle_tests::{Report, Target, exclusive};

use self::{
    contender::Contender,
    rows::{Row, SERVICE_TIME},
};

/// A later answer is no goodput.
const DEADLINE: Duration = Duration::from_millis(500);

/// Contenders that all refuse nothing differ by this much, which is the scheduler's doing.
const JITTER_MS: f64 = 1.0;

struct Figures {
    goodput: f64,
    served: f64,
    p50_ms: f64,
    p99_ms: f64,
}

impl Figures {
    fn of(results: &Results, seconds: &Range<f64>) -> Self {
        let is_timely = |it: &&Record| it.outcome == Outcome::OK && it.latency <= DEADLINE;
        // By the time of the answer: by that of the request, a growing queue would pass for goodput.
        let answers = (results.records.iter().filter(is_timely))
            .filter(|it| seconds.contains(&(it.sent_at_seconds + it.latency.as_secs_f64())));
        let goodput = answers.count() as f64 / (seconds.end - seconds.start);
        let results = results.during(seconds.clone());
        let timely = results.records.iter().filter(is_timely).count() as f64;
        let millis = |quantile| {
            results
                .latency(Outcome::OK, quantile)
                .map_or(f64::NAN, |it| 1e3 * it.as_secs_f64())
        };
        Self {
            goodput,
            served: timely / results.records.len() as f64,
            p50_ms: millis(0.5),
            p99_ms: millis(0.99),
        }
    }
}

fn main() -> ExitCode {
    let _turn = exclusive();
    let names: Vec<_> = env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let rows = rows::all();
    for name in &names {
        assert!(
            rows.iter().any(|row| row.name == name),
            "no row is named {name}"
        );
    }
    let mut report = Report::new("control");
    for row in rows
        .iter()
        .filter(|row| names.is_empty() || names.iter().any(|name| name == row.name))
    {
        let results = run_side_by_side(row);
        let figures: Vec<_> = results
            .iter()
            .map(|it| Figures::of(it, &row.measured))
            .collect();
        print_table(row, &figures);
        judge(&mut report, row, &figures);
        if let Some(surge) = &row.surge {
            judge_reactions(&mut report, &results[0], surge);
        }
    }
    report.finish()
}

/// Each contender has namespaces of its own, and all meet the same arrivals and the same noise.
fn run_side_by_side(row: &Row) -> Vec<Results> {
    let sites: Vec<_> = Contender::all()
        .map(|contender| contender.set_up(row))
        .collect();
    thread::scope(|scope| {
        let runs: Vec<_> = (0..)
            .zip(&sites)
            .map(|(place, site)| {
                scope.spawn(move || {
                    // The same arrivals at the same instant would queue for the CPU.
                    thread::sleep(place * SERVICE_TIME / 7);
                    site.offer(row)
                })
            })
            .collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

fn print_table(row: &Row, figures: &[Figures]) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header([
        row.name,
        "goodput/s",
        "served %",
        "p50 ms",
        "p99 ms",
    ]);
    for (contender, it) in Contender::all().zip(figures) {
        let cells = [it.goodput, 100.0 * it.served, it.p50_ms, it.p99_ms]
            .map(|figure| format!("{figure:.1}"));
        table.add_row([contender.name().to_owned()].into_iter().chain(cells));
    }
    println!("\n{table}");
}

fn judge(report: &mut Report, row: &Row, figures: &[Figures]) {
    let (auto, peers) = (&figures[0], &figures[1..]);
    let best = figures.iter().map(|it| it.goodput).fold(0.0, f64::max);
    report.check(
        "auto's goodput over the best",
        auto.goodput / best,
        "x",
        Target::at_least(0.98).floor(0.96),
    );
    let rivals = peers.iter().filter(|it| it.goodput >= 0.98 * best);
    if let Some(p99_ms) = rivals.map(|it| it.p99_ms).reduce(f64::min) {
        report.check(
            "auto's p99 over the best rival's and 1 ms",
            auto.p99_ms / (p99_ms + JITTER_MS),
            "x",
            Target::at_most(1.0).floor(1.15),
        );
    }
    if row.servers.len() > 1 {
        report.check(
            "requests that succeed",
            100.0 * auto.served,
            "%",
            Target::at_least(99.5),
        );
    }
}

fn judge_reactions(report: &mut Report, auto: &Results, surge: &Range<f64>) {
    let last = |after_s: f64, is_bad: &dyn Fn(Outcome, Duration) -> bool| {
        let bad = auto
            .records
            .iter()
            .filter(|it| is_bad(it.outcome, it.latency));
        bad.map(|it| it.sent_at_seconds - after_s)
            .fold(0.0, f64::max)
    };
    let protects_s = last(surge.start, &|outcome, latency| {
        outcome != Outcome::BUSY && latency > 4 * SERVICE_TIME
    });
    let lets_go_s = last(surge.end, &|outcome, _| outcome == Outcome::BUSY);
    report.check(
        "last slow request after the surge begins",
        protects_s,
        "s",
        Target::at_most(1.0),
    );
    report.check(
        "last refusal after it ends",
        lets_go_s,
        "s",
        Target::at_most(1.0),
    );
}
