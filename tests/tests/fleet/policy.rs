//! What hosts make of the fleet's policy.

use serde_json::{Value, json};
use throttle::fleet::revisions::pack;
use throttle_tests::{FleetBed, GOLD_POLICY, REQUESTER, wait_until};

use crate::assert_has;

/// A field of each live host, as `fleet status` has it.
fn column(bed: &FleetBed, pointer: &str) -> Value {
    let status = bed.fleet_json(&["status"]);
    let hosts = status["hosts"].as_array().unwrap().iter();
    hosts
        .map(|host| host.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

#[track_caller]
fn wait_for_column(bed: &FleetBed, pointer: &str, expected: &Value) {
    wait_until(&format!("{pointer} to be {expected}"), || {
        column(bed, pointer) == *expected
    });
}

#[test]
fn a_policy_reaches_a_labelled_subset_then_all_and_lies_under_each_hosts_file() {
    let bed = FleetBed::new(3, 1);
    let own = [
        "labels = { ring = 'canary', zone = 'a' }",
        "labels = { zone = 'a' }",
        "[[service]]\nname = 'api'\nport = 8080\nlimit = 7",
    ];
    let start = |(index, own): (usize, &&str)| {
        bed.lan.servers[index].start(&format!("{}host = 'web{index}'\n{own}", bed.table()))
    };
    let mut daemons: Vec<_> = own.iter().enumerate().map(start).collect();

    bed.push(GOLD_POLICY, &[]);
    wait_for_column(&bed, "/limits/0/limit", &json!([100, 100, 7]));
    assert_eq!(column(&bed, "/host"), json!(["web0", "web1", "web2"]));
    assert_eq!(column(&bed, "/version")[0], env!("CARGO_PKG_VERSION"));

    let blocking = format!("block = ['{REQUESTER}']\n{GOLD_POLICY}");
    let served = || [0, 1, 2].map(|host| bed.is_served(host));
    bed.push(&blocking, &["--label", "ring=canary", "--label", "zone=a"]);
    wait_for_column(&bed, "/revision", &json!([2, 1, 1]));
    assert_eq!(served(), [false, true, true]);
    // With no --etcd, a command goes where its host's daemon does.
    let status = bed.lan.servers[1].throttle(&["fleet", "status"]);
    assert_has(
        &status,
        "trial: revision 2, on 1 of 1 hosts with ring=canary,zone=a",
    );
    assert_has(&status, "api=100");

    assert_has(&bed.fleet(&["rollback"]), "ends the trial of revision 2");
    bed.wait_for_revision(3);
    assert_eq!(served(), [true; 3]);
    bed.push(&blocking, &[]);
    bed.wait_for_revision(4);
    assert_eq!(served(), [false; 3]);

    daemons.pop().unwrap().crash();
    bed.lan.servers[1].configure("");
    bed.lan.servers[1].throttle(&["reload"]);
    wait_for_column(&bed, "/host", &json!(["web0"]));
    assert_eq!(
        served(),
        [false, true, false],
        "only a host that leaves drops the policy"
    );
    assert!(bed.standing(1).is_null());
}

#[test]
fn a_host_that_cannot_apply_a_policy_keeps_its_last_says_why_and_still_takes_blocks() {
    let bed = FleetBed::new(2, 1);
    let clashing = format!("{}[[service]]\nname = 'own'\nport = 9000", bed.table());
    let _daemons = [
        bed.lan.servers[0].start(&bed.table()),
        bed.lan.servers[1].start(&clashing),
    ];
    bed.push(GOLD_POLICY, &[]);
    bed.wait_for_revision(1);

    bed.push(
        &format!("{GOLD_POLICY}[[service]]\nname = 'new'\nport = 9000"),
        &[],
    );
    wait_until("the refusal in the fleet's status", || {
        bed.fleet(&["status"]).contains("port `9000` is taken")
    });
    bed.wait_for_host(0, "to run revision 2", |fleet| fleet["revision"] == 2);
    assert_eq!(bed.standing(1)["revision"], 1);
    assert_has(
        &bed.lan.servers[1].throttle(&["status"]),
        "cannot apply revision 2",
    );

    bed.fleet(&["block", REQUESTER]);
    wait_until("the block", || !bed.is_served(0) && !bed.is_served(1));
    assert_has(&bed.fleet(&["blocks"]), REQUESTER);
    bed.fleet(&["unblock", "198.18.1.0/24"]);
    wait_until("the block to lift", || bed.is_served(0) && bed.is_served(1));
    bed.fleet(&["block", REQUESTER, "--for", "3s"]);
    wait_until("the timed block", || !bed.is_served(1));
    wait_until("the timed block to end", || bed.is_served(1));

    bed.lan.servers[1].configure(&bed.table());
    bed.lan.servers[1].throttle(&["reload"]);
    bed.wait_for_host(1, "to try again", |fleet| {
        fleet["revision"] == 2 && fleet["policy_error"].is_null()
    });
}

#[test]
fn keys_written_behind_the_commands_back_run_no_command_and_read_no_file() {
    let bed = FleetBed::new(1, 1);
    let host = &bed.lan.servers[0];
    let _daemons = bed.start_all();
    bed.push(GOLD_POLICY, &[]);
    bed.wait_for_revision(1);
    let put = |key: &str, value: Vec<u8>| {
        bed.with_client(async move |mut client| {
            client
                .put(format!("/throttle/v1/{key}"), value, None)
                .await
                .unwrap();
        });
    };

    let (list, witness) = (
        host.write("list.txt", REQUESTER),
        host.dir().join("witness"),
    );
    let mut head = bed.fleet_json(&["status"]);
    for (number, config) in (2..).zip([
        format!("block_files = ['{}']", list.display()),
        format!("[[hook]]\ncommand = ['touch', '{}']", witness.display()),
        format!(
            "{}user = 'root'\npassword_file = '{}'",
            bed.table(),
            list.display()
        ),
        "#".repeat(20 << 20),
    ]) {
        head["stable"]["number"] = json!(number);
        put(&format!("configs/{number:010}"), pack(&config).unwrap());
        put("live/head", head.to_string().into());
        let refusal = format!("cannot apply revision {number}");
        bed.wait_for_host(0, "to refuse it", |fleet| {
            fleet["policy_error"].to_string().contains(&refusal)
        });
    }
    put(
        "live/blocks/x",
        json!({"kind": "set", "key": "dry_run", "value": "true"})
            .to_string()
            .into(),
    );
    put("live/tally", "nonsense".into());
    put("live/head", "nonsense".into());
    bed.wait_for_host(0, "to name the damage", |fleet| {
        fleet["policy_error"].to_string().contains("is damaged")
    });

    assert!(bed.is_served(0) && !witness.exists());
    assert_eq!(
        (&bed.standing(0)["revision"], &host.status()["dry_run"]),
        (&json!(1), &json!(false))
    );
}

/// Version 0.1 reads and writes only the head and the numbered configs.
#[test]
fn hosts_and_commands_that_know_no_copy_of_the_config_share_the_fleet() {
    let bed = FleetBed::new(1, 1);
    let _daemons = bed.start_all();
    bed.push(GOLD_POLICY, &[]);
    bed.wait_for_revision(1);
    let mut head = bed.fleet_json(&["status"]);
    head["stable"]["number"] = json!(2);
    bed.with_client(async move |mut client| {
        let stored = client
            .get("/throttle/v1/configs/0000000001", None)
            .await
            .unwrap();
        assert_eq!(stored.kvs()[0].value(), pack(GOLD_POLICY).unwrap());
        let blocking = pack(&format!("block = ['{REQUESTER}']")).unwrap();
        client
            .put("/throttle/v1/configs/0000000002", blocking, None)
            .await
            .unwrap();
        client
            .put("/throttle/v1/live/head", head.to_string(), None)
            .await
            .unwrap();
    });
    bed.wait_for_revision(2);
    assert!(!bed.is_served(0));
}
