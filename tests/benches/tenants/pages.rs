//! Whole pages at three times capacity, beside nginx and HAProxy at a range of settings.

use std::net::IpAddr;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use throttle::demo::{Load, Outcome, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{Report, SERVER4, Target, Testbed, client4, servers};

const PORT: u16 = 8080;
const PROXY_PORT: u16 = 8081;
const WORKERS: usize = 4;
const SERVICE_MS: u64 = 20;
const ASSETS: usize = 12;
const PAGES_PER_SECOND: f64 = WORKERS as f64 * 1000.0 / SERVICE_MS as f64 / (1 + ASSETS) as f64;

const SURGE_S: f64 = 3.0;
const MEASURED_S: Range<f64> = 7.0..17.0;
/// A page that takes longer does not count.
const DEADLINE: Duration = Duration::from_secs(1);

/// From a short queue to one that takes the whole deadline.
const NGINX_LIMITS: [usize; 5] = [13, 26, 52, 90, 180];
const HAPROXY_QUEUES_MS: [u64; 5] = [60, 120, 240, 450, 900];

#[derive(Clone, Copy)]
enum Contender {
    Throttle,
    Nginx { limit: usize },
    Haproxy { queue_ms: u64 },
}

pub fn measure(report: &mut Report) {
    report.check(
        "whole pages of 13 requests at 3x, over capacity",
        whole_pages(Contender::Throttle),
        "",
        Target::at_least(0.8).floor(0.88),
    );
    let (limit, whole) = best(NGINX_LIMITS, |limit| Contender::Nginx { limit });
    report.note(
        &format!("  nginx at its best, limit_conn {limit}"),
        whole,
        "",
    );
    let (queue_ms, whole) = best(HAPROXY_QUEUES_MS, |queue_ms| Contender::Haproxy {
        queue_ms,
    });
    let name = format!("  HAProxy at its best, maxconn {WORKERS}, timeout queue {queue_ms}ms");
    report.note(&name, whole, "");
}

/// The settings run side by side, each in namespaces of its own.
fn best<T: Copy, const N: usize>(settings: [T; N], with: fn(T) -> Contender) -> (T, f64) {
    let found = thread::scope(|scope| {
        let runs = settings
            .map(with)
            .map(|it| scope.spawn(move || whole_pages(it)));
        runs.map(|run| run.join().unwrap())
    });
    let all = settings.into_iter().zip(found);
    all.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

/// As a part of the pages that the server can make.
fn whole_pages(contender: Contender) -> f64 {
    let bed = Testbed::new();
    let spec = ServerSpec::new(PORT, WORKERS, ServiceTime::millis(SERVICE_MS));
    let _server = Server::start(&bed.server, spec).unwrap();
    match contender {
        Contender::Throttle => {
            let _daemon = bed.start(&format!("[[service]]\nname = 'site'\nport = {PORT}\n"));
            surge(&bed, PORT)
        }
        Contender::Nginx { limit } => {
            let http = format!(
                "limit_conn_zone $server_port zone=all:1m; limit_conn_log_level info;
                server {{
                    listen {PROXY_PORT}; limit_conn all {limit};
                    location / {{ proxy_pass http://127.0.0.1:{PORT}; }}
                }}"
            );
            let _proxy = servers::nginx(&bed.server, &http, PROXY_PORT);
            surge(&bed, PROXY_PORT)
        }
        Contender::Haproxy { queue_ms } => {
            let proxy = format!(
                "mode http\ntimeout queue {queue_ms}ms
                server model 127.0.0.1:{PORT} maxconn {WORKERS}"
            );
            let _proxy = servers::haproxy(&bed.server, &proxy, PROXY_PORT);
            surge(&bed, PROXY_PORT)
        }
    }
}

fn surge(bed: &Testbed, port: u16) -> f64 {
    let visitors: Vec<IpAddr> = (1..=4)
        .flat_map(|network| (1..=250).map(move |host| client4(network, host)))
        .collect();
    let streams = [(0.4, 0.0..SURGE_S), (3.0, SURGE_S..MEASURED_S.end)].map(|(load, seconds)| {
        let stream = Stream::new(load * PAGES_PER_SECOND, seconds);
        stream.sources(visitors.iter().copied()).assets(ASSETS)
    });
    let load = Load::new((SERVER4, port), streams).timeout(2 * DEADLINE);
    let mut results = load.run(&bed.client).unwrap().during(MEASURED_S);
    (results.records).retain(|it| it.outcome == Outcome::OK && it.latency <= DEADLINE);
    results.goodput() / PAGES_PER_SECOND
}
