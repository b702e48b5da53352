//! The count of each source's open connections.

use throttle_tests::packet::{ACK, FIN, RST, SYN};
use throttle_tests::{CLIENT4, client4, client6};

use crate::rig::{Connection, Fate, Rig};

const TWO_EACH: &str = "[per_source]\nconnections = 2\n";

#[test]
fn a_connection_is_given_back_however_it_ends() {
    let rig = Rig::new(TWO_EACH);
    let endings: [&dyn Fn(&mut Connection); 5] = [
        &|it| it.close(),
        &|it| it.reset(),
        &|it| it.server_says(RST, b""),
        &|it| it.server_says(FIN | ACK, b""),
        &|_| rig.reap_all(),
    ];
    for end in endings {
        let mut both = [rig.connect(), rig.connect()];
        assert!(rig.unopened(CLIENT4).shake_hands().answer().tcp.rst);
        rig.connect_from(client4(1, 1)).close();
        for connection in &mut both {
            end(connection);
        }
    }
    let counts = rig.kernel.table::<[u8; 16], u64>("CONNECTIONS").unwrap();
    assert_eq!((counts.entries().unwrap(), rig.flows()), (vec![], 0));
}

#[test]
fn handshakes_that_overlap_cannot_pass_the_limit_and_a_whole_64_is_one_source() {
    let rig = Rig::new(TWO_EACH);
    let mut all = [1, 2, 3].map(|host| rig.unopened(client6(1, host)));
    assert!(all.iter_mut().all(|it| it.half_open().is_passed()));
    let [first, second, third] = all.map(|mut it| it.client_says(ACK, b""));
    assert!(first.is_passed() && second.is_passed());
    assert!(matches!(third, Fate::Refused(back, on) if back.tcp.rst && on.tcp.rst));
}

#[test]
fn forged_handshakes_use_up_nothing() {
    let rig = Rig::new(TWO_EACH);
    for _ in 0..20 {
        let mut forged = rig.unopened(CLIENT4);
        forged.half_open();
        forged.server_next += 1;
        forged.client_says(ACK, b"");
    }
    assert_eq!(rig.flows(), 0);

    let both = [rig.connect(), rig.connect()];
    assert!(both[0].clone().client_says(SYN, b"").is_passed());
    assert_eq!(rig.flows(), 2);
}

#[test]
fn a_proxy_has_no_limit_and_uses_up_none_of_its_neighbours() {
    let rig = Rig::new(&format!("proxies = [\"{}\"]\n{TWO_EACH}", client6(1, 1)));
    let _open = [1, 1, 1, 1, 2, 3].map(|host| rig.connect_from(client6(1, host)));
    assert!(rig.unopened(client6(1, 4)).shake_hands().answer().tcp.rst);
}
