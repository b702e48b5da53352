//! The gate names the sources that send the most.

use std::time::Duration;

use throttle::policy::Policy;
use throttle_tests::{CLIENT4, client4, client6, exclusive};

use crate::rig::{Rig, TEN_PACKETS, forge, udp};

#[test]
fn a_few_sources_are_counted_exactly() {
    let rig = Rig::new(TEN_PACKETS);
    rig.passed(&udp(CLIENT4).payload([0; 72]), 4);
    rig.passed_of((0..25).map(|host| udp(client6(1, host)).payload([0; 52])));
    let sources = rig.gate.sources(10).unwrap().sources;
    let rows: Vec<_> = (sources.iter())
        .map(|it| {
            (
                it.source.as_str(),
                it.passed,
                it.dropped,
                it.bytes,
                it.dropped_bytes,
            )
        })
        .collect();
    let expected = [
        ("2001:db8:1000:1::/64", 10, 15, 2500, 1500),
        ("198.18.0.2", 4, 0, 400, 0),
    ];
    assert_eq!(rows, expected);
}

#[test]
fn late_heavy_sources_are_found_among_a_million() {
    let _turn = exclusive();
    let rig = Rig::new("");
    let mut frame = udp(CLIENT4).frame();
    let heavy =
        [(1, 50), (2, 100), (3, 200)].map(|(host, gap)| (udp(client4(0, host)).frame(), gap));
    for number in 0..1_000_000 {
        rig.passes_frame(forge(&mut frame, number));
        for (frame, _) in heavy
            .iter()
            .filter(|(_, gap)| number >= 200_000 && number % gap == 0)
        {
            rig.passes_frame(frame);
        }
    }
    let top = rig.gate.sources(3).unwrap().sources;
    for (source, (name, sent)) in top.iter().zip([
        ("198.19.0.1", 16_000),
        ("198.19.0.2", 8000),
        ("198.19.0.3", 4000),
    ]) {
        assert_eq!(source.source, name);
        assert!((sent - 1000..=sent).contains(&source.packets), "{source:?}");
    }
}

#[test]
fn a_source_is_forgotten_after_a_long_silence() {
    let mut rig = Rig::new("");
    rig.passes(&udp(client4(0, 1)));
    rig.advance(Duration::from_mins(9));
    rig.passes(&udp(client4(0, 2)));
    rig.advance(Duration::from_mins(2));
    rig.gate.tick();
    let sources = rig.gate.sources(10).unwrap().sources;
    let rows: Vec<_> = sources
        .iter()
        .map(|it| (it.source.as_str(), it.idle_seconds))
        .collect();
    assert_eq!(rows, [("198.19.0.2", 120)]);
}

#[test]
fn an_explanation_names_the_rule_that_applies_and_what_it_did() {
    let config = format!(
        "block = [\"198.19.9.0/24\"]\n{TEN_PACKETS}[aggregate]\nunknown_sources = \"99/s\"
        [[override]]\nsources = [\"198.19.0.0/16\"]\npackets = \"3/s\""
    );
    let (rig, policy) = (Rig::new(&config), Policy::parse(&config).unwrap());
    rig.passed(&udp(client4(1, 1)), 5);
    let explain = |address| rig.gate.explain(&policy, address).unwrap().to_string();
    let limited = explain(client4(1, 1));
    for part in [
        "override of 198.19.0.0/16: packets 3/s",
        "an unknown source",
        "3 passed, 2 dropped",
        "for source_packets",
    ] {
        assert!(limited.contains(part), "{limited}");
    }
    assert!(explain(client4(9, 1)).starts_with("Blocked by 198.19.9.0/24."));
}
