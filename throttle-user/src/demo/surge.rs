//! `throttle demo`: the same surge on the same server, without and then with protection.

use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::network::{Network, SERVER_ADDRESS, SERVER_INTERFACE, client_addresses};
use super::protection::Protection;
use super::{Load, Outcome, Results, Server, ServerSpec, ServiceTime, Stream};

const PORT: u16 = 8080;
const WORKERS: usize = 8;
const SERVICE_MILLIS: u64 = 20;
const CAPACITY_PER_SECOND: f64 = WORKERS as f64 * 1000.0 / SERVICE_MILLIS as f64;
const CALM_PER_SECOND: f64 = CAPACITY_PER_SECOND / 2.0;
const SURGE_PER_SECOND: f64 = CAPACITY_PER_SECOND * 3.0;
const CALM_SECONDS: Range<f64> = 0.0..2.0;
const SURGE_SECONDS: Range<f64> = 2.0..12.0;
/// The summary leaves out the onset, in which even an unprotected server still answers. The
/// progress lines show it.
const SUMMARY_SECONDS: Range<f64> = 4.0..12.0;
/// A progress line covers this many seconds.
const STEP_SECONDS: usize = 2;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
/// Loading and verifying the programs takes seconds on a small, busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// A signal ended the demo, and everything that it made is gone.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Runs both surges, writing progress and then a summary to `out`.
pub fn run(out: &mut impl Write) -> Result<()> {
    let mut signals = Signals::catch()?;
    let network = Network::create()?;
    writeln!(
        out,
        "A server with {WORKERS} workers and {SERVICE_MILLIS} ms requests can answer \
         {CAPACITY_PER_SECOND} a second.\nIt is offered {CALM_PER_SECOND} a second, then \
         {SURGE_PER_SECOND}. Clients give up after {CLIENT_TIMEOUT:?}.\n\nUnprotected"
    )?;
    let unprotected = surge(&network, &mut signals, out)?;

    let arguments = format!("run --interface {SERVER_INTERFACE} --protect {PORT}/http");
    writeln!(out, "\nWith `throttle {arguments}`")?;
    let arguments: Vec<_> = arguments.split(' ').collect();
    let mut protection = Protection::spawn(&network.server, &arguments)?;
    let deadline = Instant::now() + START_TIMEOUT;
    while !protection.is_ready()? {
        ensure!(Instant::now() < deadline, "the daemon did not start");
        signals.pause()?;
    }
    let protected = surge(&network, &mut signals, out)?;
    protection.is_ready()?;

    write_summary(&unprotected, &protected, out)
}

fn surge(network: &Network, signals: &mut Signals, out: &mut impl Write) -> Result<Results> {
    let spec = ServerSpec::new(PORT, WORKERS, ServiceTime::millis(SERVICE_MILLIS));
    let _server = Server::start(&network.server, spec)?;
    let streams = [
        Stream::new(CALM_PER_SECOND, CALM_SECONDS).sources(client_addresses()),
        Stream::new(SURGE_PER_SECOND, SURGE_SECONDS).sources(client_addresses()),
    ];
    let load = Load::new((SERVER_ADDRESS, PORT), streams).timeout(CLIENT_TIMEOUT);
    let load = load.start(&network.clients)?;
    writeln!(
        out,
        "   seconds   offered/s  answered/s   refused/s  timed out/s"
    )?;
    for from in (0..SURGE_SECONDS.end as usize).step_by(STEP_SECONDS) {
        let to = from + STEP_SECONDS;
        // Only then has every request of the step ended, one way or another.
        let settled = to as f64 + CLIENT_TIMEOUT.as_secs_f64() * 1.1;
        while load.seconds() < settled && !load.is_finished() {
            signals.pause()?;
        }
        let step = load.so_far().during(from as f64..to as f64);
        let [answered, refused, timed_out] =
            [Outcome::OK, Outcome::BUSY, Outcome::Timeout].map(|it| step.count(it) / STEP_SECONDS);
        let offered = step.records.len() / STEP_SECONDS;
        writeln!(
            out,
            "{:>10}{offered:>12}{answered:>12}{refused:>12}{timed_out:>13}",
            format!("{from}-{to}")
        )?;
    }
    Ok(load.finish()?.during(SUMMARY_SECONDS))
}

fn write_summary(unprotected: &Results, protected: &Results, out: &mut impl Write) -> Result<()> {
    let Range { start, end } = SUMMARY_SECONDS;
    let title = format!("Seconds {start}-{end}");
    writeln!(out, "\n{title:<22}{:>12}{:>12}", "unprotected", "throttle")?;
    for ((name, without), (_, with)) in figures(unprotected).iter().zip(figures(protected)) {
        writeln!(out, "  {name:<20}{without:>12}{with:>12}")?;
    }
    Ok(())
}

fn figures(results: &Results) -> [(&'static str, String); 7] {
    let percent = |fraction: f64| format!("{:.1}%", fraction * 100.0);
    let latency = |outcome, quantile, if_none: String| {
        let millis = |latency: Duration| format!("{:.1} ms", latency.as_secs_f64() * 1e3);
        results.latency(outcome, quantile).map_or(if_none, millis)
    };
    let too_late = || format!("over {CLIENT_TIMEOUT:?}");
    [
        ("goodput", format!("{:.0}/s", results.goodput())),
        (
            "of capacity",
            percent(results.goodput() / CAPACITY_PER_SECOND),
        ),
        ("latency p50", latency(Outcome::OK, 0.5, too_late())),
        ("latency p99", latency(Outcome::OK, 0.99, too_late())),
        ("timed out", percent(results.share(Outcome::Timeout))),
        ("refused with 503", percent(results.share(Outcome::BUSY))),
        ("refusal p50", latency(Outcome::BUSY, 0.5, "-".into())),
    ]
}

/// Turns the signals that would end the process into an error, so that destructors clean up.
struct Signals {
    caught: [Signal; 3],
    runtime: Runtime,
}

impl Signals {
    fn catch() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let _context = runtime.enter();
        let caught = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self { caught, runtime })
    }

    /// Waits for a moment, unless a signal has come.
    fn pause(&mut self) -> Result<(), Interrupted> {
        let [interrupt, terminate, hangup] = &mut self.caught;
        self.runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => Err(Interrupted),
                _ = terminate.recv() => Err(Interrupted),
                _ = hangup.recv() => Err(Interrupted),
                () = tokio::time::sleep(Duration::from_millis(100)) => Ok(()),
            }
        })
    }
}
