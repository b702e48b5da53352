//! What `--auto` costs the quickest servers while they are healthy.
//!
//! Client and server share one core, so all that the programs take comes out of the throughput. A testbed
//! with the daemon and one without take turns, and a figure is the median of the rounds' ratios.

use std::thread::sleep;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use throttle_tests::{
    Host, Process, Report, SERVER4, Target, Testbed, median, require, servers, succeed,
};

const ROUNDS: usize = 11;
const DISCOVERY: Duration = Duration::from_secs(2);

pub fn measure(report: &mut Report) {
    let nginx = |host: &Host| {
        let site = "keepalive_requests 1000000; server { listen 80; return 200 ok; }";
        servers::nginx(host, site, 80)
    };
    let (address, url) = (SERVER4.to_string(), format!("http://{SERVER4}/"));
    let wrk = |bed: &Testbed, header: &str| {
        let mut wrk = bed.client.command(require("wrk", "wrk"));
        let said = succeed(wrk.args(["-t1", "-c16", "-d1", "-H", header, &url]));
        assert!(!said.contains("Non-2xx"), "{said}");
        number_after(&said, "Requests/sec:")
    };
    let redis = |bed: &Testbed| {
        let mut benchmark = bed
            .client
            .command(require("redis-benchmark", "redis-tools"));
        benchmark.args(["-h", &address, "-t", "get", "-c", "16", "-n", "60000"]);
        number_after(&succeed(&mut benchmark), "throughput summary:")
    };
    let mut check = |name: &str, kept, target| {
        report.check(&format!("throughput kept: {name}"), kept, "×", target);
    };
    let kept = throughput_kept(servers::redis, redis);
    check(
        "Redis, only watched",
        kept,
        Target::at_least(0.97).floor(0.92),
    );
    for (name, header, floor) in [
        (
            "nginx, connections kept alive",
            "Connection: keep-alive",
            0.88,
        ),
        (
            "nginx, a connection for each request",
            "Connection: close",
            0.84,
        ),
    ] {
        let kept = throughput_kept(nginx, |bed| wrk(bed, header));
        check(name, kept, Target::at_least(0.92).floor(floor));
    }
}

fn throughput_kept(serve: impl Fn(&Host) -> Process, rate: impl Fn(&Testbed) -> f64) -> f64 {
    let [bare, protected] = [Testbed::new(), Testbed::new()];
    let _daemon = protected.server.start_auto("");
    on_one_core(|| {
        let _servers = [serve(&bare.server), serve(&protected.server)];
        sleep(DISCOVERY);
        median(
            (0..ROUNDS)
                .map(|_| rate(&protected) / rate(&bare))
                .collect(),
        )
    })
}

/// So are the processes that `work` starts.
fn on_one_core<T>(work: impl FnOnce() -> T) -> T {
    let (this_thread, mut one) = (Pid::from_raw(0), CpuSet::new());
    let all = sched_getaffinity(this_thread).unwrap();
    let last = (0..CpuSet::count()).rfind(|it| all.is_set(*it).unwrap());
    one.set(last.unwrap()).unwrap();
    sched_setaffinity(this_thread, &one).unwrap();
    let result = work();
    sched_setaffinity(this_thread, &all).unwrap();
    result
}

fn number_after(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).expect(text).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
