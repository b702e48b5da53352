//! Thousands of run-time blocks, as a script makes them.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};
use throttle::api::{Outcome, RecordedChange};
use throttle::policy::Change;
use throttle_tests::{Daemon, Testbed};

use crate::{client, is_blocked};

const MANY: u32 = 3500;

fn block(number: u32) -> Change {
    Change::Block {
        prefix: IpAddr::from(Ipv4Addr::from(0x0a00_0000 + number)).into(),
        expires: None,
    }
}

fn bytes_written(daemon: &Daemon) -> usize {
    let counts = fs::read_to_string(format!("/proc/{}/io", daemon.id())).unwrap();
    let written = counts.lines().find_map(|line| line.strip_prefix("wchar: "));
    written.unwrap().parse().unwrap()
}

#[test]
fn one_more_block_writes_only_itself_and_outlives_a_crash() {
    let bed = Testbed::new();
    let host = &bed.server;
    bed.start("").stop();
    let list: Vec<_> = (1..=MANY)
        .map(|id| json!({ "id": id, "made": "2026-01-01T00:00:00Z", "change": block(id) }))
        .collect();
    let file = host.state_dir().join("changes.json");
    let content = json!({ "last_id": MANY, "list": list, "displacements": [] });
    fs::write(
        &file,
        json!({ "version": 1, "content": content }).to_string(),
    )
    .unwrap();

    let daemon = bed.start("");
    let api = client(host);
    let mut costs: Vec<_> = (MANY + 1..=MANY + 11)
        .map(|number| {
            let before = bytes_written(&daemon);
            api.post::<Outcome>("/v1/changes", &block(number)).unwrap();
            bytes_written(&daemon) - before
        })
        .collect();
    costs.sort_unstable();
    assert!(costs[5] < 20_000, "{costs:?}");
    host.throttle(&["unblock", "10.0.0.5"]);
    let listed = || api.get::<Vec<RecordedChange>>("/v1/changes").unwrap();
    let before = listed();

    daemon.crash();
    let _daemon = bed.start("");
    assert_eq!(
        client(host)
            .get::<Vec<RecordedChange>>("/v1/changes")
            .unwrap(),
        before
    );
    assert!(is_blocked(host, "10.0.13.183") && !is_blocked(host, "10.0.0.5"));

    // The binary that a restart runs may be an older one, which reads only this file.
    host.throttle(&["block", "10.9.9.8"]);
    host.throttle(&["block", "10.9.9.9"]);
    host.throttle(&["restart"]);
    let stored: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(
        stored["content"]["list"].as_array().unwrap().len(),
        before.len() + 2
    );
}
