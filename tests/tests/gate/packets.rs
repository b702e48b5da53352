//! No shape of packet gets around the bucket of its source.

use std::time::Duration;

use aya::TestRunOptions;
use throttle_tests::packet::SYN;
use throttle_tests::{CLIENT4, CLIENT6, Packet, SERVER4, SERVER6, client4, client6};

use crate::rig::{Rig, TC_SHOT, TC_UNSPEC, TEN_PACKETS, XDP_PASS, ip, server_for, syn, tcp, udp};

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const AUTHENTICATION: u8 = 51;
const DESTINATION: u8 = 60;

/// The same packet, in each way that leaves its transport header in reach.
fn disguises(packet: &Packet, is_ipv4: bool) -> Vec<Packet> {
    let plain = || packet.clone();
    let mut all = vec![
        plain().vlan(0x8100, 7),
        plain().vlan(0x88a8, 7).vlan(0x8100, 8),
        plain().fragment(0, true),
    ];
    if is_ipv4 {
        all.push(plain().ipv4_options(&[1; 40]));
    } else {
        let chain = [
            (HOP_BY_HOP, 8),
            (DESTINATION, 512),
            (ROUTING, 24),
            (AUTHENTICATION, 16),
        ];
        all.push((chain.into_iter()).fold(plain(), |it, (kind, size)| it.extension(kind, size)));
    }
    all
}

fn buried(packet: Packet) -> Packet {
    (0..20).fold(packet, |it, _| it.extension(DESTINATION, 8))
}

fn later_fragment(source: std::net::IpAddr, payload: [u8; 8]) -> Packet {
    (Packet::raw(source, server_for(source), 6).fragment(1480, false)).payload(payload)
}

#[test]
fn tags_options_and_extension_headers_share_the_bucket() {
    let rig = Rig::new(TEN_PACKETS);
    for source in [CLIENT4, CLIENT6] {
        for disguised in disguises(&udp(source), source.is_ipv4()) {
            rig.advance(Duration::from_secs(1));
            assert_eq!(rig.passed(&udp(source), 4), 4);
            assert_eq!(rig.passed(&disguised, 20), 6, "{disguised:?}");
        }
    }
}

#[test]
fn a_disguised_syn_is_still_a_new_connection() {
    let rig = Rig::new("[per_source]\nnew_connections = \"5/s\"");
    let mut syns = [
        disguises(&syn(CLIENT4), true),
        disguises(&syn(CLIENT6), false),
    ]
    .concat();
    syns.push(buried(syn(CLIENT6)));
    for disguised in syns {
        rig.advance(Duration::from_secs(1));
        assert_eq!(rig.passed(&disguised, 20), 5, "{disguised:?}");
    }
    assert_eq!(rig.passed(&tcp(CLIENT4, 80), 20), 20);
}

#[test]
fn padding_does_not_pass_for_the_flags_of_a_split_header() {
    let rig = Rig::new("[per_source]\nnew_connections = \"5/s\"");
    let ports = [0x9c, 0x40, 0, 80, 0, 0, 0, 0];
    let mut frame = Packet::raw(CLIENT4, SERVER4, 6)
        .fragment(0, true)
        .payload(ports)
        .frame();
    frame.resize(60, 0x10);
    assert_eq!((0..20).filter(|_| rig.passes_frame(&frame)).count(), 5);
}

#[test]
fn endless_extension_headers_are_charged_and_blocked() {
    let rig = Rig::new(&format!(
        "block = [\"2001:db8:1000:7::/64\"]\n{TEN_PACKETS}"
    ));
    assert_eq!(rig.passed(&buried(udp(CLIENT6)), 20), 10);
    assert!(!rig.passes(&udp(CLIENT6)));
    assert!(!rig.passes(&buried(udp(client6(7, 1)))));
}

#[test]
fn a_frame_under_more_tags_than_are_read_passes_only_while_there_is_no_rule() {
    let hidden = udp(CLIENT4).vlan(0x8100, 0).vlan(0x8100, 0).vlan(0x8100, 0);
    let mut rig = Rig::new("");
    assert!(rig.passes(&hidden));
    rig.configure(TEN_PACKETS);
    assert!(!rig.passes(&hidden));
    assert_eq!(rig.dropped_for("unreadable"), 1);
}

#[test]
fn a_header_that_overlaps_its_ports_cannot_pose_as_an_exempt_one() {
    const VERSION_AND_LENGTH: usize = 14;
    let rig = Rig::new(TEN_PACKETS);
    for words in 0..5 {
        let mut frame = tcp(CLIENT4, 22).frame();
        frame[VERSION_AND_LENGTH] = 0x40 | words;
        assert!(!rig.passes_frame(&frame));
    }
    assert_eq!(rig.dropped_for("unreadable"), 5);
}

#[test]
fn a_later_fragment_is_charged_and_its_payload_is_not_read_as_ports() {
    let rig = Rig::new(&format!("{TEN_PACKETS}new_connections = \"1/s\""));
    for source in [CLIENT4, CLIENT6] {
        let like_ssh = [0, 22, 0, 22, 0, 0, 0, 0];
        assert_eq!(rig.passed(&later_fragment(source, like_ssh), 20), 10);
        assert!(!rig.passes(&udp(source)));
    }
}

/// Runs the gate at TC on one packet that stands for segments of 1,400 bytes.
fn aggregate_passes(rig: &Rig, segments: usize) -> bool {
    const GSO_SIZE_OFFSET: usize = 176;
    let mut context = [0; 192];
    context[GSO_SIZE_OFFSET..][..4].copy_from_slice(&1400u32.to_ne_bytes());
    let frame = tcp(CLIENT4, 80).payload(vec![0; 1400 * segments]).frame();
    let options = TestRunOptions {
        data_in: Some(&frame),
        ctx_in: Some(&context),
        ..TestRunOptions::new()
    };
    let program = rig.kernel.program("gate_tc_ethernet").unwrap();
    program.run_with(options).unwrap().return_value == TC_UNSPEC
}

/// The verdict on a frame whose first buffer ends after `linear` bytes.
fn run_split(rig: &Rig, program: &str, frame: &[u8], linear: usize) -> u32 {
    let (context_size, data_end_offset) = if program == "gate_xdp" {
        (24, 4)
    } else {
        (192, 80)
    };
    let mut context = vec![0; context_size];
    context[data_end_offset..][..4].copy_from_slice(&(linear as u32).to_ne_bytes());
    let options = TestRunOptions {
        data_in: Some(frame),
        ctx_in: Some(&context),
        ..TestRunOptions::new()
    };
    let result = rig.kernel.program(program).unwrap().run_with(options);
    result
        .expect("this needs a kernel whose test run can split a frame")
        .return_value
}

#[test]
fn rules_apply_wherever_the_first_buffer_ends() {
    let rig = Rig::new(
        "block = ['198.19.1.1', '2001:db8:1000:1::/64']\n[per_source]\nnew_connections = { rate = '1/s', burst = 1 }",
    );
    for (client, blocked) in [(CLIENT4, client4(1, 1)), (CLIENT6, client6(1, 1))] {
        assert!(rig.passes(&syn(client)));
        for (packet, passes) in [
            (tcp(client, 80), true),
            (tcp(client, 22).flags(SYN), true),
            (syn(client), false),
            (tcp(blocked, 80), false),
        ] {
            for packet in disguises(&packet, client.is_ipv4())
                .into_iter()
                .chain([packet])
            {
                let frame = packet.frame();
                // At TC, a test run insists on a whole IP header in the first buffer.
                let ip_end = if client.is_ipv4() { 34 } else { 54 };
                for (program, least, pass) in [
                    ("gate_xdp", 14, XDP_PASS),
                    ("gate_tc_ethernet", ip_end, TC_UNSPEC),
                ] {
                    for linear in least..frame.len() {
                        let passed = run_split(&rig, program, &frame, linear) == pass;
                        assert_eq!(passed, passes, "{program}, {linear} bytes of {packet:?}");
                    }
                }
            }
        }
    }
    assert_eq!(rig.dropped_for("unreadable"), 0);
}

#[test]
fn a_frame_that_shows_no_whole_ip_header_passes() {
    let rig = Rig::new(TEN_PACKETS);
    for (source, header_end) in [(CLIENT4, 38), (CLIENT6, 58)] {
        let frame = udp(source).vlan(0x8100, 7).frame();
        assert!((14..header_end).all(|shown| rig.passes_frame(&frame[..shown])));
    }
}

#[test]
fn an_aggregate_is_charged_for_each_segment_and_its_headers() {
    let rig = Rig::new(TEN_PACKETS);
    assert_eq!((0..10).filter(|_| aggregate_passes(&rig, 2)).count(), 5);
    let passed = rig.gate.report().passed;
    assert_eq!((passed.packets, passed.bytes), (10, 10 * 1440));
}

#[test]
fn an_aggregate_larger_than_the_burst_passes_and_is_repaid() {
    let rig = Rig::new("[per_source]\nbytes = { rate = \"1440B/s\", burst = 100 }");
    let verdicts = [0, 1900, 200].map(|milliseconds| {
        rig.advance(Duration::from_millis(milliseconds));
        aggregate_passes(&rig, 2)
    });
    assert_eq!(verdicts, [true, false, true]);
}

#[test]
fn every_hook_draws_on_the_same_bucket() {
    let rig = Rig::new(TEN_PACKETS);
    rig.kernel.program("gate_egress_ip").unwrap();
    let packet = udp(CLIENT4).payload([0; 40]);
    for (name, bytes) in [
        ("gate_tc_ethernet", packet.frame()),
        ("gate_tc_ip", packet.ip()),
    ] {
        rig.advance(Duration::from_secs(1));
        let program = rig.kernel.program(name).unwrap();
        assert_eq!(rig.passed(&packet, 9), 9);
        let verdicts = [(); 2].map(|()| program.run(&bytes).unwrap());
        assert_eq!(verdicts, [TC_UNSPEC, TC_SHOT], "{name}");
    }
}

fn arp(sender: u8) -> Vec<u8> {
    let mut frame = udp(CLIENT4).frame();
    frame[11..14].copy_from_slice(&[sender, 0x08, 0x06]);
    frame
}

#[test]
fn control_traffic_passes_an_empty_bucket_under_a_cap_of_its_own() {
    let rig = Rig::new(&format!("{TEN_PACKETS}[aggregate]\ncontrol = \"100/s\""));
    let control = [
        arp(1),
        Packet::icmp(CLIENT6, SERVER6, 135, 0).frame(),
        Packet::udp((CLIENT4, 67), (SERVER4, 68)).frame(),
        Packet::udp((CLIENT6, 547), (SERVER6, 546)).frame(),
        Packet::icmp(CLIENT4, SERVER4, 3, 4).frame(),
        Packet::icmp(CLIENT6, SERVER6, 2, 0).frame(),
    ];
    for source in [CLIENT4, CLIENT6] {
        assert_eq!(rig.passed(&udp(source), 20), 10);
    }
    for frame in control {
        assert_eq!((0..200).filter(|_| rig.passes_frame(&frame)).count(), 25);
    }
    let ping = Packet::icmp(CLIENT4, SERVER4, 8, 0);
    assert!(!rig.passes(&ping));
}

#[test]
fn a_flood_of_one_kind_of_control_traffic_is_capped_and_spares_the_others() {
    let rig = Rig::new("[aggregate]\ncontrol = \"100/s\"");
    let too_big = (0..250).map(|host| Packet::icmp(client4(1, host), SERVER4, 3, 4));
    assert_eq!(rig.passed_of(too_big), 100);
    assert_eq!(
        (0..250).filter(|&it| rig.passes_frame(&arp(it))).count(),
        100
    );
}

#[test]
fn only_neighbour_discovery_from_the_link_gets_past_a_block() {
    let rig = Rig::new("block = [\"::/0\"]");
    let mut frame = Packet::icmp(ip("fe80::1"), SERVER6, 135, 0).frame();
    assert!(rig.passes_frame(&frame));
    let hop_limit = 14 + 7;
    frame[hop_limit] -= 1;
    assert!(!rig.passes_frame(&frame));
}

#[test]
fn management_ports_are_exempt() {
    let mut rig = Rig::new(&format!("{TEN_PACKETS}new_connections = \"1/s\""));
    assert_eq!(rig.passed(&udp(CLIENT4), 20), 10);
    assert_eq!(rig.passed(&tcp(CLIENT4, 22).flags(SYN), 50), 50);
    assert!(!rig.passes(&Packet::udp((CLIENT4, 22), (SERVER4, 22))));
    assert!(!rig.passes(&Packet::tcp((CLIENT4, 22), (SERVER4, 80))));
    rig.configure(&format!("management_ports = [2222]\n{TEN_PACKETS}"));
    assert!(rig.passes(&tcp(CLIENT4, 2222)) && !rig.passes(&tcp(CLIENT4, 22)));
}
