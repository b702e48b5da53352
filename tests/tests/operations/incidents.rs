//! The record of an overload, and its page.

use std::fs;

use throttle::api::incident::{Incident, Party, Summary};
use throttle::demo::{Outcome, RunningLoad, Stream};
use throttle_tests::{Host, Testbed, client4, wait_for};

use crate::support::{API, api_service, assert_fails_with, assert_says, load, roomy_server};

const TENANT: &str =
    "tenant_header = 'X-Key'\n[[tenant]]\nname = 'R&D <lab>'\nkeys = ['hunter2']\n";

/// 100 a second, where a limit of 2 carries 40.
fn surge(bed: &Testbed) -> RunningLoad {
    let stream = Stream::new(100.0, 0.0..600.0)
        .sources([client4(1, 7)])
        .request("GET", "/<b>?token=swordfish")
        .header("X-Key", "hunter2");
    load(stream).start(&bed.client).unwrap()
}

fn list(host: &Host) -> Vec<Summary> {
    serde_json::from_str(&host.throttle(&["incidents", "--json"])).unwrap()
}

fn wait_for_length(host: &Host, seconds: f64) -> Summary {
    wait_for("the incident to go on", || {
        list(host).pop().filter(|it| it.seconds >= seconds)
    })
}

fn page(host: &Host, more: &[&str]) -> String {
    let file = host.dir().join("incident.html");
    host.throttle(&[&["incidents", "1", "--html", file.to_str().unwrap()], more].concat());
    fs::read_to_string(file).unwrap()
}

#[test]
fn an_overload_is_one_record_through_a_restart_and_outlives_the_daemon() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _server = roomy_server(&bed, 50);
    let daemon = bed.start(&format!("{API}limit = 2\n{TENANT}"));
    assert_says(&host.throttle(&["incidents"]), &["No overload"]);
    let _load = surge(&bed);
    let before = wait_for_length(host, 2.0);
    host.throttle(&["restart"]);
    let after = wait_for_length(host, before.seconds + 2.0);
    assert_eq!(
        (after.id, after.started, after.ended),
        (1, before.started, None)
    );
    assert_fails_with(&host.try_throttle(&["incidents", "2"]), "no incident 2");
    let all_refused = api_service(host).refused.total();
    assert!(
        (before.refused + 1..=all_refused).contains(&after.refused),
        "{after:?}"
    );
    daemon.stop();

    let state_dir = host.state_dir();
    let stored = ["--state-dir", state_dir.to_str().unwrap()];
    let json = host.throttle(&[&["incidents", "1", "--json"], &stored[..]].concat());
    let incident: Incident = serde_json::from_str(&json).unwrap();
    assert!(
        incident.summary.ended.is_some() && incident.summary.more_instances >= Some(1),
        "{json}"
    );
    let refused = |parties: &[Party]| (parties[0].refused > 0).then(|| parties[0].name.to_string());
    assert_eq!(refused(&incident.clients).unwrap(), "198.19.1.7");
    assert_eq!(refused(&incident.tenants).unwrap(), "R&D <lab>");

    let page = page(host, &stored);
    assert_says(
        &page,
        &["<svg", "198.19.1.7", "R&amp;D &lt;lab&gt;", "more instance"],
    );
    for absent in ["<b>", "<script", "src=", "href=", "NaN"] {
        assert!(!page.contains(absent), "{absent} is in:\n{page}");
    }
    for secret in ["hunter2", "swordfish"] {
        assert!(!page.contains(secret) && !json.contains(secret));
    }

    let _daemon = host.start_command(&mut host.run_command());
    wait_for("a second incident", || list(host).get(1).cloned());
    assert_eq!(list(host)[0], incident.summary);
    assert_says(&host.throttle(&["events"]), &["see `throttle incidents 1`"]);
}

#[test]
fn a_dry_run_records_what_it_would_have_refused_and_a_crash_keeps_it() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _server = roomy_server(&bed, 50);
    let daemon = bed.start(&format!("dry_run = true\n{API}limit = 2\n"));
    let load = surge(&bed);
    wait_for("the incident to be stored", || {
        fs::read(host.state_dir().join("incidents/1.json")).ok()
    });
    daemon.crash();
    assert_eq!(load.so_far().count(Outcome::BUSY), 0);
    drop(load);

    let _daemon = host.start_command(&mut host.run_command());
    let summary = &list(host)[0];
    assert!(
        summary.dry_run && (1..summary.requests).contains(&summary.refused),
        "{summary:?}"
    );
    assert_says(&host.throttle(&["incidents"]), &["api", "dry run"]);
    let phrases = ["enforcing would have refused", "198.19.1.7"];
    assert_says(&host.throttle(&["incidents", "1"]), &phrases);
    assert_says(&page(host, &[]), &phrases);
}
