//! A client that vanishes during a download holds nothing once the server's socket has given up.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::socket::{setsockopt, sockopt};
use throttle_tests::{PATIENCE, SERVER4, Testbed, wait_for};

const ONE_CONNECTION: &str = "[per_source]\nconnections = 1";
const ONE_REQUEST: &str = "[[service]]\nport = 8080\nlimit = 1\nstrict = true";

/// The commands by which the client goes and returns. The server's retransmissions go unanswered.
const FALLS_SILENT: [&str; 2] = [
    "route add blackhole 198.18.0.1",
    "route del blackhole 198.18.0.1",
];
/// They do not even reach the interface.
const IS_UNPLUGGED: [&str; 2] = ["link set cli0 down", "link set cli0 up"];

const GIVES_UP_AFTER_MS: u32 = 3000;

/// The client's end and the server's, if the request reached the server.
fn request(bed: &Testbed, listener: &TcpListener) -> Option<[TcpStream; 2]> {
    let mut near = (bed.client.enter(|| TcpStream::connect((SERVER4, 8080)))).ok()?;
    near.write_all(b"GET / HTTP/1.1\r\n\r\n").ok()?;
    let (mut far, _) = listener.accept().unwrap();
    far.set_read_timeout(Some(PATIENCE)).unwrap();
    far.read(&mut [0; 100]).ok().filter(|&bytes| bytes > 0)?;
    Some([near, far])
}

fn assert_freed_with_the_socket(config: &str, [goes, returns]: [&str; 2]) {
    let bed = Testbed::new();
    let _daemon = bed.start(config);
    let listener = (bed.server).enter(|| TcpListener::bind((SERVER4, 8080)).unwrap());
    let [mut near, mut far] = request(&bed, &listener).unwrap();
    setsockopt(&far, sockopt::TcpUserTimeout, &GIVES_UP_AFTER_MS).unwrap();
    far.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
        .unwrap();
    near.read_exact(&mut [0]).unwrap();
    assert!(request(&bed, &listener).is_none());

    bed.client.ip(goes);
    far.write_all(&[0; 1000]).unwrap();
    far.read(&mut [0]).unwrap_err();
    bed.client.ip(returns);
    wait_for("the place to be free", || request(&bed, &listener));
}

#[test]
fn a_connection_is_freed_when_retransmissions_go_unanswered() {
    assert_freed_with_the_socket(ONE_CONNECTION, FALLS_SILENT);
}

#[test]
fn a_connection_is_freed_when_no_retransmission_is_seen() {
    assert_freed_with_the_socket(ONE_CONNECTION, IS_UNPLUGGED);
}

#[test]
fn a_strict_slot_is_freed_too() {
    assert_freed_with_the_socket(ONE_REQUEST, FALLS_SILENT);
}
