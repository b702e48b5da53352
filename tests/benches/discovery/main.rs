//! `cargo xtask bench discovery`: what `--auto` achieves on a web host, and costs on a crowded one.

use std::net::TcpListener;
use std::process::ExitCode;

use throttle::demo::{Load, Outcome, Stream};
use throttle_tests::crowd::{self, CROWD};
use throttle_tests::servers::WebHost;
use throttle_tests::{PATIENCE, Report, SERVER4, Target, Testbed};

fn main() -> ExitCode {
    let mut report = Report::new("Discovery");
    surge(&mut report);
    many_ports(&mut report);
    report.finish()
}

fn surge(report: &mut Report) {
    let bed = Testbed::new();
    let _servers = WebHost::start(&bed.server);
    let _daemon = bed.server.start_auto("");
    // Each request takes 100 ms.
    let capacity = WebHost::WORKERS as f64 * 10.0;
    let streams = [(0.5, 0.0..8.0), (3.0, 8.0..22.0)]
        .map(|(load, seconds)| Stream::new(load * capacity, seconds));
    let load = Load::new((SERVER4, 80), streams).timeout(PATIENCE);
    let mut results = load.run(&bed.client).unwrap();
    let refused = results.during(0.0..8.0).count(Outcome::BUSY) as f64;
    report.check("refused at half load", refused, "", Target::at_most(0.0));
    results.records.retain(|it| it.latency.as_secs() < 1);
    let goodput = 100.0 * results.during(12.0..22.0).goodput() / capacity;
    let name = "answered within 1 s at 3× load, of gunicorn's capacity";
    report.check(name, goodput, "%", Target::at_least(90.0).floor(93.0));
}

fn many_ports(report: &mut Report) {
    let bed = Testbed::new();
    let listen = |_| bed.server.enter(|| TcpListener::bind("[::]:0").unwrap());
    let _listeners: Vec<_> = (0..CROWD).map(listen).collect();
    let daemon = bed.server.start_auto("");
    crowd::measure(report, ("port", 2.2), &bed.server, &daemon, listen);
}
