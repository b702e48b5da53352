//! A protected model server, and clients of it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrStorage, bind, connect, socket};
use serde_json::Value;
use throttle::api::admission::{Report, Tenant};
use throttle::api::{Client, Event, EventKind};
use throttle::demo::{Load, Results, RunningLoad, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{Daemon, PATIENCE, SERVER4, Testbed, client4, wait_for};

pub const PORT: u16 = 8080;
pub const API: &str = "[[service]]\nname = 'api'\nport = 8080\n";

/// Of the usual server, in requests a second: slow, so that a busy machine does not change it.
pub const CAPACITY: f64 = 200.0;

const CLIENT_TIMEOUT: Duration = Duration::from_millis(500);
/// For a limit to come, the first backlog to drain, and the shares to be found.
const SETTLING_S: f64 = 3.0;
const WINDOW_S: f64 = 4.5;

pub struct Site {
    pub server: Server,
    pub daemon: Daemon,
    pub bed: Testbed,
}

pub fn usual_server() -> ServerSpec {
    ServerSpec::new(PORT, 8, ServiceTime::millis(40))
}

/// Offers `load` times capacity from the first `sources` addresses of a network, until dropped.
pub fn stream(name: &str, load: f64, network: u8, sources: u8) -> Stream {
    Stream::new(load * CAPACITY, 0.0..600.0)
        .named(name)
        .sources((1..=sources).map(|host| client4(network, host)))
}

impl Site {
    pub fn new(config: &str) -> Self {
        Self::with_server(config, usual_server())
    }

    pub fn idle(config: &str) -> Self {
        Self::with_server(config, ServerSpec::new(PORT, 64, ServiceTime::millis(1)))
    }

    pub fn with_server(config: &str, server: ServerSpec) -> Self {
        let bed = Testbed::new();
        Self {
            server: Server::start(&bed.server, server).unwrap(),
            daemon: bed.start(config),
            bed,
        }
    }

    /// Kills the daemon, and starts one with `config`.
    pub fn crash_and_start(self, config: &str) -> Self {
        self.daemon.crash();
        Self {
            daemon: self.bed.start(config),
            ..self
        }
    }

    pub fn reload(&self, config: &str) {
        self.bed.server.configure(config);
        self.bed.server.throttle(&["reload"]);
    }

    pub fn offer(&self, streams: impl IntoIterator<Item = Stream>) -> RunningLoad {
        self.offer_to(PORT, streams)
    }

    pub fn offer_to(&self, port: u16, streams: impl IntoIterator<Item = Stream>) -> RunningLoad {
        let load = Load::new((SERVER4, port), streams).timeout(CLIENT_TIMEOUT);
        load.start(&self.bed.client).unwrap()
    }

    pub fn get(&self, source: IpAddr, path: &str, headers: &str) -> Reply {
        Reply::read(self.send(source, &format!("GET {path}"), headers))
    }

    /// Each of `headers` ends with CRLF.
    pub fn send(&self, source: IpAddr, method_and_path: &str, headers: &str) -> TcpStream {
        let mut stream = self.connect(source);
        let request = format!("{method_and_path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn connect(&self, source: IpAddr) -> TcpStream {
        let address = |ip, port| SockaddrStorage::from(SocketAddr::new(ip, port));
        let open = || {
            socket(
                AddressFamily::Inet,
                SockType::Stream,
                SockFlag::SOCK_CLOEXEC,
                None,
            )
        };
        let socket = self.bed.client.enter(open).unwrap();
        bind(socket.as_raw_fd(), &address(source, 0)).unwrap();
        connect(socket.as_raw_fd(), &address(SERVER4, PORT)).unwrap();
        let stream = TcpStream::from(socket);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub fn report(&self) -> Report {
        self.api().status().unwrap().admission
    }

    /// As it stands after everything that has happened so far.
    pub fn tenant(&self, name: &str) -> Tenant {
        let now_ns = throttle::kernel::monotonic_ns();
        let report = wait_for("tenants to be read", || {
            Some(self.report()).filter(|report| report.tenants_read_at_ns > now_ns)
        });
        let found = report.tenants.iter().find(|tenant| *tenant.name == *name);
        found.unwrap().clone()
    }

    pub fn events(&self, kind: EventKind) -> Vec<Event> {
        let all = self.api().stream::<Event>("/v1/events").unwrap();
        all.map(Result::unwrap)
            .filter(|it| it.kind == kind)
            .collect()
    }

    /// Waits for the event of a kind with this index.
    #[track_caller]
    pub fn event(&self, kind: EventKind, index: usize) -> Event {
        wait_for(&format!("{kind} event {index}"), || {
            self.events(kind).into_iter().nth(index)
        })
    }

    pub fn syn_limits(&self) -> Value {
        self.bed.server.status()["gate"]["syn_limits"].clone()
    }

    fn api(&self) -> Client {
        Client::new(&self.bed.server.run_dir()).unwrap()
    }
}

/// Gives the load time to settle, and then asserts that `holds` of the one window that follows.
#[track_caller]
pub fn settle(load: &RunningLoad, holds: impl FnOnce(&Results) -> bool) {
    let start = load.seconds() + SETTLING_S;
    sleep(Duration::from_secs_f64(SETTLING_S + WINDOW_S) + CLIENT_TIMEOUT);
    let window = load.so_far().during(start..start + WINDOW_S);
    let names: BTreeSet<_> = window.records.iter().map(|it| &it.stream).collect();
    for name in names {
        println!("{name}: {}", window.stream(name));
    }
    assert!(holds(&window), "it has not settled after {SETTLING_S} s");
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<u64>,
    pub body: String,
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("a whole response");
        let retry_after = head.lines().find_map(|it| it.strip_prefix("Retry-After:"));
        Self {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            retry_after: retry_after.map(|it| it.trim().parse().unwrap()),
            body: body.to_owned(),
        }
    }
}
