//! The files in `0.1.0/` and `4b56fc7/` are as that version and that commit wrote them, with what
//! each printed of them. The second was killed, so that its journal stayed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use throttle_tests::{Daemon, FleetBed, Host, Testbed, repository, wait_until};

use crate::{client, is_blocked};

#[derive(Clone, Copy)]
struct Kept(&'static str);

const FIRST: Kept = Kept("0.1.0");
const SECOND: Kept = Kept("4b56fc7");

impl Kept {
    fn path(self, name: &str) -> PathBuf {
        repository()
            .join("tests/tests/state")
            .join(self.0)
            .join(name)
    }

    fn read(self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Those in the folder and below it, by their paths within it.
    fn files(self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let root = self.path(folder);
        let (mut files, mut paths) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
            } else {
                files.push((
                    path.strip_prefix(&root).unwrap().into(),
                    fs::read(path).unwrap(),
                ));
            }
        }
        files
    }

    fn copy(self, folder: &str, to: &Path) {
        for (name, contents) in self.files(folder) {
            fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
            fs::write(to.join(name), contents).unwrap();
        }
        fs::set_permissions(to, Permissions::from_mode(0o700)).unwrap();
    }

    fn install(self, host: &Host) {
        self.copy("state", &host.state_dir());
        self.copy("run", &host.run_dir());
    }

    #[track_caller]
    fn assert_printed(self, name: &str, now: &str) {
        assert!(holds(&json(now), &json(&self.read(name))), "{name}: {now}");
    }

    /// No etcd runs here, so all that is of the fleet comes from the stored copy.
    fn open(self, host: &Host) -> Daemon {
        self.install(host);
        let daemon = host.start(&self.read("throttle.toml"));
        for _ in 0..2 {
            self.assert_printed(
                "changes-listed.json",
                &host.throttle(&["changes", "--json"]),
            );
            let usage = host.throttle(&["usage", "--json", "--by", "hour"]);
            self.assert_printed("usage-by-hour.json", &usage);
            for address in ["10.1", "20.1", "40.1", "50.1", "60.1"] {
                assert!(is_blocked(host, &format!("198.19.{address}")), "{address}");
            }
            for address in ["10.7", "30.1", "40.9"] {
                assert!(!is_blocked(host, &format!("198.19.{address}")), "{address}");
            }
            wait_until("the fleet's tenant", || {
                client(host).status().unwrap().admission.tenants.len() == 2
            });
            host.throttle(&["restart"]);
        }
        host.throttle(&["undo"]);
        assert!(is_blocked(host, "198.19.30.1"));
        daemon
    }
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Whether they are equal, but for fields that are new.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            (then.iter()).all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[track_caller]
fn assert_no_complaint(daemon: &Daemon) {
    let log = daemon.log();
    for complaint in [
        "starting without",
        "damaged",
        "passed over",
        "has format",
        "cut short",
    ] {
        assert!(!log.contains(complaint), "{complaint}");
    }
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    let bed = Testbed::new();
    let host = &bed.server;
    let daemon = FIRST.open(host);
    assert!(
        host.throttle(&["undo", "7"])
            .contains("set service.api.limit 7")
    );
    assert!(host.throttle(&["block", "::2"]).starts_with("change 11:"));
    assert_no_complaint(&daemon);
}

#[test]
fn a_kept_journal_events_and_incident_open_whole() {
    let bed = Testbed::new();
    let host = &bed.server;
    let daemon = SECOND.open(host);
    SECOND.assert_printed(
        "incident-1.json",
        &host.throttle(&["incidents", "1", "--json"]),
    );
    let (now, then) = (
        host.throttle(&["events", "--json"]),
        SECOND.read("events-listed.jsonl"),
    );
    let [now, then] = [now, then].map(|it| it.lines().map(json).collect::<Vec<_>>());
    assert!(holds(&now[..then.len()].into(), &then.into()));
    assert!(
        host.throttle(&["undo", "133"])
            .contains("set service.api.limit 2")
    );
    assert!(host.throttle(&["block", "::2"]).starts_with("change 136:"));
    assert_no_complaint(&daemon);
}

#[test]
fn a_journal_that_is_cut_short_keeps_its_whole_lines_and_gives_a_warning() {
    let bed = Testbed::new();
    let host = &bed.server;
    SECOND.install(host);
    let journal = SECOND.read("state/changes.journal");
    fs::write(
        host.state_dir().join("changes.journal"),
        &journal[..journal.len() - 10],
    )
    .unwrap();
    let daemon = host.start(&SECOND.read("throttle.toml"));
    // The last line had lifted it.
    assert!(is_blocked(host, "198.19.30.1"));
    let warning = "changes.journal was cut short";
    assert!(host.throttle(&["status"]).contains(warning));
    wait_until("the warning's event", || {
        host.throttle(&["events"]).contains(warning)
    });
    assert!(daemon.log().contains(warning));
}

#[test]
fn a_fleets_kept_keys_open_whole_and_a_new_host_joins_by_them() {
    let bed = FleetBed::new(1, 1);
    bed.with_client(async |mut etcd| {
        for (key, value) in SECOND.files("etcd") {
            let key = format!("/throttle/v1/{}", key.display());
            etcd.put(key, value, None).await.unwrap();
        }
    });
    for command in ["history", "blocks", "usage"] {
        SECOND.assert_printed(
            &format!("fleet-{command}.json"),
            &bed.fleet(&[command, "--json"]),
        );
    }
    assert_eq!(
        bed.fleet(&["show", "1"]),
        SECOND.read("fleet-revision-1.toml")
    );

    let daemon = bed.start(0);
    bed.wait_for_revision(2);
    for address in ["198.19.50.1", "198.19.60.1"] {
        wait_until(address, || is_blocked(&bed.lan.servers[0], address));
    }
    bed.fleet(&["rollback"]);
    bed.wait_for_revision(3);
    assert_no_complaint(&daemon);
}
