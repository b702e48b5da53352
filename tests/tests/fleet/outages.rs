//! etcd is never on the critical path.

use std::fs;

use throttle_tests::{CLIENT4, FleetBed, GOLD_POLICY, REQUESTER, wait_for, wait_until};

use crate::assert_has;

#[test]
fn a_host_catches_up_after_a_partition_in_which_etcd_was_compacted() {
    let bed = FleetBed::new(1, 1);
    let host = &bed.lan.servers[0];
    let _daemons = bed.start_all();
    bed.push(GOLD_POLICY, &[]);
    bed.fleet(&["block", REQUESTER]);
    wait_until("the block", || !bed.is_served(0));

    host.ip(&format!("route add blackhole {CLIENT4}"));
    bed.wait_for_host(0, "to be stale", |fleet| {
        fleet["stale_seconds"].as_f64() > Some(1.0)
    });
    assert_has(&host.throttle(&["status"]), "revision 1, stale for ");
    bed.push(&format!("{GOLD_POLICY}weight = 2"), &[]);
    bed.fleet(&["unblock", REQUESTER]);
    bed.with_client(async |mut client| {
        let latest = client
            .put("/other", "", None)
            .await
            .unwrap()
            .header()
            .unwrap()
            .revision();
        client.compact(latest, None).await.unwrap();
    });
    assert!(!bed.is_served(0));

    host.ip(&format!("route del blackhole {CLIENT4}"));
    bed.wait_for_host(0, "to catch up", |fleet| {
        fleet["revision"] == 2 && fleet["stale_seconds"] == 0.0
    });
    wait_until("the block to lift", || bed.is_served(0));
}

#[test]
fn a_host_starts_from_its_stored_copy_and_keeps_it_when_etcd_returns_empty() {
    let mut bed = FleetBed::new(1, 1);
    let daemon = bed.start_all().remove(0);
    bed.push(&format!("block = ['{REQUESTER}']"), &[]);
    bed.wait_for_revision(1);
    bed.etcd[0].lose_data();
    daemon.stop();
    assert!(bed.is_served(0));

    let host = &bed.lan.servers[0];
    let daemon = bed.start(0);
    assert!(!bed.is_served(0));
    bed.wait_for_host(0, "to say why it is stale", |fleet| {
        fleet["revision"] == 1
            && fleet["stale_seconds"].as_f64() > Some(0.0)
            && fleet["etcd_error"].is_string()
    });

    bed.etcd[0].start_again(&bed.lan.client);
    bed.wait_for_host(0, "to report the loss", |fleet| {
        fleet["policy_error"]
            .to_string()
            .contains("lost the policy")
    });
    assert!(!bed.is_served(0));
    // This is revision 1 again, with another text.
    bed.push(GOLD_POLICY, &[]);
    wait_until("the new policy", || bed.is_served(0));

    daemon.stop();
    for name in ["fleet-policy.json", "fleet-standing.json"] {
        fs::write(host.state_dir().join(name), "{").unwrap();
    }
    let daemon = bed.start(0);
    bed.wait_for_revision(1);
    assert_has(&daemon.log(), "fleet-policy.json is damaged");
}

#[test]
fn the_fleet_carries_on_when_a_cluster_of_three_loses_its_leader() {
    let mut bed = FleetBed::new(3, 3);
    let _daemons = bed.start_all();
    bed.push(GOLD_POLICY, &[]);
    bed.wait_for_revision(1);

    let leads =
        |index: &usize| bed.etcd[*index].metric(&bed.lan.client, "etcd_server_is_leader") > 0.0;
    let leader = wait_for("a leader", || (0..3).find(leads));
    bed.etcd[leader].kill();
    assert!((0..3).all(|host| bed.is_served(host)));

    wait_until("a new leader to take a block", || {
        bed.try_fleet(&["block", REQUESTER]).status.success()
    });
    wait_until("the block", || (0..3).all(|host| !bed.is_served(host)));
    bed.push(&format!("{GOLD_POLICY}weight = 2"), &[]);
    bed.wait_for_all("to be back", |fleet| {
        fleet["revision"] == 2 && fleet["connected"] == true && fleet["hosts"] == 3
    });
}
