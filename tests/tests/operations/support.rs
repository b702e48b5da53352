//! What these tests share.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Output;

use serde_json::Value;
use throttle::api::admission::Service;
use throttle::api::{Client, SOCKET_NAME, Status};
use throttle::demo::{Load, Results, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{CLIENT4, CLIENT6, Host, PATIENCE, SERVER4, SERVER6, Testbed, stderr};

pub const PORT: u16 = 8080;
pub const METRICS_ADDRESS: &str = "127.0.0.1:9464";
pub const API: &str = "[[service]]\nname = \"api\"\nport = 8080\nprotocol = \"http\"\n";

/// How many of `count` datagrams from `source` reach the server.
pub fn delivered(bed: &Testbed, source: IpAddr, count: usize) -> usize {
    let (bystander, server) = match source {
        IpAddr::V4(_) => (CLIENT4, SERVER4),
        IpAddr::V6(_) => (CLIENT6, SERVER6),
    };
    let receiver = (bed.server).enter(|| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).unwrap());
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    let destination = (server, receiver.local_addr().unwrap().port());
    let send = |from: IpAddr, count| {
        let socket = bed.client.enter(|| UdpSocket::bind((from, 0)).unwrap());
        for _ in 0..count {
            socket.send_to(b"x", destination).unwrap();
        }
    };
    // The link keeps order, so a bystander's datagram marks the end. The first one resolves
    // the neighbour, which would otherwise let later ones overtake.
    let is_from_source =
        |_: &_| receiver.recv_from(&mut [0]).unwrap().1.ip().to_canonical() == source;
    send(bystander, 1);
    assert!(!is_from_source(&0));
    send(source, count);
    send(bystander, 1);
    (0..=count).take_while(is_from_source).count()
}

pub fn reaches(bed: &Testbed, source: IpAddr) -> bool {
    delivered(bed, source, 1) == 1
}

/// A server with workers to spare, whose requests take `millis`.
pub fn roomy_server(bed: &Testbed, millis: u64) -> Server {
    let spec = ServerSpec::new(PORT, 1000, ServiceTime::millis(millis));
    Server::start(&bed.server, spec).unwrap()
}

pub fn load(stream: Stream) -> Load {
    Load::new((SERVER4, PORT), [stream]).timeout(PATIENCE)
}

/// About thirty requests from `source`, nearly at once.
pub fn burst(bed: &Testbed, source: IpAddr) -> Results {
    let stream = Stream::new(300.0, 0.0..0.1).sources([source]);
    load(stream).run(&bed.client).unwrap()
}

pub fn status(host: &Host) -> Status {
    Client::new(&host.run_dir()).unwrap().status().unwrap()
}

pub fn api_service(host: &Host) -> Service {
    status(host).admission.service("api").unwrap().clone()
}

pub fn socket(host: &Host) -> PathBuf {
    host.run_dir().join(SOCKET_NAME)
}

/// One exchange with the API, as any HTTP client would make it.
pub fn http(host: &Host, method_and_path: &str, body: &str) -> (u16, Value) {
    let mut stream = UnixStream::connect(socket(host)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = body.len();
    let request = format!("{method_and_path} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}");
    // The daemon may answer and close before it has read all of an oversized body.
    stream.write_all(request.as_bytes()).ok();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok();
    let answer = String::from_utf8(answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let code = head.split(' ').nth(1).unwrap().parse().unwrap();
    (code, serde_json::from_str(body).unwrap())
}

/// Asserts a failure with one line on stderr, which has `cause` in it.
#[track_caller]
pub fn assert_fails_with(output: &Output, cause: &str) {
    let said = stderr(output);
    assert!(!output.status.success(), "it succeeded: {said}");
    assert!(said.contains(cause), "{cause:?} is not in: {said}");
    assert_eq!(said.lines().count(), 1, "{said}");
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

pub fn scrape(host: &Host) -> Option<String> {
    let mut stream = host.enter(|| TcpStream::connect(METRICS_ADDRESS)).ok()?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.to_owned())
}

pub fn has_xdp(host: &Host) -> bool {
    host.ip("link show srv0").contains("xdp")
}
