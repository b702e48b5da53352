//! Overload, a flood, packet loss, reloads, restarts and crashes, all at once.
//!
//! `cargo xtask soak [DURATION]`, such as `90s`; ten minutes by default.

mod flood;
mod network;
mod operator;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use throttle::demo::{Load, Outcome, Results, Route, Server, ServerSpec, ServiceTime, Stream};
use throttle::policy::parse;
use throttle_tests::{Report, SERVER4, Target, client4};

use crate::flood::Flood;
use crate::network::LossyNetwork;
use crate::operator::{Footprint, Operator};

const PORT: u16 = 8080;
/// Eight workers at 20 ms.
const CAPACITY_PER_SECOND: f64 = 400.0;
/// Of each cycle, the first seconds are calm and the rest are at three times capacity.
const CALM_SECONDS: f64 = 3.0;
const CYCLE_SECONDS: f64 = 15.0;
/// Long enough for TCP to repair any likely run of losses, so a timeout means a broken request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
/// Two cycles for each half of the run.
const SHORTEST: Duration = Duration::from_mins(1);

fn main() -> anyhow::Result<ExitCode> {
    let duration = match env::args().skip(1).find(|argument| argument != "--bench") {
        Some(argument) => parse::duration(&argument)?,
        None => Duration::from_mins(10),
    };
    anyhow::ensure!(duration >= SHORTEST, "a soak takes at least a minute");
    let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors)?;
    let mut report = Report::new(&format!("Soak of {} s", duration.as_secs()));

    let network = LossyNetwork::new();
    let mut operator = Operator::start(&network.server);
    let large = Route {
        body_bytes: 40_000,
        ..Route::new("/large")
    };
    let spec = ServerSpec::new(PORT, 8, ServiceTime::millis(20)).route(large);
    let server = Server::start(&network.server, spec)?;
    let fresh = load(duration, 1).start(&network.client)?;
    let reused = load(duration, 2).keep_alive().start(&network.client)?;
    let flood = Flood::start(&network);

    // A new process hides a leak, so the second half keeps one.
    let began = Instant::now();
    operator.disrupt_until(began + duration / 2);
    operator.reconfigure_until(began + duration * 3 / 4);
    let warm = operator.footprint();
    operator.reconfigure_until(began + duration);
    let last = operator.footprint();

    report.note("flood", flood.stop() as f64, "packets");
    let mut results = fresh.finish()?;
    results.records.extend(reused.finish()?.records);
    report.note("lost on the way", network.packets_lost() as f64, "packets");
    operator.report(&mut report);
    judge_requests(&mut report, &results, server.requests_read());
    judge_footprint(&mut report, warm, last);
    let in_flight = settled(|| operator.in_flight());
    report.check(
        "in flight afterwards",
        in_flight as f64,
        "",
        Target::at_most(0.0),
    );
    Ok(report.finish())
}

/// Half of the traffic: a tenth of it fetches a response of many segments.
fn load(duration: Duration, seed: u64) -> Load {
    let end = duration.as_secs_f64();
    let cycles = (0..).map(|cycle| f64::from(cycle) * CYCLE_SECONDS);
    let phases = cycles.take_while(|start| *start < end).flat_map(|start| {
        let surge = (start + CALM_SECONDS).min(end);
        [
            (0.5, start..surge),
            (3.0, surge..(start + CYCLE_SECONDS).min(end)),
        ]
    });
    let streams = phases.flat_map(|(of_capacity, seconds)| {
        [(0.45, "/"), (0.05, "/large")].map(|(share, path)| {
            Stream::new(of_capacity * CAPACITY_PER_SECOND * share, seconds.clone())
                .sources((1..=100).map(|network| client4(network, 1)))
                .request("GET", path)
        })
    });
    Load {
        seed,
        ..Load::new((SERVER4, PORT), streams).timeout(REQUEST_TIMEOUT)
    }
}

fn judge_requests(report: &mut Report, results: &Results, read_by_server: u64) {
    let count = |outcome| results.count(outcome) as f64;
    let (served, refused) = (count(Outcome::OK), count(Outcome::BUSY));
    let none = Target::at_most(0.0);
    println!("  {results}");
    report.check("served", served, "", Target::at_least(1.0));
    report.check("refused", refused, "", Target::at_least(1.0));
    report.check("corrupted responses", count(Outcome::Corrupt), "", none);
    let broken = (read_by_server as f64 - served).abs();
    report.check("admitted requests broken", broken, "", none);
    let otherwise = results.records.len() as f64 - served - refused;
    report.check("neither served nor refused", otherwise, "", none);
}

fn judge_footprint(report: &mut Report, warm: Footprint, last: Footprint) {
    report.check(
        "resident memory, maps apart",
        last.resident_mb,
        "MB",
        Target::at_most(30.0).floor(34.0),
    );
    let grown_mb = last.resident_mb - warm.resident_mb;
    report.check(
        "its growth in the last quarter",
        grown_mb,
        "MB",
        Target::at_most(1.0),
    );
    report.note("descriptors", last.descriptors as f64, "");
    let opened = last.descriptors as f64 - warm.descriptors as f64;
    report.check(
        "their growth in the last quarter",
        opened,
        "",
        Target::at_most(0.0),
    );
}

/// The count once it is zero, or after a few seconds.
fn settled(count: impl Fn() -> u64) -> u64 {
    let deadline = Instant::now() + Duration::from_secs(5);
    while count() > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(100));
    }
    count()
}
