//! State and run directories that are full, read-only or robbed.

use std::fs;

use nix::sys::signal::Signal;
use throttle_tests::{SmallDisk, Testbed};

use crate::{client, failure, is_blocked};

#[test]
fn a_restart_is_refused_while_it_would_lose_a_change() {
    let bed = Testbed::new();
    let host = &bed.server;
    let disk = SmallDisk::at(&host.state_dir());
    let _daemon = bed.start("");
    let started = client(host).status().unwrap().started;
    disk.fill();
    host.throttle(&["block", "198.19.9.9"]);
    let said = failure(&host.try_throttle(&["restart"]));
    assert!(
        said.contains("the daemon stays") && said.contains("No space left"),
        "{said}"
    );
    assert_eq!(client(host).status().unwrap().started, started);

    disk.make_room();
    host.throttle(&["restart"]);
    assert!(is_blocked(host, "198.19.9.9"));
}

#[test]
fn a_state_directory_that_cannot_be_written_is_named_with_the_cause() {
    for was_used in [false, true] {
        let bed = Testbed::new();
        let host = &bed.server;
        let disk = SmallDisk::at(&host.state_dir());
        host.configure("");
        if was_used {
            bed.start("").stop();
        }
        disk.make_read_only();
        let said = failure(&host.try_run(&[]));
        assert!(
            said.contains("Read-only file system") && !said.contains("of its own"),
            "{said}"
        );
        assert!(said.contains(host.state_dir().to_str().unwrap()), "{said}");

        drop(disk);
        fs::remove_dir(host.state_dir()).unwrap();
        host.write("state", "");
        assert!(failure(&host.try_run(&[])).contains("is not a directory"));
    }
}

#[test]
fn detach_is_clean_every_time_whatever_the_daemon_has_lost() {
    let bed = Testbed::new();
    let host = &bed.server;
    for (lost, is_stuck) in [
        (&["api.sock"][..], false),
        (&["api.sock", "run.lock"], false),
        (&["api.sock"], true),
    ] {
        let mut daemon = bed.start("");
        for name in lost {
            fs::remove_file(host.run_dir().join(name)).unwrap();
        }
        if is_stuck {
            daemon.signal(Signal::SIGSTOP);
        }
        assert_eq!(host.throttle(&["detach"]), "detached\n");
        if is_stuck {
            daemon.signal(Signal::SIGCONT);
        }
        assert!(daemon.wait_for_exit().success());
        assert!(!host.ip("link show srv0").contains("xdp"));
        assert_eq!(host.throttle(&["detach"]), "nothing was attached\n");
        assert_eq!(fs::read_dir(host.run_dir()).unwrap().count(), 0, "{lost:?}");
    }
}
