//! The files in `0.1.0/` are as that version wrote them, with what it printed of them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use throttle_tests::{Testbed, repository, wait_until};

use crate::{client, is_blocked};

fn kept(name: &str) -> PathBuf {
    repository().join("tests/tests/state/0.1.0").join(name)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    fs::set_permissions(to, Permissions::from_mode(0o700)).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    let bed = Testbed::new();
    let host = &bed.server;
    copy(&kept("state"), &host.state_dir());
    copy(&kept("run"), &host.run_dir());
    let read = |name| fs::read_to_string(kept(name)).unwrap();
    // No etcd runs here, so all that is of the fleet comes from the stored copy.
    let daemon = host.start(&read("throttle.toml"));

    for _ in 0..2 {
        let changes = host.throttle(&["changes", "--json"]);
        assert_eq!(json(&changes), json(&read("changes-listed.json")));
        let usage = host.throttle(&["usage", "--json", "--by", "hour"]);
        assert_eq!(json(&usage), json(&read("usage-by-hour.json")));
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
    assert!(
        host.throttle(&["undo", "7"])
            .contains("set service.api.limit 7")
    );
    assert!(host.throttle(&["block", "::2"]).starts_with("change 11:"));
    let log = daemon.log();
    for complaint in ["starting without", "damaged", "passed over", "has format"] {
        assert!(!log.contains(complaint), "{complaint}");
    }
}
