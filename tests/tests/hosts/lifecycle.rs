//! The programs outlive a daemon that dies, and go with one that is stopped.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use aya::maps::{Array, MapData};
use nix::sys::signal::Signal;
use throttle::kernel::Kernel;
use throttle_tests::{Host, SERVER4, Testbed, binary, repository, require, succeed, wait_until};

use crate::support::{
    BLOCKED, Inbox, POLICY, PORT, assert_protected, assert_unprotected, is_blocking,
    refuses_a_burst, serve, status,
};

/// Runs `events` while a blocked source sends thousands of datagrams a second.
#[track_caller]
fn assert_no_gap<T>(bed: &Testbed, events: impl FnOnce() -> T) -> T {
    let inbox = Inbox::open(&bed.server);
    let sender = inbox.sender(&bed.client, BLOCKED);
    let (flooding, stopped) = mpsc::channel::<()>();
    let flood = thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_micros(200)) == Err(RecvTimeoutError::Timeout) {
            sender.send(b"x").ok();
        }
    });
    let result = events();
    drop(flooding);
    flood.join().unwrap();
    assert_eq!(inbox.leaked(&bed.client, 1), 0, "datagrams slipped through");
    result
}

fn pinned_layouts(host: &Host) -> Vec<PathBuf> {
    let layouts = fs::read_dir(host.run_dir().join("bpf/maps")).unwrap();
    layouts.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_kernel_accepts_every_program() {
    Kernel::unpinned().unwrap().verify_programs().unwrap();
}

/// Also runs on Linux 6.1, where TC programs are filters and not links.
#[test]
fn a_crash_opens_no_gap_and_a_stop_leaves_nothing() {
    let bed = Testbed::new();
    let _server = serve(&bed.server, PORT);
    let first = bed.start(POLICY);
    assert_protected(&bed);
    let admitted = || status(&bed.server).admission.services[0].admitted;
    wait_until("a count", || admitted() > 0);
    let admitted_before = admitted();

    let second = assert_no_gap(&bed, || {
        first.crash();
        assert_protected(&bed);
        bed.start(POLICY)
    });
    assert!(admitted() > admitted_before, "the maps were not adopted");
    assert_protected(&bed);

    second.stop();
    assert_unprotected(&bed);
    assert!(!bed.server.ip("link show srv0").contains("xdp"));
    assert!(!bed.server.run_dir().join("bpf").exists());
    for side in ["ingress", "egress"] {
        let mut tc = bed.server.command(require("tc", "iproute2"));
        assert_eq!(
            succeed(tc.args(["filter", "show", "dev", "srv0", side])),
            ""
        );
    }
}

#[test]
fn with_keep_attached_a_stop_and_a_start_open_no_gap() {
    let bed = Testbed::new();
    let _server = serve(&bed.server, PORT);
    bed.server.configure(POLICY);
    let start = || {
        bed.server
            .start_command(bed.server.run_command().arg("--keep-attached"))
    };
    let first = start();
    let second = assert_no_gap(&bed, || {
        first.stop();
        assert_protected(&bed);
        start()
    });
    assert!(second.end_with(Signal::SIGINT).success());
    assert_unprotected(&bed);
}

#[test]
fn pins_of_another_layout_are_replaced_with_no_gap_and_never_read() {
    let bed = Testbed::new();
    let _server = serve(&bed.server, PORT);
    bed.start(POLICY).crash();
    let ours = pinned_layouts(&bed.server);
    let theirs = ours[0].with_file_name("0123456789abcdef");
    fs::rename(&ours[0], &theirs).unwrap();
    fs::remove_file(theirs.join("POOLS")).unwrap();
    let misshapen = Array::<MapData, u32>::create(1, 0).unwrap();
    misshapen.pin(theirs.join("POOLS")).unwrap();
    // As left by a daemon that died while pinning.
    fs::create_dir_all(theirs.with_file_name("unfinished").join("POOLS")).unwrap();

    let _daemon = assert_no_gap(&bed, || bed.start(POLICY));

    assert_eq!(pinned_layouts(&bed.server), ours);
    assert_protected(&bed);
    wait_until("the new maps to count", || {
        status(&bed.server).admission.services[0].admitted > 0
    });
}

#[test]
fn thirty_seconds_after_a_crash_the_limit_lapses_and_blocks_stay() {
    let bed = Testbed::new();
    let _server = serve(&bed.server, PORT);
    let daemon = bed.start(POLICY);
    assert_protected(&bed);
    daemon.crash();
    let crashed = Instant::now();

    thread::sleep(Duration::from_secs(20));
    wait_until("the limit to lapse", || {
        !refuses_a_burst(&bed.client, (SERVER4, PORT))
    });
    let lapsed = crashed.elapsed();
    assert!(lapsed > Duration::from_secs(25), "after {lapsed:?}");
    assert!(is_blocking(&bed));

    bed.server.throttle(&["detach"]);
    assert_unprotected(&bed);
}

#[test]
fn the_units_capabilities_suffice_and_a_mount_that_was_there_stays() {
    let bed = Testbed::new();
    let pins = bed.server.mount_pins();
    let unit = fs::read_to_string(repository().join("packaging/systemd/throttle.service")).unwrap();
    let granted = unit
        .lines()
        .find_map(|line| line.strip_prefix("CapabilityBoundingSet="));
    let granted = granted
        .unwrap()
        .to_lowercase()
        .replace(' ', ",")
        .replace("cap_", "+");
    let list = bed.server.write("private.list", "198.19.67.0/24\n");
    fs::set_permissions(&list, Permissions::from_mode(0o600)).unwrap();
    chown(&list, Some(65534), Some(65534)).unwrap();
    (bed.server).configure(&format!("block_files = [\"private.list\"]\n{POLICY}"));
    let mut command: Command = bed.server.command(require("setpriv", "util-linux"));
    command
        .arg(format!("--bounding-set=-all,{granted}"))
        .arg("--inh-caps=-all");
    command
        .arg(binary())
        .args(bed.server.run_command().get_args());

    let (_server, daemon) = (
        serve(&bed.server, PORT),
        bed.server.start_command(&mut command),
    );
    assert_protected(&bed);
    daemon.stop();

    assert_unprotected(&bed);
    assert!(pins.exists() && !pins.join("maps").exists() && !pins.join("links").exists());
}
