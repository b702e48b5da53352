//! Starting and stopping.

use std::fs;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;
use throttle_tests::{Host, PATIENCE, Testbed, client4, stderr, succeed};

use crate::access::as_user;
use crate::support::{assert_fails_with, has_xdp, reaches, status};

#[track_caller]
fn assert_nothing_is_left(host: &Host) {
    assert!(!has_xdp(host));
    let left: Vec<_> = fs::read_dir(host.run_dir()).into_iter().flatten().collect();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
fn a_start_that_cannot_work_says_why_in_one_line_and_leaves_nothing() {
    let bed = Testbed::new();
    let host = &bed.server;
    for (config, cause) in [
        ("interfaces = [\"absent0\"]", "absent0"),
        ("interfaces = []", "interface"),
        ("[per_source]\npackets = \"fast\"", "fast"),
    ] {
        host.configure(config);
        assert_fails_with(&host.try_run(&[]), cause);
        assert_nothing_is_left(host);
    }
    host.configure("");
    let mut unprivileged = as_user(host, 65534, &["run", "--interface", "srv0"]);
    assert_fails_with(&unprivileged.output().unwrap(), "root");

    for (content, cause) in [
        ("{", "damaged"),
        (r#"{"version":9,"content":0}"#, "format 9"),
    ] {
        fs::write(host.state_dir().join("changes.json"), content).unwrap();
        assert_fails_with(&host.try_run(&[]), cause);
    }
    assert_nothing_is_left(host);
    assert_fails_with(&host.try_throttle(&["status"]), "no daemon is running");
}

#[test]
fn each_way_of_stopping_leaves_nothing() {
    let bed = Testbed::new();
    let host = &bed.server;
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        assert!(bed.start("").end_with(signal).success());
        assert_nothing_is_left(host);
    }
    let mut daemon = bed.start("");
    host.throttle(&["detach"]);
    assert_nothing_is_left(host);
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn a_second_daemon_and_a_failed_successor_leave_the_first_policy_in_force() {
    let bed = Testbed::new();
    let host = &bed.server;
    let first = bed.start("block = [\"198.19.1.1\"]\n");
    host.configure("");
    assert_fails_with(&host.try_run(&[]), &first.id().to_string());
    let other = host.dir().join("other");
    let elsewhere = host.try_run(&["--run-dir", other.to_str().unwrap()]);
    assert_fails_with(&elsewhere, "--state-dir");
    assert_eq!(status(host).pid, first.id());

    first.crash();
    host.configure("interfaces = [\"absent0\"]");
    assert_fails_with(&host.try_run(&[]), "absent0");
    assert!(!reaches(&bed, client4(1, 1)));
}

#[test]
fn detach_works_past_a_daemon_that_is_stuck() {
    let bed = Testbed::new();
    let daemon = bed.start("block = [\"198.19.1.1\"]\n");
    daemon.signal(Signal::SIGSTOP);
    let output = bed.server.try_throttle(&["detach"]);
    assert!(output.status.success() && stderr(&output).contains("does not answer"));
    assert!(reaches(&bed, client4(1, 1)));
}

#[test]
fn every_command_gives_up_on_a_stopped_daemon_and_leaves_it_nothing_to_do() {
    let bed = Testbed::new();
    let host = &bed.server;
    let daemon = bed.start("");
    let started = status(host).started;
    daemon.signal(Signal::SIGSTOP);
    let commands = "status,sources,explain ::2,events,events --follow,incidents,usage,changes,\
        block 198.19.1.1,set dry_run true,undo,reload,restart,report api 1ms,fleet status";
    std::thread::scope(|scope| {
        for command in commands.split(',') {
            scope.spawn(move || {
                let output = host.try_throttle(&command.split(' ').collect::<Vec<_>>());
                assert_fails_with(&output, "did not answer within 3s");
            });
        }
    });
    daemon.signal(Signal::SIGCONT);
    host.throttle(&["reload"]);
    assert_eq!((status(host).changes, status(host).started), (0, started));
}

#[test]
fn systemd_hears_of_readiness_life_and_the_end() {
    let bed = Testbed::new();
    let host = &bed.server;
    let path = host.dir().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut heard = std::iter::repeat_with(|| {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length])
            .trim()
            .to_owned()
    });
    host.configure("");
    let daemon = host.start_command(host.run_command().env("NOTIFY_SOCKET", path));
    let first: Vec<_> = heard.by_ref().take(3).collect();
    assert_eq!(first, ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    daemon.stop();
    assert_eq!(heard.find(|it| it != "WATCHDOG=1").unwrap(), "STOPPING=1");
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let host = Host::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(host.throttle(&["completions", shell]).contains("unblock"));
    }
    succeed(host.throttle_command(&["man"]).arg(host.dir()));
    let page = fs::read_to_string(host.dir().join("throttle-block.1")).unwrap();
    assert!(page.contains("force"));
}
