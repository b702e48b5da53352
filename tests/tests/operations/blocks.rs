//! `block`, `unblock`, `allow`, `changes` and `undo`.

use std::fs;
use std::os::unix::fs::symlink;

use throttle_tests::{Testbed, binary, client4, client6, require, stderr, wait_until};

use crate::support::{assert_fails_with, delivered, reaches, status};

#[test]
fn a_block_outlives_a_crash_lifts_on_detach_and_returns() {
    let bed = Testbed::new();
    let (blocked, other) = (client4(9, 9), client4(8, 8));
    let daemon = bed.start("");
    bed.server.throttle(&["block", "198.19.9.0/24"]);
    daemon.crash();
    assert!(!reaches(&bed, blocked) && reaches(&bed, other));

    assert_eq!(bed.server.throttle(&["detach"]), "detached\n");
    assert!(reaches(&bed, blocked));
    assert_eq!(bed.server.throttle(&["detach"]), "nothing was attached\n");

    // As a reboot does.
    fs::remove_dir(bed.server.run_dir()).unwrap();
    let _daemon = bed.start("");
    assert!(!reaches(&bed, blocked) && reaches(&bed, other));
}

#[test]
fn changes_hold_as_the_command_returns_and_can_be_undone() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("[per_source]\npackets = { rate = \"1/min\", burst = 30 }\n");
    host.throttle(&["block", "2001:db8:1000:7::/64"]);
    host.throttle(&["block", "198.19.9.0/24"]);
    host.throttle(&["allow", "198.19.9.1"]);
    assert!(!reaches(&bed, client6(7, 1)) && !reaches(&bed, client4(9, 2)));
    assert_eq!(delivered(&bed, client4(9, 1), 50), 50);
    let listed = host.throttle(&["changes"]);
    assert!(listed.contains("allow 198.19.9.1/32"), "{listed}");

    host.throttle(&["undo"]);
    assert!(!reaches(&bed, client4(9, 1)));
    host.throttle(&["undo", "1"]);
    assert!(reaches(&bed, client6(7, 1)) && !reaches(&bed, client4(9, 1)));
    assert_fails_with(&host.try_throttle(&["undo", "1"]), "no change 1");
    host.throttle(&["undo", "--all"]);
    assert!(reaches(&bed, client4(9, 1)));
    assert_eq!(status(host).changes, 0);
}

#[test]
fn unblock_lifts_any_block_and_leaves_a_hole_only_where_one_is_needed() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("block = [\"198.19.1.0/24\"]\n");
    host.throttle(&["block", "198.19.2.2"]);
    host.throttle(&["unblock", "198.19.2.0/24"]);
    assert!(reaches(&bed, client4(2, 2)));
    assert!(
        host.throttle(&["unblock", "198.19.3.3"])
            .contains("not blocked")
    );
    assert_eq!(status(host).changes, 0);

    host.throttle(&["unblock", "198.19.1.1"]);
    assert!(reaches(&bed, client4(1, 1)) && !reaches(&bed, client4(1, 2)));
    host.throttle(&["undo"]);
    assert!(!reaches(&bed, client4(1, 1)));
}

#[test]
fn undo_brings_back_what_a_change_displaced_even_after_a_crash() {
    let bed = Testbed::new();
    let host = &bed.server;
    let daemon = bed.start("");
    let blocked = || [1, 2].map(|network| !reaches(&bed, client4(network, 1)));
    host.throttle(&["block", "198.19.1.1"]);
    host.throttle(&["block", "198.19.2.1"]);
    host.throttle(&["allow", "198.19.1.1"]);
    host.throttle(&["unblock", "198.19.2.0/24"]);
    daemon.crash();
    let _daemon = bed.start("");
    assert_eq!(blocked(), [false, false]);
    for expected in [[false, true], [true, true], [true, false], [false, false]] {
        host.throttle(&["undo"]);
        assert_eq!(blocked(), expected);
    }
    assert_fails_with(&host.try_throttle(&["undo"]), "no change to undo");
}

#[test]
fn a_timed_block_lifts_by_itself() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    bed.server.throttle(&["block", "198.19.1.1", "--for", "1h"]);
    bed.server.throttle(&["block", "198.19.2.2", "--for", "2s"]);
    wait_until("the block to leave", || status(&bed.server).changes == 1);
    assert!(!reaches(&bed, client4(1, 1)) && reaches(&bed, client4(2, 2)));
}

#[test]
fn blocking_ones_own_ssh_connection_needs_force_even_under_sudo() {
    const CONNECTION: (&str, &str) = ("SSH_CONNECTION", "198.19.9.9 50000 198.18.0.1 22");
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("");
    let over_ssh = |args: &[&str]| {
        host.throttle_command(args)
            .envs([CONNECTION])
            .output()
            .unwrap()
    };
    assert_fails_with(&over_ssh(&["block", "198.19.9.0/24"]), "--force");

    // A shell that goes by sudo's name and, like it, keeps the variable from its child.
    let sudo = host.dir().join("sudo");
    symlink(require("sh", "dash"), &sudo).unwrap();
    let script = r#"env -i "$0" --run-dir "$1" block 198.19.9.9; exit $?"#;
    let mut under_sudo = host.command(sudo);
    under_sudo
        .args(["-c", script])
        .args([binary(), host.run_dir()]);
    assert_fails_with(&under_sudo.envs([CONNECTION]).output().unwrap(), "--force");
    assert!(reaches(&bed, client4(9, 9)));

    assert!(over_ssh(&["block", "198.19.8.0/24"]).status.success());
    assert!(
        over_ssh(&["block", "198.19.9.0/24", "--force"])
            .status
            .success()
    );
    assert!(!reaches(&bed, client4(9, 9)));
}

#[test]
fn a_block_that_cannot_be_saved_holds_and_is_saved_later() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("");
    let obstacle = host.state_dir().join("changes.json.new");
    fs::create_dir(&obstacle).unwrap();
    let output = host.try_throttle(&["block", "198.19.9.9"]);
    assert!(output.status.success() && stderr(&output).contains("would not survive"));
    assert!(!reaches(&bed, client4(9, 9)));

    fs::remove_dir(obstacle).unwrap();
    wait_until("the warning to go", || status(host).warnings.is_empty());
    let saved = fs::read_to_string(host.state_dir().join("changes.json")).unwrap();
    assert!(saved.contains("198.19.9.9"));
}
