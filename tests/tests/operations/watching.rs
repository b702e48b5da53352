//! A dry run, `status`, `events`, `explain` and the level.

use std::fs::{self, File};

use throttle::api::{Event, EventKind};
use throttle::demo::{Outcome, Stream};
use throttle_tests::{Process, Testbed, client4, wait_for, wait_until};

use crate::support::{API, api_service, assert_says, burst, http, load, reaches, roomy_server};

#[test]
fn a_dry_run_counts_and_passes_everything_until_it_is_turned_off() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.configure(&format!("block = [\"198.19.9.9\"]\n{API}limit = 2\n"));
    let _daemon = host.start_command(host.run_command().arg("--dry-run"));
    let _server = roomy_server(&bed, 300);
    let results = burst(&bed, client4(1, 1));
    assert_eq!(
        results.count(Outcome::OK),
        results.records.len(),
        "{results}"
    );
    assert!(reaches(&bed, client4(9, 9)));
    wait_until("a verdict", || api_service(host).would_refuse.busy > 0);
    assert_eq!(api_service(host).refused.total(), 0);
    let phrases = ["DRY RUN", "would have refused", "would have dropped 1"];
    wait_until("the gate's count", || {
        host.throttle(&["status"]).contains(phrases[2])
    });
    assert_says(&host.throttle(&["status"]), &phrases);

    host.throttle(&["set", "dry_run", "false"]);
    let explain = |address| host.throttle(&["explain", address]);
    let counted = [" 0 refused", "as refusals", "A dry run last counted"];
    assert_says(&explain("198.19.1.1"), &counted);
    let counted = [" 0 dropped", "counted 1 as drops", "only counted"];
    assert_says(&explain("198.19.9.9"), &counted);
    assert!(burst(&bed, client4(2, 1)).count(Outcome::BUSY) > 0);
    assert!(!reaches(&bed, client4(9, 9)));
    assert_says(&host.throttle(&["status"]), &["overrides the dry run"]);

    assert_says(&explain("198.19.2.1"), &["It was last refused"]);
    assert!(!explain("198.19.2.1").contains("dry run"));
    let both = [" 1 dropped", "counted 1 as drops", "The last drop"];
    assert_says(&explain("198.19.9.9"), &both);
    let columns = ["DROPPED  WOULD DROP", "REFUSED  WOULD REFUSE"];
    assert_says(&host.throttle(&["sources"]), &columns);
    let senders = http(host, "GET /v1/sources", "").1;
    let clients = senders["clients"].as_array().unwrap().iter();
    let mut clients: Vec<_> = clients
        .map(|it| {
            (
                it["client"].as_str().unwrap(),
                it["refused"] != 0,
                it["would_refuse"] != 0,
            )
        })
        .collect();
    clients.sort_unstable();
    assert_eq!(
        clients,
        [("198.19.1.1", false, true), ("198.19.2.1", true, false)]
    );
}

#[test]
fn explain_says_what_applies_to_a_client_and_why_it_was_refused() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start(&format!(
        "[per_source]\npackets = \"5000/s\"\n{API}tenant_header = \"X-Api-Key\"\n\
         [[tenant]]\nname = \"free\"\nsources = [\"198.19.1.0/24\"]\nkeys = [\"hunter2\"]\n\
         requests = \"2/min\"\n"
    ));
    let _server = roomy_server(&bed, 1);
    assert!(burst(&bed, client4(1, 1)).count(Outcome::OVER_QUOTA) > 0);
    let explained = host.throttle(&["explain", "198.19.1.1"]);
    assert_says(&explained, &["free", "5000/s", "over a quota", "api"]);
    let everything = explained + &host.throttle(&["status", "--json"]);
    assert!(!everything.contains("hunter2"));

    host.throttle(&["block", "198.19.9.0/24"]);
    assert_says(
        &host.throttle(&["explain", "198.19.9.9"]),
        &["198.19.9.0/24", "no refusal"],
    );
}

#[test]
fn an_overload_shows_in_the_events_with_its_figures_and_in_the_level() {
    let bed = Testbed::new();
    let host = &bed.server;
    let level = "[[level]]\nname = \"lean\"\nenter = \"150%\"\nleave = \"70%\"\nhold = \"1s\"\n";
    let _daemon = bed.start(&format!("{API}limit = 2\n{level}"));
    let level_file = || fs::read_to_string(host.run_dir().join("level")).unwrap();
    assert_eq!(level_file(), "0 normal\n");
    let followed = host.dir().join("events.json");
    let mut follow = host.throttle_command(&["events", "--follow", "--json"]);
    let _follower = Process::spawn(follow.stdout(File::create(&followed).unwrap()));
    let seen = |kind| {
        let lines = fs::read_to_string(&followed).unwrap();
        let events = lines.lines().flat_map(serde_json::from_str::<Event>);
        events
            .filter(|event| event.kind == kind)
            .collect::<Vec<_>>()
    };

    let _server = roomy_server(&bed, 50);
    let crowd = (1..=100).map(|network| client4(network, 1));
    let surge = load(Stream::new(200.0, 0.0..60.0).sources(crowd));
    let running = surge.start(&bed.client).unwrap();
    let shedding = wait_for("shedding", || seen(EventKind::Shedding).into_iter().next());
    assert!(shedding.subject == "api" && !shedding.figures.is_empty());
    wait_until("the level to rise", || level_file() == "1 lean\n");
    assert_eq!(http(host, "GET /v1/level", "").1["name"], "lean");
    assert_says(
        &host.throttle(&["status"]),
        &["srv0", "xdp", "8080/http", "lean"],
    );
    drop(running);
    wait_until("the level to fall", || level_file() == "0 normal\n");
    assert_says(
        &host.throttle(&["events"]),
        &["started", "shedding api", "level"],
    );

    host.throttle(&["restart"]);
    wait_until("the follower to follow", || {
        seen(EventKind::Started).len() == 2
    });
    assert_eq!(seen(EventKind::Shedding).first(), Some(&shedding));
    let followed = seen(EventKind::Shedding).len();
    let kept = host.throttle(&["events"]).matches("shedding api").count();
    assert_eq!(kept, followed, "a restart keeps events, and repeats none");
}
