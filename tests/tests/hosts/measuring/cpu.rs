//! The processor time of the server's cgroup.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use throttle::control::{TICK, Window};
use throttle_tests::{Cgroup, Podman, SERVER4, Testbed, exclusive, wait_until};

use super::{
    APP, ask_in_turns, connect, gunicorn, milliseconds, recording_command, services, start, stop,
    windows,
};
use crate::support::{PORT, service_names};

const REQUEST: &str = "/compute?20";
/// Within -5% and +20% of what the application computes. The server adds some of its own.
const COST_MS: Range<f64> = 19.0..24.0;
const CLIENTS: usize = 4;
const TURNS: usize = 10;

/// The first requests name the cgroup, and keep the workers' start out of the count.
fn compute(bed: &Testbed, port: u16) {
    ask_in_turns(bed, (port, "/sleep?1"), 1, 1);
    thread::sleep(6 * TICK);
    ask_in_turns(bed, (port, REQUEST), CLIENTS, TURNS);
}

#[derive(Debug)]
struct Figures {
    cost_ms: f64,
    starved_ms: f64,
    cores: f64,
}

/// For each request, from the first window in which one computes.
#[track_caller]
fn figures(windows: &[Window]) -> Figures {
    let first = windows
        .iter()
        .position(|it| !it.samples.is_empty())
        .unwrap();
    let busy = (windows[first + 1..].iter()).skip_while(|it| it.admitted() == 0);
    let (mut used, mut starved, mut requests, mut cores) = (Duration::ZERO, Duration::ZERO, 0, 0.0);
    for window in busy {
        let cpu = window.cpu.expect("a window has no CPU");
        (used, starved, cores) = (
            used + cpu.used,
            starved + cpu.starved,
            cpu.quota.unwrap_or(cpu.cores),
        );
        requests += window.samples.len();
    }
    assert_eq!(requests, CLIENTS * TURNS);
    let figures = Figures {
        cost_ms: milliseconds(used) / requests as f64,
        starved_ms: milliseconds(starved) / requests as f64,
        cores,
    };
    println!("{figures:?}");
    figures
}

#[test]
fn a_request_costs_the_same_on_one_core_on_two_and_under_a_quota() {
    let _turn = exclusive();
    let (bed, ports) = (Testbed::new(), [PORT, PORT + 1, PORT + 2, PORT + 3]);
    let [one, two, half, shared] = ports;
    let cgroups = [
        (one, 1, Cgroup::new(one)),
        (two, 2, Cgroup::new(two)),
        (half, 1, Cgroup::new(half).with_half_a_core()),
    ];
    let _servers = (cgroups.each_ref())
        .map(|(port, cpus, it)| gunicorn(&bed.server, &it.launcher(*cpus), "--workers=2", *port));
    let _beside_the_daemon = gunicorn(&bed.server, "exec", "", shared);
    let daemon = start(&bed.server, &services(&ports));
    ask_in_turns(&bed, (shared, "/sleep?1"), 1, 1);
    for (port, ..) in &cgroups {
        compute(&bed, *port);
    }
    let log = daemon.log();
    stop(daemon);

    let all = [one, two, half].map(|port| figures(&windows(&bed.server, port)));
    assert!(all.iter().all(|it| COST_MS.contains(&it.cost_ms)));
    assert_eq!(
        all.each_ref().map(|it| Some(it.cores)),
        [1.0, 2.0, 0.5].map(Some)
    );
    // Under the quota it waits for about as long as it computes.
    assert!(all[2].starved_ms > COST_MS.start / 2.0);
    assert!(
        windows(&bed.server, shared)
            .iter()
            .all(|it| it.cpu.is_none())
    );
    assert_eq!(log.matches("server is not measured").count(), 1, "{log}");
}

#[test]
fn a_server_is_found_again_after_a_restart_and_by_a_read_of_http2() {
    let bed = Testbed::new();
    let config = services(&[PORT]).replace("'http'", "'http2'");
    let daemon = start(&bed.server, &config);
    for cpus in [1, 2] {
        let cgroup = Cgroup::new(PORT + 5);
        let _server = gunicorn(&bed.server, &cgroup.launcher(cpus), "", PORT);
        let mut client = connect(&bed, PORT);
        // The server need not understand the preface and the empty settings, only read them.
        (client.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")).unwrap();
        client.read_exact(&mut [0]).unwrap();
        thread::sleep(10 * TICK);
    }
    stop(daemon);

    let windows = windows(&bed.server, PORT);
    let mut cores: Vec<_> = windows.iter().map(|it| Some(it.cpu?.cores)).collect();
    cores.dedup();
    assert_eq!(cores, [None, Some(1.0), None, Some(2.0), None]);
}

#[test]
fn a_server_in_a_container_is_measured() {
    let _turn = exclusive();
    let (bed, cgroup) = (Testbed::new(), Cgroup::new(PORT + 4));
    let (host, podman) = (&bed.server, Podman::on(&bed.server));
    let app = host.write("computing.py", APP);
    let options = format!(
        "--publish={PORT}:8000 --volume={}:/computing.py",
        app.display()
    );
    let namespace = podman.start("app", &options, "/usr/bin/gunicorn --bind=:8000 computing");
    wait_until("gunicorn to start", || {
        (bed.client).enter(|| TcpStream::connect((SERVER4, PORT)).is_ok())
    });
    ask_in_turns(&bed, (PORT, "/sleep?1"), 1, 1);
    // These tests' Podman makes no cgroups.
    cgroup.adopt(&namespace);
    fs::write(host.config_path(), "").unwrap();
    let daemon = host.start_command(recording_command(host).arg("--auto"));
    wait_until("the container", || service_names(host) == ["app-8000"]);
    compute(&bed, PORT);
    stop(daemon);

    let windows = windows(host, 8000);
    assert!(COST_MS.contains(&figures(&windows).cost_ms));
    assert!((windows.iter().flat_map(|it| &it.samples)).all(|it| it.unread.is_some()));
}
