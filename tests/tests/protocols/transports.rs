//! Real stacks that use TCP in less usual ways, and networks that are not one wire.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::socket::{self, MsgFlags, SockaddrStorage, setsockopt, sockopt};
use throttle_tests::{CLIENT4, Host, PATIENCE, SERVER4, Testbed, require, succeed, wait_until};

use crate::support::http::Connection;
use crate::support::{connect, service, status};

const PORT: u16 = 8080;
const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: site\r\n\r\n";

/// One service, and a quota of `burst` requests for everyone.
fn with_quota(burst: u32) -> String {
    let tenant = "[[tenant]]\nname = \"all\"\nsources = [\"0.0.0.0/0\"]";
    let service = service(PORT, "http", "");
    format!("{service}{tenant}\nrequests = {{ rate = \"1/h\", burst = {burst} }}\n")
}

fn open_socket(host: &Host, protocol: i32) -> OwnedFd {
    // SAFETY: the call takes no pointer.
    let descriptor =
        host.enter(|| unsafe { libc::socket(libc::AF_INET, libc::SOCK_STREAM, protocol) });
    assert!(descriptor >= 0, "this kernel lacks protocol {protocol}");
    // SAFETY: it is new, and nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

fn address(ip: IpAddr) -> SockaddrStorage {
    SocketAddr::new(ip, PORT).into()
}

/// Answers each read with `body_bytes`, on connections that stay open.
fn serve(host: &Host, protocol: i32, body_bytes: usize) {
    let listener = open_socket(host, protocol);
    socket::bind(listener.as_raw_fd(), &address(Ipv4Addr::UNSPECIFIED.into())).unwrap();
    socket::listen(&listener, socket::Backlog::MAXCONN).unwrap();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {body_bytes}\r\n\r\n");
    let response = [head.into_bytes(), vec![b'.'; body_bytes]].concat();
    thread::spawn(move || {
        for mut stream in TcpListener::from(listener).incoming().flatten() {
            let response = response.clone();
            thread::spawn(move || {
                while stream.read(&mut [0; 4096]).is_ok_and(|bytes| bytes > 0) {
                    stream.write_all(&response).ok();
                }
            });
        }
    });
}

fn as_connection(socket: OwnedFd) -> Connection {
    let stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    Connection::new(stream)
}

fn get_once(client: &Host, server: IpAddr) -> u16 {
    Connection::new(connect(client, (server, PORT)).unwrap()).get("/")
}

/// Those that are neither listening nor waiting out their time.
fn open_sockets(host: &Host, kind: &str) -> String {
    let filter = ["-Hn", kind, "state", "connected", "exclude", "time-wait"];
    succeed(host.command(require("ss", "iproute2")).args(filter))
}

fn nft(host: &Host, rules: &str) {
    let file = host.write("rules.nft", rules);
    succeed(host.command(require("nft", "nftables")).arg("-f").arg(file));
}

#[test]
fn a_request_in_a_fast_open_syn_is_as_any_other() {
    for bed in [Testbed::new(), Testbed::without_offloads()] {
        // Every listener takes data in a SYN.
        bed.server.sysctl("net.ipv4.tcp_fastopen", "1027");
        bed.client.sysctl("net.ipv4.tcp_fastopen", "1");
        serve(&bed.server, 0, 2);
        let _daemon = bed.start(&with_quota(3));
        let statuses = [(); 5].map(|()| {
            let socket = open_socket(&bed.client, 0);
            let fast_open = MsgFlags::from_bits_retain(libc::MSG_FASTOPEN);
            socket::sendto(socket.as_raw_fd(), REQUEST, &address(SERVER4), fast_open).unwrap();
            as_connection(socket).head().status
        });
        assert_eq!(statuses, [200, 200, 200, 429, 429]);
        let mut counters = bed.client.command(require("nstat", "iproute2"));
        let counters = succeed(counters.args(["-asz", "TcpExtTCPFastOpenActiveFail"]));
        assert!(
            counters.split_whitespace().any(|it| it == "4"),
            "{counters}"
        );
    }
}

#[test]
fn a_multipath_client_is_refused_at_once_and_both_ends_close() {
    let bed = Testbed::without_offloads();
    serve(&bed.server, libc::IPPROTO_MPTCP, 2);
    let _daemon = bed.start(&with_quota(2));
    let html = "Accept: text/html\r\n";
    for (expected, accept) in [(&[200, 200, 429][..], html), (&[429], html), (&[429], "")] {
        let socket = open_socket(&bed.client, libc::IPPROTO_MPTCP);
        socket::connect(socket.as_raw_fd(), &address(SERVER4)).unwrap();
        let mut connection = as_connection(socket);
        for &status in expected {
            connection.send("GET /", accept);
            let head = connection.head();
            connection.body(&head);
            let is_page = status == 429 && !accept.is_empty();
            assert_eq!(
                (head.status, head.headers.contains_key("refresh")),
                (status, is_page)
            );
        }
        assert_eq!(connection.0.read(&mut [0]).unwrap(), 0);
        drop(connection);
        for host in [&bed.server, &bed.client] {
            wait_until("every socket to close", || {
                open_sockets(host, "-tM").is_empty()
            });
        }
    }
}

#[test]
fn a_request_over_quota_on_a_connection_older_than_the_daemon_is_answered_at_once() {
    let bed = Testbed::new();
    serve(&bed.server, 0, 2);
    let mut old = Connection::new(connect(&bed.client, (SERVER4, PORT)).unwrap());
    assert_eq!(old.get("/"), 200);
    let _daemon = bed.start(&with_quota(1));
    assert_eq!([old.get("/"), old.get("/")], [200, 429]);
    assert_eq!(status(&bed.server).0.deferred, 0);
}

/// Requests for the shared address come by `lb0`, and replies leave by `srv0`.
#[test]
fn under_direct_server_return_a_refusal_goes_the_way_of_replies() {
    let shared: IpAddr = "198.18.9.1".parse().unwrap();
    let bed = Testbed::without_offloads();
    bed.client.connect("lb0", &bed.server, "lb0");
    bed.server.sysctl("net.ipv4.conf.all.rp_filter", "0");
    bed.server.sysctl("net.ipv4.conf.lb0.rp_filter", "0");
    bed.server.ip(&format!(
        "address add {shared}/32 dev lo\naddress add 198.18.8.1/24 dev lb0"
    ));
    bed.client.ip(&format!(
        "address add 198.18.8.2/24 dev lb0\nroute add {shared} via 198.18.8.1 src {CLIENT4}"
    ));
    bed.client.sysctl("net.ipv4.conf.all.rp_filter", "0");
    bed.client.sysctl("net.ipv4.conf.cli0.rp_filter", "0");
    nft(
        &bed.client,
        "table ip t { chain c { type filter hook prerouting priority 0; iifname lb0 drop; }; }\n",
    );
    serve(&bed.server, 0, 2);

    let interfaces = "interfaces = [\"srv0\", \"lb0\"]\n";
    let daemon = bed.start(&format!("{interfaces}{}", with_quota(1)));
    assert_eq!(
        [(); 3].map(|()| get_once(&bed.client, shared)),
        [200, 429, 429]
    );
    wait_until("the server's sockets to close", || {
        open_sockets(&bed.server, "-t").is_empty()
    });
    daemon.stop();

    let _daemon = bed.start(&format!(
        "{interfaces}{}",
        service(PORT, "opaque", "limit = 1")
    ));
    let refusal = std::iter::repeat_with(|| connect(&bed.client, (shared, PORT)))
        .take(9)
        .find_map(Result::err);
    assert_eq!(
        refusal.unwrap().kind(),
        std::io::ErrorKind::ConnectionRefused
    );
}

#[test]
fn traffic_in_transit_is_left_alone_unless_dnat_or_an_address_makes_it_the_services() {
    let inner: IpAddr = "198.18.7.2".parse().unwrap();
    let (bed, behind) = (Testbed::new(), Host::new());
    bed.server.connect("inner0", &behind, "eth0");
    bed.server.ip("address add 198.18.7.1/24 dev inner0");
    bed.server.sysctl("net.ipv4.ip_forward", "1");
    behind.ip(&format!(
        "address add {inner}/24 dev eth0\nroute add default via 198.18.7.1"
    ));
    bed.client.ip(&format!("route add {inner} via {SERVER4}"));
    nft(
        &bed.server,
        &format!(
            "table ip t {{ chain c {{ type nat hook prerouting priority -100; ip daddr {SERVER4} dnat to {inner}; }}; }}\n"
        ),
    );
    serve(&behind, 0, 2);

    let named = with_quota(1).replace("port =", &format!("address = \"{inner}\"\nport ="));
    for (config, server, expected) in [
        (with_quota(1), inner, 200),
        (with_quota(1), SERVER4, 429),
        (named, inner, 429),
    ] {
        let daemon = bed.start(&config);
        assert_eq!(
            [(); 2].map(|()| get_once(&bed.client, server)),
            [200, expected],
            "{config}"
        );
        daemon.stop();
    }
    let _daemon = bed.start(&service(PORT, "opaque", "limit = 1"));
    assert_eq!([(); 9].map(|()| get_once(&bed.client, inner)), [200; 9]);
}

#[test]
fn a_client_that_vanishes_in_a_download_is_given_its_connection_back_with_the_socket() {
    let bed = Testbed::new();
    bed.server.sysctl("net.ipv4.tcp_retries2", "2");
    serve(&bed.server, 0, 100_000);
    let _daemon = bed.start("[per_source]\nconnections = 1\n");
    let vanishing = connect(&bed.client, (SERVER4, PORT)).unwrap();
    let port = vanishing.local_addr().unwrap().port();
    nft(
        &bed.client,
        &format!(
            "table ip t {{ chain c {{ type filter hook input priority 0; tcp dport {port} drop; }}; }}\n"
        ),
    );
    (&vanishing).write_all(REQUEST).unwrap();
    nft(
        &bed.client,
        &format!(
            "table ip t {{ chain d {{ type filter hook output priority 0; tcp sport {port} drop; }}; }}\n"
        ),
    );
    let try_connect =
        || TcpStream::connect_timeout(&(SERVER4, PORT).into(), Duration::from_millis(300));
    assert!(bed.client.enter(try_connect).is_err());
    wait_until("the socket to give up", || {
        open_sockets(&bed.server, "-t").is_empty()
    });
    let gone = Instant::now();
    wait_until("a connection to be allowed", || {
        bed.client.enter(try_connect).is_ok()
    });
    assert!(gone.elapsed() < Duration::from_secs(10));
    setsockopt(
        &vanishing,
        sockopt::Linger,
        &libc::linger {
            l_onoff: 1,
            l_linger: 0,
        },
    )
    .unwrap();
}
