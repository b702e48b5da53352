//! The policies and packets that the gate is timed with.

use std::net::IpAddr;
use std::sync::Arc;

use throttle::policy::{ListFiles, Policy};
use throttle_tests::packet::SYN;
use throttle_tests::{Packet, SERVER4};

use crate::programs::scatter;

pub const MANY: u32 = 131_072;

pub const ONE_RATE: &str = "[per_source]\npackets = { rate = \"1000/s\", burst = 100 }";
const EVERYTHING: &str = r#"
block = ["192.0.2.0/24"]
allow = ["192.0.2.1"]
[per_source]
packets = "1000/s"
bytes = "100Mbit/s"
new_connections = "1000/s"
connections = 200
[per_network]
packets = "100000/s"
bytes = "1Gbit/s"
new_connections = "100000/s"
[aggregate]
unknown_sources = "10000000/s"
new_connections = "10000000/s"
verified = "10000000/s"
[[port_rule]]
protocol = "tcp"
port = 8080
packets = "1000/s"
[[override]]
sources = ["203.0.113.0/24"]
packets = "5000/s"
"#;

pub struct Case {
    pub name: &'static str,
    pub policy: Policy,
    pub packet: Packet,
    /// Multiples of xdp-filter, for one source and for [`MANY`].
    pub goals: [f64; 2],
    /// They hold on a machine whose empty program takes 12 ns, and on one where it takes 38.
    pub floors: [f64; 2],
}

pub fn cases() -> Vec<Case> {
    let case = |name, policy, packet, goals, floors| Case {
        name,
        policy,
        packet,
        goals,
        floors,
    };
    let blocked = format!("block = [\"{}\"]", scatter(1));
    let capped = format!("{ONE_RATE}\n[aggregate]\nunknown_sources = \"10000/s\"");
    let files = million();
    let listed = |config| {
        let mut policy = parse(config);
        policy.lists.files = Arc::clone(&files);
        policy
    };
    vec![
        case("no rule", parse(""), udp(), [1.0, 1.0], [1.2, 1.3]),
        case(
            "one blocked address",
            parse(&blocked),
            udp(),
            [1.0, 1.0],
            [1.5, 1.45],
        ),
        case("one rate", parse(ONE_RATE), udp(), [1.3, 1.8], [1.8, 2.0]),
        case(
            "one rate of 10/s",
            parse("[per_source]\npackets = \"10/s\""),
            syn(),
            [1.3, 3.0],
            [2.0, 5.0],
        ),
        case(
            "unknown_sources",
            parse(&capped),
            syn(),
            [2.0, 3.5],
            [2.5, 3.5],
        ),
        case(
            "a million prefixes",
            listed(""),
            syn(),
            [2.0, 4.0],
            [1.6, 2.2],
        ),
        case(
            "every rule",
            parse(EVERYTHING),
            syn(),
            [3.0, 7.0],
            [2.7, 6.7],
        ),
        case(
            "every rule and the million",
            listed(EVERYTHING),
            syn(),
            [4.0, 10.0],
            [2.8, 9.0],
        ),
    ]
}

/// The sources that follow the first [`MANY`].
pub fn million() -> Arc<ListFiles> {
    let address = |number| IpAddr::from(scatter(MANY + number)).into();
    let mut block: Vec<_> = (1..=1_000_000).map(address).collect();
    block.sort_unstable();
    Arc::new(ListFiles {
        block,
        allow: Vec::new(),
    })
}

pub fn parse(config: &str) -> Policy {
    Policy::parse(config).unwrap()
}

pub fn udp() -> Packet {
    Packet::udp((scatter(1), 4000), (SERVER4, 8080)).payload([0; 18])
}

pub fn ack() -> Packet {
    Packet::tcp((scatter(1), 4000), (SERVER4, 8080))
}

pub fn syn() -> Packet {
    ack().flags(SYN)
}
