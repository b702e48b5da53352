#![no_main]

use std::sync::LazyLock;

use throttle::policy::Policy;
use throttle::replay::Replay;
use throttle_common::hash::Key;
use throttle_common::packet::{self, Link};

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let config = r#"
        interfaces = ["eth0"]
        block = ["128.0.0.0/2", "8000::/2"]
        [per_source]
        packets = "1000/s"
        bytes = "1MB/s"
        new_connections = "10/s"
        connections = 2
    "#;
    Policy::parse(config).expect("a valid config")
});

thread_local! {
    static GATE: std::cell::RefCell<(Replay, u64)> =
        (Replay::new(&POLICY, Key([3, 5, 7, 11]), &[]), 0).into();
}

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    if let Some(plain) = packet::parse_plain_ipv4(frame).or(packet::parse_plain_ipv6(frame)) {
        assert_eq!(packet::parse(frame, Link::Ethernet), Ok(plain));
    }
    for link in [Link::Ethernet, Link::Ip] {
        if let Ok(packet) = packet::parse(frame, link) {
            assert!(packet.ip_offset < packet.transport_offset);
            assert!(packet.transport_length() <= packet.ip_length);
        }
        GATE.with_borrow_mut(|(gate, now_ns)| {
            *now_ns += 1000;
            gate.offer(*now_ns, link, frame);
        });
    }
});
