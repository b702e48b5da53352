//! Forged and distributed floods are capped, and real clients keep working.

use std::time::Duration;

use throttle_tests::packet::{ACK, RST, SYN};
use throttle_tests::{CLIENT4, CLIENT6, Packet, SERVER4, client4, client6};

use crate::rig::{
    CLIENT_NEXT, Connection, PORT, Rig, SERVER_NEXT, TEN_PACKETS, ip, stranger, syn, tcp, udp,
};

const SECOND: Duration = Duration::from_secs(1);

fn data(connection: &Connection) -> Packet {
    connection.inbound().payload("data")
}

#[test]
fn a_new_source_for_each_packet_is_caught_by_its_network() {
    let rig = Rig::new(&format!("{TEN_PACKETS}[per_network]\npackets = \"40/s\""));
    assert_eq!(rig.passed_of((0..200).map(|it| udp(client6(it, 1)))), 40);
    assert_eq!(rig.passed_of((0..200).map(|it| udp(client4(1, it)))), 40);
    assert!(rig.passes(&udp(client4(2, 1))) && rig.passes(&udp(ip("2001:db8:1001::1"))));
}

#[test]
fn the_width_of_a_network_is_settable() {
    let rig =
        Rig::new("[per_network]\nnew_connections = \"40/s\"\nipv4_prefix = 16\nipv6_prefix = 60");
    assert_eq!(rig.passed_of((0..200).map(|it| syn(client4(it, 1)))), 40);
    assert_eq!(rig.passed_of((0..200).map(|it| syn(client6(it, 1)))), 200);
}

#[test]
fn random_sources_are_capped_while_known_clients_are_served() {
    let rig = Rig::new(&format!(
        "{TEN_PACKETS}[aggregate]\nunknown_sources = \"100/s\""
    ));
    let (over_tcp, over_udp) = (rig.connect(CLIENT6), udp(CLIENT4));
    for _ in 0..2 {
        assert!(rig.passes(&over_udp));
        rig.advance(SECOND);
    }
    // The same strangers come back every second, and must not become known by it.
    for _ in 0..15 {
        assert_eq!(rig.passed_of((0..500).map(|it| udp(stranger(it)))), 100);
        for known in [&over_udp, &data(&over_tcp), &syn(CLIENT6)] {
            assert!(rig.passes(known), "{known:?}");
        }
        rig.advance(SECOND);
    }
}

#[test]
fn a_syn_flood_is_capped_and_a_known_client_still_connects() {
    let rig = Rig::new("[aggregate]\nnew_connections = \"100/s\"");
    rig.connect(CLIENT4);
    rig.advance(SECOND);
    assert_eq!(rig.passed_of((0..1000).map(|it| syn(stranger(it)))), 100);
    assert_eq!(rig.passed(&syn(CLIENT4), 30), 30);
    rig.advance(SECOND);
    assert_eq!(rig.passed_of((0..1000).map(|it| syn(stranger(it)))), 70);
}

#[test]
fn forgeries_of_a_customer_do_not_drain_its_connections() {
    let rig = Rig::new(&format!("{TEN_PACKETS}[per_network]\npackets = \"20/s\""));
    let mut random = fastrand::Rng::with_seed(1);
    for customer in [CLIENT4, CLIENT6] {
        let connection = rig.connect(customer);
        rig.advance(SECOND);
        let guesses = (0..500).map(|_| data(&connection).seq(random.u32(..)).ack(random.u32(..)));
        assert_eq!(rig.passed_of(guesses), 10);
        assert_eq!(
            rig.passed(&udp(customer), 50) + rig.passed(&syn(customer), 50),
            0
        );
        assert_eq!(rig.passed(&data(&connection), 50), 10);
    }
}

#[test]
fn only_the_exact_acknowledgment_verifies_a_peer() {
    let rig = Rig::new(TEN_PACKETS);
    let connection = Connection(CLIENT4);
    rig.send(&connection.outbound().flags(SYN | ACK).seq(SERVER_NEXT - 1));
    assert_eq!(rig.passed(&udp(CLIENT4), 20), 10);
    for wrong in [SERVER_NEXT - 1, SERVER_NEXT + 1] {
        assert!(!rig.passes(&connection.inbound().ack(wrong)));
    }
    assert!(!rig.passes(&tcp(CLIENT4, PORT + 1).seq(CLIENT_NEXT).ack(SERVER_NEXT)));
    assert!(rig.passes(&connection.inbound()));
}

#[test]
fn a_reset_from_the_host_verifies_nobody() {
    let rig = Rig::new(TEN_PACKETS);
    let connection = Connection(CLIENT4);
    rig.send(&connection.outbound().flags(RST));
    assert_eq!(rig.passed(&connection.inbound(), 20), 10);
    assert!(!rig.passes(&udp(CLIENT4)));
}

#[test]
fn a_connection_older_than_the_gate_is_adopted_and_followed_past_the_wrap() {
    let rig = Rig::new(TEN_PACKETS);
    let connection = Connection(CLIENT4);
    for step in 0..300u32 {
        let [sent, received] =
            [SERVER_NEXT, CLIENT_NEXT].map(|it| it.wrapping_add(step.wrapping_mul(20 << 20)));
        rig.advance(SECOND);
        rig.send(&connection.outbound().seq(sent).ack(received));
        assert_eq!(rig.passed(&udp(CLIENT4), 11), 10);
        assert!(
            rig.passes(&data(&connection).seq(received).ack(sent)),
            "{step}"
        );
    }
}

#[test]
fn answers_to_a_syn_flood_displace_no_verified_connection() {
    let rig = Rig::new(TEN_PACKETS);
    let connection = rig.connect(CLIENT4);
    let egress = rig.kernel.program("gate_egress_ethernet").unwrap();
    let mut answer = Packet::tcp((SERVER4, PORT), (CLIENT4, 1))
        .flags(SYN | ACK)
        .frame();
    for number in 0..300_000u32 {
        answer[30..34].copy_from_slice(&(0x0a00_0000 + number).to_be_bytes());
        egress.run(&answer).unwrap();
    }
    rig.passed(&udp(CLIENT4), 20);
    assert!(rig.passes(&data(&connection)));
}

#[test]
fn each_segment_that_the_host_sends_earns_one_free_ack() {
    let rig = Rig::new(TEN_PACKETS);
    let connection = rig.connect(CLIENT4);
    rig.advance(SECOND);
    for _ in 0..100 {
        rig.send(&connection.outbound().payload([0; 1000]));
    }
    assert_eq!(rig.passed(&connection.inbound(), 100), 100);
    assert_eq!(rig.passed(&data(&connection), 4), 4);
    assert_eq!(rig.passed(&connection.inbound(), 100), 6);
}

#[test]
fn verified_traffic_has_an_aggregate_cap_that_forgeries_do_not_reach() {
    let rig = Rig::new("[aggregate]\nverified = \"20/s\"");
    let connections = [rig.connect(CLIENT4), rig.connect(CLIENT6)];
    rig.advance(SECOND);
    assert_eq!(rig.passed(&tcp(CLIENT4, PORT).ack(1 << 30), 100), 100);
    assert_eq!(connections.map(|it| rig.passed(&data(&it), 15)), [15, 5]);
}
