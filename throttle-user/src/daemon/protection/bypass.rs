//! Looks among the host's sockets for clients of services that seem idle, to tell a wrong
//! interface from a quiet day.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::ifaddrs::getifaddrs;

use crate::kernel::sockets::{self, Socket, State};
use crate::pacing::DutyCycle;
use crate::policy::{Direction, Service, Transport};

/// The kernel walks its whole table of sockets for each.
const LOOKS: DutyCycle = DutyCycle {
    pause_per_run: 400,
    shortest_pause: Duration::from_secs(1),
    longest_pause: Duration::from_secs(10),
};

const LOOPBACK: &str = "lo";

/// The connections to a service that go through one interface.
#[derive(Clone, Debug, Default)]
pub struct Bypass {
    pub interface: String,
    pub open: usize,
    /// Within the last minute.
    pub closed: usize,
}

/// By the service's name.
type Found = HashMap<String, Vec<Bypass>>;

pub struct Bypasses {
    answers: mpsc::Receiver<Found>,
    wanted: mpsc::Sender<Vec<Service>>,
    found: Found,
}

impl Bypasses {
    pub fn start() -> Result<Self> {
        let (wanted, questions) = mpsc::channel::<Vec<Service>>();
        let (results, answers) = mpsc::channel();
        wanted.send(Vec::new())?;
        let work = move || {
            let mut next_look = Instant::now();
            for services in questions {
                thread::sleep(next_look.saturating_duration_since(Instant::now()));
                let began = Instant::now();
                let found = look(&services).unwrap_or_else(|error| {
                    log::debug!("cannot list the host's sockets: {error:#}");
                    Found::new()
                });
                next_look = began + LOOKS.pause_after(began.elapsed());
                results.send(found).ok();
            }
        };
        thread::Builder::new().name("sockets".into()).spawn(work)?;
        Ok(Self {
            answers,
            wanted,
            found: Found::new(),
        })
    }

    /// Takes the result of the last look, if it is done, and asks for the next.
    pub fn look_for<'a>(&mut self, services: impl Iterator<Item = &'a Service>) {
        if let Ok(found) = self.answers.try_recv() {
            self.found = found;
            // A pod's sockets are not among the host's.
            let listening = services.filter(|it| it.pod.is_none()).filter(|it| {
                it.direction == Direction::Inbound && Transport::of(it.protocol) == Transport::Tcp
            });
            self.wanted.send(listening.cloned().collect()).ok();
        }
    }

    pub fn of(&self, service: &str) -> &[Bypass] {
        self.found.get(service).map_or(&[], Vec::as_slice)
    }
}

fn look(services: &[Service]) -> Result<Found> {
    let mut found = Found::new();
    if services.is_empty() {
        return Ok(found);
    }
    let routes = LazyCell::new(Routes::read);
    for socket in sockets::tcp_connections()? {
        let is_connection = matches!(socket.state, State::Established | State::TimeWait);
        let Some(service) = (services.iter()).find(|it| is_connection && serves(it, &socket))
        else {
            continue;
        };
        let Some(interface) = routes.interface_to(socket.remote) else {
            continue;
        };
        // The daemon's own probes come this way.
        if interface == LOOPBACK && service.probe.is_some() {
            continue;
        }
        count(
            found.entry(service.name.clone()).or_default(),
            interface,
            &socket,
        );
    }
    Ok(found)
}

fn serves(service: &Service, socket: &Socket) -> bool {
    service.port == socket.local.port()
        && (service.address).is_none_or(|it| it == socket.local.ip())
}

fn count(bypasses: &mut Vec<Bypass>, interface: &str, socket: &Socket) {
    let known = bypasses.iter().position(|it| it.interface == interface);
    let index = known.unwrap_or_else(|| {
        bypasses.push(Bypass {
            interface: interface.to_owned(),
            ..Bypass::default()
        });
        bypasses.len() - 1
    });
    match socket.state {
        State::TimeWait => bypasses[index].closed += 1,
        _ => bypasses[index].open += 1,
    }
}

/// The host's addresses, each with its interface.
struct Routes(HashMap<IpAddr, String>);

impl Routes {
    fn read() -> Self {
        let owners = getifaddrs().into_iter().flatten().filter_map(|it| {
            let address = it.address?;
            let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
            let address = v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))?;
            // An address may have a label such as `eth0:1`.
            Some((address, it.interface_name.split(':').next()?.to_owned()))
        });
        Self(owners.collect())
    }

    fn interface_to(&self, peer: SocketAddr) -> Option<&str> {
        if peer.ip().is_loopback() || self.0.contains_key(&peer.ip()) {
            return Some(LOOPBACK);
        }
        // Connecting a UDP socket sends nothing, but chooses a route and its source address.
        let any = if peer.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        let socket = UdpSocket::bind(any).ok()?;
        socket.connect(peer).ok()?;
        let source = socket.local_addr().ok()?.ip();
        self.0.get(&source).map(String::as_str)
    }
}
