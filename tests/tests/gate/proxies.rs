//! Limits meant for one client spare a proxy, which speaks for many.

use throttle::policy::Policy;
use throttle_tests::{client4, client6};

use crate::rig::{Rig, TEN_PACKETS, syn, udp};

const PROXIES: &str =
    "proxies = [\"198.19.1.0/28\"]\npassthrough_proxies = [\"2001:db8:1000:1::1\"]\n";

#[test]
fn no_rate_for_one_client_touches_a_proxy_or_is_used_up_by_one() {
    let mut rig = Rig::new("");
    for limit in [
        "[per_source]\npackets = \"1/s\"",
        "[per_source]\nbytes = \"60B/s\"",
        "[per_source]\nnew_connections = \"1/s\"",
        "[per_network]\npackets = \"1/s\"",
        "[per_network]\nbytes = \"60B/s\"",
        "[per_network]\nnew_connections = \"1/s\"",
        "[[port_rule]]\nprotocol = \"tcp\"\nport = 8080\npackets = \"1/s\"",
        "[[override]]\nsources = [\"0.0.0.0/0\", \"::/0\"]\npackets = \"1/min\"",
    ] {
        rig.configure(&format!("{PROXIES}{limit}"));
        let sources = [client4(1, 1), client6(1, 1), client4(1, 99), client6(1, 2)];
        assert_eq!(
            sources.map(|it| rig.passed(&syn(it), 50)),
            [50, 50, 1, 1],
            "{limit}"
        );
    }
}

#[test]
fn blocks_aggregates_and_an_override_of_its_own_still_hold() {
    let config = format!(
        "{PROXIES}block = [\"198.19.1.3\"]\n{TEN_PACKETS}bytes = \"100B/s\"
        [aggregate]\nnew_connections = \"30/s\"
        [[override]]\nsources = [\"198.19.1.2\"]\npackets = \"20/s\""
    );
    let rig = Rig::new(&config);
    assert_eq!(
        [1, 2, 3].map(|it| rig.passed(&udp(client4(1, it)), 50)),
        [50, 20, 0]
    );
    assert_eq!(rig.passed(&syn(client4(1, 1)), 50), 30);
    let explained = rig
        .gate
        .explain(&Policy::parse(&config).unwrap(), client4(1, 2));
    let text = explained.unwrap().to_string();
    assert!(
        text.contains("It is a proxy") && text.contains("packets 20/s"),
        "{text}"
    );
    assert!(!text.contains("bytes"), "{text}");
}
