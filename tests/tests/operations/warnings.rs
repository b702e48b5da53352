//! A warning about the policy reads the same in `check`, on `reload` and in `status`.

use throttle_tests::{Testbed, stderr};

use crate::support::status;

#[test]
fn a_warning_shows_in_check_on_reload_and_in_status_until_it_is_fixed() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.ip("route add 203.0.113.0/24 via 198.18.0.200");
    let _daemon = bed.start("");
    let said_everywhere = |config: &str| {
        host.configure(config);
        let checked = host.try_throttle(&["check", host.config_path().to_str().unwrap()]);
        let reloaded = host.try_throttle(&["reload"]);
        [
            stderr(&checked),
            stderr(&reloaded),
            status(host).warnings.join("\n"),
        ]
    };
    for (block, named, fix) in [
        (
            "198.18.0.0/15",
            "198.18.0.0/15 holds this host's own network 198.18.0.0/24",
            "198.18.0.0/24",
        ),
        (
            "2001:db8::/32",
            "own network 2001:db8::/64",
            "2001:db8::/64",
        ),
        ("198.18.0.0/31", "own address 198.18.0.1", "198.18.0.1"),
        ("198.18.0.192/26", "own router 198.18.0.200", "198.18.0.200"),
    ] {
        let config = format!("block = '{block}'");
        for said in said_everywhere(&config) {
            assert!(
                said.contains(named) && said.lines().count() == 1,
                "{block}: {said}"
            );
        }
        assert_eq!(
            said_everywhere(&format!("{config}\nallow = '{fix}'")),
            [""; 3],
            "{block}"
        );
    }
}

#[test]
fn a_block_that_does_less_than_it_says_tells_why() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("allow = '198.19.1.0/24'\nallow_wins = true");
    let said = |args: &[&str]| stderr(&host.try_throttle(&[&["block"], args].concat()));
    assert_eq!(said(&["198.19.2.1"]), "");
    assert!(
        said(&["198.19.2.1", "--for", "1h"]).contains("a longer block of 198.19.2.1/32 stands")
    );
    assert!(said(&["198.19.1.1"]).contains("has no effect: 198.19.1.0/24 is allowed"));
    assert!(said(&["203.0.113.7/8"]).contains("means all of 203.0.0.0/8"));
}
