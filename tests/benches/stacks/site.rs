//! The ordinary site: nginx ends HTTP/2 in TLS, before PHP-FPM on a Unix socket. Each visitor makes
//! one connection, and a few requests on it in turn.

use std::{fs, ops::Range, thread};

use throttle_tests::site::Site;
use throttle_tests::{Report, SERVER4, Target, Testbed, require, succeed};

use crate::{HEALTHY_S, JUDGED_S, SURGE_S, TIMEOUT};

/// Each with its config, or none for `--auto`. The second is what a kernel before 6.7 allows.
pub const ROWS: [(&str, Option<&str>); 2] = [
    ("site", None),
    (
        "site-by-port",
        Some("[[service]]\nport = 443\nprotocol = 'auto'\n"),
    ),
];

const WORK_MS: usize = 100;
const CAPACITY: f64 = (Site::WORKERS * 1000 / WORK_MS) as f64;
const REQUESTS_PER_VISITOR: usize = 2;

struct Run {
    healthy_failures: usize,
    /// In percent of the capacity.
    goodput: f64,
}

pub fn judge(report: &mut Report, name: &str, config: Option<&str>) {
    let (bare, protected) = thread::scope(|scope| {
        let bare = scope.spawn(|| run(None));
        let protected = run(Some(&|bed| match config {
            Some(config) => bed.server.start(config),
            None => bed.server.start_auto(""),
        }));
        (bare.join().unwrap(), protected)
    });
    let row = |figure: &str| format!("{name}: {figure}");
    let failures = protected.healthy_failures as f64;
    report.check(
        &row("healthy: not served"),
        failures,
        "",
        Target::AtMost(0.0),
    );
    report.note(&row("overloaded, unprotected: goodput"), bare.goodput, "%");
    let target = Target::AtLeast(bare.goodput.max(90.0));
    report.check(&row("overloaded: goodput"), protected.goodput, "%", target);
}

fn run(protect: Option<&dyn Fn(&Testbed) -> throttle_tests::Daemon>) -> Run {
    let bed = Testbed::new();
    let site = Site::new(&bed.server);
    let _units = (site.php_fpm(), site.nginx(&Site::recipe()));
    let _daemon = protect.map(|start| start(&bed));
    let (offered, served) = visit(&bed, 0.5, &HEALTHY_S);
    let (_, in_surge) = visit(&bed, 3.0, &SURGE_S);
    let judged = in_surge.iter().filter(|it| JUDGED_S.contains(it)).count();
    Run {
        healthy_failures: offered - served.len(),
        goodput: 100.0 * judged as f64 / (JUDGED_S.end - JUDGED_S.start) / CAPACITY,
    }
}

/// Gives the number of requests, and when each was sent that was answered in time.
fn visit(bed: &Testbed, load: f64, seconds: &Range<f64>) -> (usize, Vec<f64>) {
    let period_ms = (1e3 * REQUESTS_PER_VISITOR as f64 / (load * CAPACITY)) as usize;
    let visitors = (1e3 * (seconds.end - seconds.start)) as usize / period_ms;
    let (requests, log) = (visitors * REQUESTS_PER_VISITOR, bed.client.write("log", ""));
    let flags = format!(
        "--clients={visitors} --requests={requests} --rate=1 --rate-period={period_ms}ms \
         --connection-inactivity-timeout={} --log-file={} https://{SERVER4}/index.php?{WORK_MS}",
        TIMEOUT.as_secs(),
        log.display()
    );
    succeed((bed.client.command(require("h2load", "nghttp2-client"))).args(flags.split(' ')));
    // When it was sent, its status, and how long it took, in microseconds.
    let row = |line: &str| -> Vec<f64> { line.split('\t').map(|it| it.parse().unwrap()).collect() };
    let rows: Vec<_> = fs::read_to_string(log).unwrap().lines().map(row).collect();
    let start = rows.iter().map(|it| it[0]).fold(f64::MAX, f64::min);
    let served =
        (rows.iter()).filter(|it| it[1] as u16 == 200 && it[2] < TIMEOUT.as_micros() as f64);
    (
        requests,
        served
            .map(|it| seconds.start + (it[0] - start) / 1e6)
            .collect(),
    )
}
