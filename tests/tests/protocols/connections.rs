//! A source's connections are counted exactly, and given back however they end.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use throttle_tests::{PATIENCE, SERVER4, SERVER6, wait_for};

use crate::support::http::Connection;
use crate::support::nginx::{HTTP_PORT, Site};

const LIMIT: usize = 3;

/// A connection on which nginx has answered, unless it was refused or ignored.
fn try_connect(site: &Site, server: IpAddr) -> Option<Connection> {
    let connect =
        || TcpStream::connect_timeout(&(server, HTTP_PORT).into(), Duration::from_secs(1));
    let mut socket = site.bed.client.enter(connect).ok()?;
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let request = b"GET /empty HTTP/1.1\r\nHost: site\r\n\r\n";
    socket.write_all(request).ok()?;
    socket.peek(&mut [0]).ok().filter(|&bytes| bytes > 0)?;
    let mut connection = Connection::new(socket);
    (connection.head().status == 204).then_some(connection)
}

fn take_all(site: &Site, server: IpAddr) -> [Connection; LIMIT] {
    [(); LIMIT].map(|()| wait_for("a connection to be allowed", || try_connect(site, server)))
}

fn close(connection: Connection) {
    drop(connection);
}

fn reset(connection: Connection) {
    let at_once = libc::linger {
        l_onoff: 1,
        l_linger: 0,
    };
    setsockopt(connection.0.get_ref(), sockopt::Linger, &at_once).unwrap();
    drop(connection);
}

fn let_the_server_close(mut connection: Connection) {
    connection.send("GET /empty", "Connection: close\r\n");
    connection.0.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn connections_come_back_on_a_close_from_either_side_and_on_a_reset() {
    let site = Site::new();
    let _daemon = site
        .bed
        .start(&format!("[per_source]\nconnections = {LIMIT}\n"));
    for server in [SERVER4, SERVER6] {
        for end in [close, reset, let_the_server_close, close] {
            let mut held = take_all(&site, server);
            assert!(try_connect(&site, server).is_none());
            assert!(held.iter_mut().all(|it| it.get("/empty") == 204));
            held.into_iter().for_each(end);
        }
    }
}

#[test]
fn silent_connections_come_back_after_the_timeout_and_still_work() {
    let site = Site::new();
    let config = format!("[per_source]\nconnections = {LIMIT}\nconnection_timeout = \"3s\"\n");
    let _daemon = site.bed.start(&config);
    let mut silent = take_all(&site, SERVER4);
    assert!(try_connect(&site, SERVER4).is_none());
    let _later = take_all(&site, SERVER4);
    assert!(silent.iter_mut().all(|it| it.get("/empty") == 204));
}
