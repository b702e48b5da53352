//! `cargo xtask bench admission`: what protection costs an admitted request, a refused one and
//! the host.

mod added_time;
mod footprint;
mod healthy;
mod ranking;

use std::process::ExitCode;

use throttle::demo::{Load, Outcome, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{Host, Report, SERVER4, Target, Testbed, client4};

const PORT: u16 = 8080;
const CONFIG: &str = "[[service]]\nname = \"api\"\nport = 8080\nprotocol = \"http\"\n";

fn main() -> ExitCode {
    let mut report = Report::new("Admission");
    overload(&mut report);
    healthy::measure(&mut report);
    added_time::measure(&mut report);
    Host::new().enter(|| ranking::measure(&mut report));
    report.finish()
}

/// Refusals at three times capacity, and the daemon before, during and after them.
fn overload(report: &mut Report) {
    let bed = Testbed::new();
    let daemon = bed.start(CONFIG);
    let spec = ServerSpec::new(PORT, 8, ServiceTime::millis(20));
    let _server = Server::start(&bed.server, spec).unwrap();
    let idle_cpu = daemon.cpu_percent(10);
    report.check(
        "daemon CPU, idle",
        idle_cpu,
        "%",
        Target::at_most(1.0).floor(1.2),
    );

    let sources = || (1..=50).map(|host| client4(0, host));
    let calm = Stream::new(200.0, 0.0..2.0).sources(sources());
    let surge = Stream::new(1200.0, 2.0..12.0).sources(sources());
    let load = Load::new((SERVER4, PORT), [calm, surge]);
    let load = load.start(&bed.client).unwrap();
    let busy_cpu = daemon.cpu_percent(12);
    report.note("daemon CPU, through an overload", busy_cpu, "%");
    let results = load.finish().unwrap();
    let refusal_ms = |quantile| {
        let latency = results.latency(Outcome::BUSY, quantile);
        latency.map_or(f64::NAN, |it| it.as_secs_f64() * 1e3)
    };
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let name = format!("refusal latency {name}, handshake included");
        report.check(&name, refusal_ms(quantile), "ms", Target::at_most(1.0));
    }
    footprint::measure_memory(report, &bed, &daemon);
}
