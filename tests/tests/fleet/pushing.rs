//! The operator's side, with no daemon.

use std::thread;

use throttle_tests::{CLIENT4, FleetBed, GOLD_POLICY, Host, stdout};

use crate::{assert_fails, assert_has};

fn with_limit(limit: u32) -> String {
    GOLD_POLICY.replace("limit = 100", &format!("limit = {limit}"))
}

#[test]
fn a_push_shows_its_changes_and_rollbacks_walk_back_through_the_history() {
    let bed = FleetBed::new(0, 1);
    assert_fails(
        &bed.try_fleet(&["rollback"]),
        1,
        "no policy has been pushed",
    );
    let first = bed.push(&with_limit(1), &["--expect", "0"]);
    assert_has(&first, "revision 1 is pushed to all hosts");
    assert!(!first.contains("gold-key"), "{first}");
    assert_has(&bed.push(&with_limit(1), &[]), "nothing changes");
    assert_has(
        &bed.push(&with_limit(9), &["--dry-run"]),
        "-limit = 1\n+limit = 9\n",
    );
    bed.push(&with_limit(2), &["--message", "more \x1b[2Jroom"]);
    assert_fails(
        &bed.try_push(&with_limit(3), &["--expect", "1"]),
        1,
        "the latest revision is 2",
    );
    bed.push(&with_limit(3), &[]);

    for limit in [2, 1] {
        bed.fleet(&["rollback"]);
        assert_eq!(bed.fleet(&["show"]), with_limit(limit));
    }
    assert_fails(&bed.try_fleet(&["rollback"]), 1, "replaced no other");
    assert_fails(
        &bed.try_fleet(&["rollback", "99"]),
        1,
        "there is no revision 99",
    );
    assert_has(&bed.fleet(&["rollback", "3"]), "+limit = 3");
    let history = bed.fleet(&["history"]);
    for part in [r"more \u{1b}[2Jroom", "6 (in force)", "back to revision 3"] {
        assert_has(&history, part);
    }
    assert_has(
        &bed.fleet(&["history", "--prefix", "/another"]),
        "no policy",
    );
}

#[test]
fn of_racing_pushes_that_expect_one_revision_only_one_is_written() {
    let bed = &FleetBed::new(0, 1);
    let push = |limit: u32| {
        let file = bed
            .lan
            .client
            .write(&format!("{limit}.toml"), with_limit(limit));
        bed.try_fleet(&["push", file.to_str().unwrap(), "--expect", "0"])
            .status
            .success()
            .then_some(limit)
    };
    let winners: Vec<u32> = thread::scope(|scope| {
        let pushes: Vec<_> = (1..=8)
            .map(|limit| scope.spawn(move || push(limit)))
            .collect();
        pushes
            .into_iter()
            .filter_map(|push| push.join().unwrap())
            .collect()
    });
    assert_eq!(winners.len(), 1, "{winners:?}");
    assert_eq!(bed.fleet(&["show", "1"]), with_limit(winners[0]));
}

#[test]
fn what_could_do_harm_is_refused_and_nothing_is_written() {
    let bed = FleetBed::new(0, 1);
    assert_fails(
        &bed.try_push("[per_source]\npackets = \"-5/s\"", &[]),
        2,
        "policy.toml:2:11: ",
    );
    assert_fails(
        &bed.try_push("[[hook]]\ncommand = [\"/bin/true\"]", &[]),
        2,
        "each host's own file",
    );
    // Random letters shrink by only a quarter.
    let mut random = fastrand::Rng::with_seed(1);
    for mebibytes in [2.3, 4.0] {
        let padded = format!(
            "#{}\n{GOLD_POLICY}",
            (0..(mebibytes * 1_048_576.0) as usize)
                .map(|_| random.alphanumeric())
                .collect::<String>()
        );
        assert_fails(&bed.try_push(&padded, &[]), 1, "--max-request-bytes");
    }
    assert_fails(
        &bed.try_push(GOLD_POLICY, &["--label", "ring=cannary"]),
        1,
        "no live host has ring=cannary",
    );
    assert_fails(
        &bed.try_push("block = [\"198.18.0.0/16\"]", &[]),
        1,
        "cut every host off",
    );
    assert_fails(
        &bed.try_fleet(&["block", &CLIENT4.to_string()]),
        1,
        "cut every host off",
    );
    let mut over_ssh = bed.lan.client.throttle_command(&[
        "fleet",
        "block",
        "192.0.2.0/24",
        "--etcd",
        &bed.etcd[0].url,
    ]);
    let over_ssh = over_ssh.env("SSH_CONNECTION", "192.0.2.7 50000 192.0.2.1 22");
    assert_fails(&over_ssh.output().unwrap(), 1, "your own SSH connection");

    let status = bed.fleet_json(&["status"]);
    assert!(
        status["stable"].is_null() && status["trial"].is_null() && status["blocks"] == 0,
        "{status}"
    );
    assert_has(
        &stdout(&over_ssh.arg("--force").output().unwrap()),
        "block 192.0.2.0/24",
    );
    assert_has(
        &bed.fleet(&["block", "192.0.2.0/24", "--for", "1s"]),
        "with no end",
    );
    bed.push(&format!("#{}\n{GOLD_POLICY}", "-".repeat(1_500_000)), &[]);
}

#[test]
fn a_command_that_cannot_reach_etcd_says_so() {
    let host = Host::new();
    assert_fails(
        &host.try_throttle(&["fleet", "status"]),
        1,
        "name etcd with --etcd",
    );
    let refused = host.try_throttle(&["fleet", "status", "--etcd", "127.0.0.1:2379"]);
    assert_fails(&refused, 1, "http://127.0.0.1:2379: Connection refused");
}

#[test]
fn of_two_blocks_of_one_prefix_the_longer_stands() {
    let bed = FleetBed::new(0, 1);
    let block = |lifetime| bed.fleet(&["block", "192.0.2.0/24", "--for", lifetime]);
    assert_has(&block("1h"), "on every host");
    let standing = bed.fleet_json(&["blocks"]);
    assert_has(&block("1s"), "is blocked already, until");
    assert_eq!(bed.fleet_json(&["blocks"]), standing);
    assert_has(&block("2h"), "on every host");
    assert_has(&bed.fleet(&["block", "192.0.2.0/24"]), "on every host");
    assert_has(&block("3h"), "with no end");
}
