//! `replay` gives the verdicts of the bytecode.

use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use throttle::policy::Policy;
use throttle::replay::Replay;
use throttle_common::gate::Verdict;
use throttle_common::packet::Link;
use throttle_tests::packet::{ACK, FIN, RST, SYN};
use throttle_tests::{Packet, SERVER4, SERVER6, client4, client6};

use crate::rig::{Connection, Rig, SERVER_NEXT, server_for, stranger, syn, tcp, udp};

const EVERY_RULE: &str = r#"
block = ["198.19.3.0/24", "2001:db8:1000:3::/64"]
allow = ["198.19.3.1"]
[per_source]
packets = { rate = "60/s", burst = 4 }
bytes = { rate = "9000B/s", burst = 1500 }
new_connections = { rate = "5/s", burst = 1 }
[per_network]
packets = { rate = "100/s", burst = 4 }
bytes = { rate = "20000B/s", burst = 2000 }
new_connections = { rate = "8/s", burst = 1 }
[aggregate]
unknown_sources = { rate = "150/s", burst = 5 }
new_connections = { rate = "30/s", burst = 2 }
verified = { rate = "50/s", burst = 3 }
control = { rate = "40/s", burst = 4 }
[[port_rule]]
protocol = "udp"
port = 53
packets = { rate = "10/s", burst = 2 }
bytes = { rate = "1000B/s", burst = 600 }
[[override]]
sources = ["198.19.2.0/24"]
packets = "500/s"
"#;

fn arriving(random: &mut Rng, client: IpAddr) -> Vec<u8> {
    let server = server_for(client);
    let payload = vec![0; *random.choice(&[0, 0, 10, 500]).unwrap()];
    let packet = match random.u8(..9) {
        0 => udp(client),
        1 => Packet::udp((client, 53), (server, 53)),
        2 => syn(client),
        3 => tcp(client, 22),
        4 => Packet::icmp(client, server, *random.choice(&[2, 3, 8, 135]).unwrap(), 4),
        5 => Connection(client)
            .inbound()
            .flags(random.u8(..) & (ACK | FIN | RST | SYN)),
        _ => Connection(client).inbound(),
    };
    let packet = packet.payload(payload);
    let mut frame = match random.u8(..20) {
        0 => packet.vlan(0x88a8, 1).vlan(0x8100, 2),
        1 => packet.ipv4_options(&[1; 8]).extension(60, 16),
        2 => packet.fragment(random.u16(..2) * 8, true),
        _ => packet,
    }
    .frame();
    match random.u8(..20) {
        0 => frame.truncate(random.usize(14..=frame.len())),
        1 => {
            let position = random.usize(12..frame.len().min(70));
            frame[position] = random.u8(..);
        }
        _ => {}
    }
    frame
}

#[test]
fn replay_and_the_kernel_agree_under_every_rule() {
    // Only a daemon sets limits on SYNs; every other rule must have had its say.
    assert_eq!(rules_that_drop_alike(EVERY_RULE), Verdict::ALL.len() - 3);
}

/// The kernel takes its lean path here, and `replay` never does.
#[test]
fn replay_and_the_kernel_agree_under_one_rate() {
    let (one_rate, _) = EVERY_RULE.split_once("bytes").unwrap();
    assert!(rules_that_drop_alike(one_rate) >= 3);
}

/// Asserts the same verdict on each packet, and returns how many rules dropped some.
fn rules_that_drop_alike(config: &str) -> usize {
    let rig = Rig::new(config);
    let policy = Policy::parse(config).unwrap();
    let host = [SERVER4.into(), SERVER6.into()];
    let mut replay = Replay::new(&policy, rig.gate.maps().key(), &host);
    let mut random = Rng::with_seed(3);
    for number in 0..40_000 {
        let now_ns = rig.advance(Duration::from_micros(random.u64(..1500)));
        let client = match random.u8(..5) {
            0 => stranger(number),
            1 | 2 => client4(random.u8(..4), random.u8(1..4)),
            _ => client6(random.u16(..4), 1),
        };
        if random.u8(..10) == 0 {
            let answer = Connection(client).outbound().seq(SERVER_NEXT - 1);
            let answer = if random.bool() {
                answer.flags(SYN | ACK)
            } else {
                answer.payload([0])
            };
            rig.send(&answer);
            replay.offer(now_ns, Link::Ethernet, &answer.frame());
            continue;
        }
        let frame = arriving(&mut random, client);
        // Damage can turn the client's address into the host's.
        let sender = throttle_common::packet::parse(&frame[..], Link::Ethernet);
        if sender.is_ok_and(|it| host.contains(&IpAddr::from(it.source).into())) {
            continue;
        }
        let replayed = replay.offer(now_ns, Link::Ethernet, &frame);
        assert_eq!(
            rig.passes_frame(&frame),
            replayed,
            "packet {number}: {frame:02x?}"
        );
    }
    let replayed = replay.finish().reasons;
    for (reason, dropped) in rig.gate.report().reasons {
        let count = replayed.get(reason.as_str()).unwrap_or(&0);
        assert_eq!(*count, dropped.packets, "{reason}");
    }
    replayed.len()
}
