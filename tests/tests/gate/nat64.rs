//! A client behind NAT64 is the IPv4 source that its address embeds.

use std::net::IpAddr;

use throttle::policy::Policy;
use throttle::replay::{self, Replay};
use throttle_common::packet::Link;

use crate::rig::{Rig, TEN_PACKETS, ip, udp};

fn translated(ipv4: &str) -> IpAddr {
    ip(&format!("64:ff9b::{ipv4}"))
}

#[test]
fn each_has_the_buckets_and_the_name_of_its_ipv4_address() {
    let rig = Rig::new(&format!("{TEN_PACKETS}[per_network]\npackets = \"15/s\""));
    let clients = ["192.0.2.1", "192.0.2.2", "198.51.100.1"];
    assert_eq!(
        clients.map(|it| rig.passed(&udp(translated(it)), 20)),
        [10, 5, 10]
    );
    assert!(!rig.passes(&udp(ip("198.51.100.1"))));
    let top = &rig.gate.sources(1).unwrap().sources[0];
    assert_eq!((top.source.as_str(), top.packets), ("198.51.100.1", 21));
}

#[test]
fn the_longest_prefix_over_either_form_decides() {
    let config = format!(
        "block = [\"192.0.2.0/24\", \"64:ff9b::198.51.100.0/120\"]
        allow = [\"64:ff9b::192.0.2.1\", \"198.51.100.1\"]
        {TEN_PACKETS}[[override]]\nsources = [\"203.0.113.0/24\"]\npackets = \"3/s\""
    );
    let (rig, policy) = (Rig::new(&config), Policy::parse(&config).unwrap());
    for (client, passed, explanation) in [
        ("192.0.2.1", 20, "Allowed"),
        ("192.0.2.2", 0, "Blocked by 192.0.2.0/24"),
        ("198.51.100.1", 20, "Allowed"),
        ("198.51.100.2", 0, "Blocked by 64:ff9b::"),
        ("203.0.113.1", 3, "Per source, by the override"),
    ] {
        assert_eq!(rig.passed(&udp(translated(client)), 20), passed, "{client}");
        let explained = rig.gate.explain(&policy, translated(client)).unwrap();
        assert!(explained.applies[0].starts_with(explanation), "{explained}");
        assert_eq!(explained.source, client);
    }
    assert!(rig.passes(&udp(ip("198.51.100.2"))));
}

#[test]
fn its_connections_are_verified() {
    let rig = Rig::new(TEN_PACKETS);
    let connection = rig.connect(translated("192.0.2.1"));
    rig.passed(&udp(ip("192.0.2.1")), 20);
    assert!(rig.passes(&connection.inbound().payload("data")));
}

#[test]
fn replay_lists_each_as_a_source() {
    let mut replay = Replay::new(&Policy::default(), replay::KEY, &[]);
    let clients = ["192.0.2.1", "192.0.2.2"];
    for client in clients {
        replay.offer(1, Link::Ethernet, &udp(translated(client)).frame());
    }
    let sources = replay.finish().sources;
    assert_eq!(
        sources.iter().map(|it| &it.source).collect::<Vec<_>>(),
        clients
    );
}
