//! Sites that speak HTTP/2 in TLS. Each visitor makes one connection, and a few requests on it in turn.

use std::{any::Any, fs, ops::Range, thread};

use throttle_tests::servers::{caddy, start};
use throttle_tests::site::Site;
use throttle_tests::{Host, Report, SERVER4, Target, Testbed, require, succeed};

use crate::servers::{build_go, source};
use crate::{HEALTHY_S, JUDGED_S, SURGE_S, TIMEOUT};

pub struct Row {
    pub name: &'static str,
    /// `None` is `--auto`.
    config: Option<&'static str>,
    /// The servers run until the result is dropped.
    start: fn(&Host, &Site) -> Box<dyn Any>,
}

#[rustfmt::skip]
pub const ROWS: [Row; 4] = [
    Row { name: "site", config: None, start: nginx_before_php },
    // What a kernel before 6.7 allows.
    Row { name: "site-by-port", config: Some("[[service]]\nport = 443\nprotocol = 'auto'\n"), start: nginx_before_php },
    Row { name: "go-tls", config: None, start: go },
    Row { name: "caddy-node", config: None, start: caddy_before_node },
];

const WORK_MS: usize = 100;
const CAPACITY: f64 = (Site::WORKERS * 1000 / WORK_MS) as f64;
const REQUESTS_PER_VISITOR: usize = 2;

struct Run {
    healthy_failures: usize,
    /// In percent of the capacity.
    goodput: f64,
}

fn nginx_before_php(_: &Host, site: &Site) -> Box<dyn Any> {
    Box::new((site.php_fpm(), site.nginx(&Site::recipe())))
}

fn go(host: &Host, _: &Site) -> Box<dyn Any> {
    Box::new(start(
        host,
        &mut host.command(build_go(host, "https.go")),
        443,
    ))
}

fn caddy_before_node(host: &Host, _: &Site) -> Box<dyn Any> {
    let mut node = host.command(require("node", "nodejs"));
    let node = start(host, node.arg(source("pooled.js")), 3000);
    Box::new((
        node,
        caddy(
            host,
            "tls site.pem site.key\nreverse_proxy 127.0.0.1:3000",
            443,
        ),
    ))
}

pub fn judge(report: &mut Report, row: &Row) {
    let (bare, protected) = thread::scope(|scope| {
        let bare = scope.spawn(|| run(row, false));
        let protected = run(row, true);
        (bare.join().unwrap(), protected)
    });
    let row = |figure: &str| format!("{}: {figure}", row.name);
    let failures = protected.healthy_failures as f64;
    report.check(
        &row("healthy: not served"),
        failures,
        "",
        Target::at_most(0.0),
    );
    report.note(&row("overloaded, unprotected: goodput"), bare.goodput, "%");
    let target = Target::at_least(bare.goodput.max(90.0));
    report.check(&row("overloaded: goodput"), protected.goodput, "%", target);
}

fn run(row: &Row, is_protected: bool) -> Run {
    let bed = Testbed::new();
    let site = Site::new(&bed.server);
    let _servers = (row.start)(&bed.server, &site);
    let _daemon = is_protected.then(|| match row.config {
        Some(config) => bed.server.start(config),
        None => bed.server.start_auto(""),
    });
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
