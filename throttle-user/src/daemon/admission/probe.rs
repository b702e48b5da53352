//! Asks a service how quickly it answers, where the kernel cannot time its turns.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{self, MissedTickBehavior};

use crate::policy::{Direction, Protocol, Service};

/// A probe that takes longer counts as this long.
const TIMEOUT: Duration = Duration::from_secs(2);
/// With `TIMEOUT`, it bounds the sockets that a silent server can make one probe hold.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// Far more results than come between two ticks.
const BACKLOG: usize = 256;

/// The opening of an HTTP/2 connection, with empty settings. A server answers it with its own.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const DATAGRAM: &[u8] = b"throttle probe\n";

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// Tried in turn.
    addresses: Vec<SocketAddr>,
    is_udp: bool,
    question: Vec<u8>,
    interval: Duration,
}

impl Target {
    pub fn of(service: &Service) -> Option<Self> {
        let probe = service
            .probe
            .as_ref()
            .filter(|_| !service.protocol.takes_turns())?;
        let hosts: Vec<IpAddr> = match (service.address, service.direction) {
            (Some(address), _) => vec![address],
            (None, Direction::Inbound) => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            (None, Direction::Outbound) => return None,
        };
        let port = probe.port.unwrap_or(service.port);
        let addresses: Vec<_> = hosts.iter().map(|&it| SocketAddr::new(it, port)).collect();
        let is_udp = service.protocol == Protocol::Udp && probe.path.is_none();
        let question = match &probe.path {
            Some(path) => format!(
                "GET {path} HTTP/1.1\r\nHost: {}\r\nUser-Agent: throttle\r\nConnection: close\r\n\r\n",
                addresses[0]
            )
            .into_bytes(),
            None if is_udp => DATAGRAM.into(),
            None => PREFACE.into(),
        };
        Some(Self {
            addresses,
            is_udp,
            question,
            interval: probe.interval.max(MIN_INTERVAL),
        })
    }

    async fn ask(&self) -> io::Result<()> {
        let mut answer = Err(io::ErrorKind::AddrNotAvailable.into());
        for &address in &self.addresses {
            answer = if self.is_udp {
                ask_over_udp(address, &self.question).await
            } else {
                ask_over_tcp(address, &self.question).await
            };
            if answer.is_ok() {
                break;
            }
        }
        answer
    }
}

enum Outcome {
    Answered(Duration),
    TimedOut,
    Failed,
}

/// Probes until it is dropped.
pub struct Prober {
    pub target: Target,
    task: JoinHandle<()>,
    outcomes: mpsc::Receiver<Outcome>,
    was_ever_answered: bool,
    is_failing: bool,
}

impl Prober {
    pub fn spawn(target: Target) -> Self {
        let (sender, outcomes) = mpsc::channel(BACKLOG);
        Self {
            task: tokio::spawn(keep_probing(target.clone(), sender)),
            target,
            outcomes,
            was_ever_answered: false,
            is_failing: false,
        }
    }

    /// A server that has never answered may just not know the question, so its silence is no
    /// sign of overload.
    pub fn next_latency(&mut self) -> Option<Duration> {
        loop {
            let outcome = self.outcomes.try_recv().ok()?;
            self.is_failing = !matches!(outcome, Outcome::Answered(_));
            self.was_ever_answered |= !self.is_failing;
            match outcome {
                Outcome::Answered(latency) => return Some(latency),
                Outcome::TimedOut if self.was_ever_answered => return Some(TIMEOUT),
                Outcome::TimedOut | Outcome::Failed => {}
            }
        }
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Probes overlap, so that a slow server is measured as often as a quick one.
async fn keep_probing(target: Target, outcomes: mpsc::Sender<Outcome>) {
    let mut beat = time::interval(target.interval);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut probes = JoinSet::new();
    loop {
        beat.tick().await;
        while probes.try_join_next().is_some() {}
        let (target, outcomes) = (target.clone(), outcomes.clone());
        probes.spawn(async move {
            let began = Instant::now();
            let outcome = match time::timeout(TIMEOUT, target.ask()).await {
                Ok(Ok(())) => Outcome::Answered(began.elapsed()),
                Ok(Err(_)) => Outcome::Failed,
                Err(_) => Outcome::TimedOut,
            };
            outcomes.try_send(outcome).ok();
        });
    }
}

/// A close is an answer too: the server got round to the connection.
async fn ask_over_tcp(address: SocketAddr, question: &[u8]) -> io::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(question).await?;
    stream.read(&mut [0; 4096]).await.map(drop)
}

async fn ask_over_udp(address: SocketAddr, question: &[u8]) -> io::Result<()> {
    let any: IpAddr = match address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(address).await?;
    socket.send(question).await?;
    socket.recv(&mut [0]).await.map(drop)
}
