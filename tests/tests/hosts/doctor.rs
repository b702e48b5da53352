//! `throttle doctor`.

use std::net::{TcpListener, UdpSocket};
use std::process::Output;

use throttle_tests::{CLIENT4, Host, Testbed, binary, require, stdout};

use crate::support::{POLICY, rival_tcx, rival_xdp, status};

/// The finding that has `words` in it, and the line after it.
#[track_caller]
fn finding<'a>(report: &'a str, words: &str) -> (&'a str, &'a str) {
    let mut lines = report.lines().skip_while(|line| !line.contains(words));
    let line = lines
        .next()
        .unwrap_or_else(|| panic!("{words:?} is not in:\n{report}"));
    (line, lines.next().unwrap_or_default().trim())
}

#[track_caller]
fn assert_fix(report: &str, grade: &str, words: &str, fix: &str) {
    let (line, next) = finding(report, words);
    assert!(
        line.starts_with(grade) && next.starts_with("fix: ") && next.contains(fix),
        "{report}"
    );
}

#[test]
fn its_config_runs_and_covers_the_ports_that_other_hosts_reach() {
    let bed = Testbed::new();
    bed.server.ip(&format!(
        "route add default via {CLIENT4}
         link add docker0 up type bridge
         address add 198.18.1.1/24 dev docker0"
    ));
    let _sockets = bed.server.enter(|| {
        let tcp = [
            "0.0.0.0:8080",
            "[::]:443",
            "0.0.0.0:22",
            "127.0.0.1:6379",
            "[::1]:5432",
        ];
        (
            tcp.map(|address| TcpListener::bind(address).unwrap()),
            UdpSocket::bind("0.0.0.0:53").unwrap(),
        )
    });

    let report = bed.server.throttle(&["doctor"]);
    for words in [
        "privileges",
        "accepts every program",
        "queue time can be measured",
        "srv0: driver veth, MTU 1500",
    ] {
        assert!(finding(&report, words).0.starts_with("ok"), "{report}");
    }
    assert_fix(&report, "warning", "docker0: driver bridge", "beneath");
    for port in ["22/tcp", "443/tcp", "8080/tcp", "53/udp"] {
        assert!(!finding(&report, port).0.contains('?'), "{report}");
    }
    assert!(
        !report.contains("6379") && !report.contains("5432"),
        "{report}"
    );
    assert!(!bed.server.run_dir().exists() && !bed.server.ip("link").contains("xdp"));

    let _daemon = bed.start(&bed.server.throttle(&["doctor", "--suggest"]));
    let status = status(&bed.server);
    assert!(status.dry_run);
    assert_eq!(
        status
            .interfaces
            .iter()
            .map(|it| &it.name)
            .collect::<Vec<_>>(),
        ["srv0"]
    );
    let services = status
        .admission
        .services
        .iter()
        .map(|it| (it.port, &*it.protocol));
    assert_eq!(services.collect::<Vec<_>>(), [(443, "tls"), (8080, "http")]);
    let report = bed.server.throttle(&["doctor"]);
    finding(&report, "the gate is running in XDP");
    assert!(!report.contains("TC also runs"), "{report}");
}

#[test]
fn it_names_competing_programs_and_those_that_a_crash_left() {
    let bed = Testbed::new();
    let _rival = rival_xdp(&bed.server, "srv0");
    bed.start(POLICY).crash();

    let report = bed.server.throttle(&["doctor"]);
    assert_fix(&report, "warning", "(rival) owns XDP", "xdp off");
    assert_fix(&report, "warning", "no daemon", "throttle detach");
}

#[test]
fn it_tells_tc_programs_that_run_first_from_those_that_run_after() {
    let bed = Testbed::new();
    let _earlier = rival_tcx(&bed.server, "srv0", false);
    let _daemon = bed.start(POLICY);
    let _later = rival_tcx(&bed.server, "srv0", false);
    let report = bed.server.throttle(&["doctor"]);
    assert!(
        finding(&report, "after throttle").0.starts_with("ok"),
        "{report}"
    );

    let _pushy = rival_tcx(&bed.server, "srv0", true);
    let report = bed.server.throttle(&["doctor"]);
    assert_fix(&report, "warning", "(rival) first", "throttle detach");
}

fn doctor_without_capabilities(wrapper: &[&str]) -> Output {
    let host = Host::new();
    let mut command = host.command(require("setpriv", "util-linux"));
    command
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .args(wrapper);
    command.arg(binary()).arg("--run-dir").arg(host.run_dir());
    command.arg("doctor").output().unwrap()
}

#[test]
fn it_fails_without_privileges_and_names_them() {
    let output = doctor_without_capabilities(&[]);
    assert_eq!(output.status.code(), Some(1));
    assert_fix(&stdout(&output), "problem", "CAP_BPF", "sudo");
}

#[test]
fn it_names_what_an_old_kernel_lacks_and_the_minimum() {
    let report = stdout(&doctor_without_capabilities(&["setarch", "--uname-2.6"]));
    finding(&report, "a guess from the version");
    assert_fix(
        &report,
        "problem",
        "lacks BPF ring buffers",
        "Linux 6.1 or later",
    );
}
