//! Busy connections that are only watched, which pass with no look at their flows.

use std::net::IpAddr;

use throttle_common::atomic::Word;
use throttle_tests::packet::{ACK, FIN, PSH, RST};
use throttle_tests::{CLIENT4, CLIENT6, client4, wait_until};

use crate::rig::{Connection, GET, Rig, service};

const COMMAND: &str = "*1\r\n$4\r\nPING\r\n";
const ANSWER: &str = "+PONG\r\n";

fn open_bypasses(rig: &Rig) -> usize {
    let entries = rig.kernel.shared_array::<[Word; 8]>("BYPASSES").unwrap();
    entries.iter().filter(|it| it[0].load() != 0).count()
}

fn exchange(connection: &mut Connection) {
    assert!(connection.send(COMMAND).is_passed());
    connection.reply(ANSWER);
}

fn bypassed(rig: &Rig, client: IpAddr) -> Connection<'_> {
    let mut connection = rig.connect_from(client);
    wait_until("a bypass", || {
        exchange(&mut connection);
        exchange(&mut connection);
        open_bypasses(rig) == 1
    });
    connection
}

#[test]
fn every_byte_is_metered_once_whatever_happens_to_the_connection() {
    let (rig, mut random) = (Rig::serving("auto", ""), fastrand::Rng::with_seed(1));
    for round in 0..60 {
        let mut connection = bypassed(&rig, [CLIENT4, CLIENT6][round % 2]);
        let mut bytes = rig.metered().1;
        for _ in 0..40 {
            let payload = vec![b'x'; random.usize(1..200)];
            match random.u8(..8) {
                0 => {
                    let repeat = connection.server_packet(PSH | ACK).payload(b"x");
                    let repeat = repeat.seq(connection.server_next.wrapping_sub(1));
                    assert!(connection.run_server(&repeat).is_passed());
                }
                1 => {
                    // It leaves by another interface.
                    connection.server_next = connection.server_next.wrapping_add(1000);
                    bytes += 1000;
                }
                2 => {
                    let forged = connection.client_packet(RST).seq(random.u32(..));
                    assert!(connection.run_client(&forged).is_passed());
                }
                3 | 4 => {
                    assert!(connection.send(&payload).is_passed());
                    bytes += payload.len() as u64;
                }
                _ => {
                    connection.reply(&payload);
                    bytes += payload.len() as u64;
                    assert_eq!(rig.metered().1, bytes, "round {round}");
                }
            }
        }
        connection.server_says(ACK, b"");
        match random.u8(..4) {
            0 => connection.close(),
            1 => connection.reset(),
            2 => connection.server_says(RST | ACK, b""),
            _ => {
                connection.server_says(FIN | ACK, b"");
                assert!(connection.client_says(FIN | ACK, b"").is_passed());
                connection.server_says(ACK, b"");
            }
        }
        let left = (rig.metered().1, rig.flows(), open_bypasses(&rig));
        assert_eq!(left, (bytes, 0, 0), "round {round}");
    }
}

#[test]
fn no_other_connection_passes_by_it() {
    let rig = Rig::serving("auto", "");
    let old = bypassed(&rig, CLIENT4);
    let _other = rig.fill();
    for client in [client4(0, 9), CLIENT6, CLIENT4] {
        let mut new = rig.unopened(client);
        new.client.set_port(old.client.port());
        new.server_next = 7;
        assert!(new.shake_hands().is_passed());
        assert_eq!(new.ask(GET), 503, "{client}");
    }
    assert_eq!(open_bypasses(&rig), 0);
}

#[test]
fn a_busy_connection_is_not_reaped_and_a_silent_one_gives_its_bypass_back() {
    let rig = Rig::serving("auto", "");
    let _connection = bypassed(&rig, CLIENT4);
    rig.reap_all();
    assert_eq!((rig.flows(), open_bypasses(&rig)), (1, 0));
    rig.reap_all();
    assert_eq!(rig.flows(), 0);
}

#[test]
fn a_reload_ends_it() {
    let mut rig = Rig::serving("auto", "");
    let Connection {
        client,
        client_next,
        server_next,
        ..
    } = bypassed(&rig, CLIENT4);
    rig.configure(&service("tcp", ""));
    let mut connection = rig.unopened(CLIENT4);
    connection.client = client;
    (connection.client_next, connection.server_next) = (client_next, server_next);
    for _ in 0..3 {
        exchange(&mut connection);
    }
    assert_eq!(open_bypasses(&rig), 0);
    assert!(!rig.samples().is_empty());
}
