//! Asks a service how quickly it answers, where the kernel cannot time its turns.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time;

use crate::policy::{Direction, Protocol, Service};

/// A probe that takes longer counts as this long.
const TIMEOUT: Duration = Duration::from_secs(2);
/// With `TIMEOUT`, it bounds the sockets that a silent server can make one probe hold.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// Probes are work too. Under a limit they slow down to this share of the capacity, but no further
/// than this interval, which the controller needs.
const CAPACITY_SHARE: f64 = 0.02;
const SLOWED_INTERVAL: Duration = Duration::from_millis(250);
/// Far more results than come between two ticks.
const BACKLOG: usize = 256;

/// The opening of an HTTP/2 connection, with empty settings. A server answers it with its own.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const DATAGRAM: &[u8] = b"throttle probe\n";

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// Tried in turn.
    addresses: Vec<SocketAddr>,
    kind: Kind,
    question: Vec<u8>,
    interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Http,
    Http2,
    /// Its protocol is unknown, so any datagram from the server is an answer.
    Udp,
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
        let (kind, question) = match &probe.path {
            Some(path) => {
                let request = format!(
                    "GET {path} HTTP/1.1\r\nHost: {}\r\nUser-Agent: throttle\r\nConnection: close\r\n\r\n",
                    addresses[0]
                );
                (Kind::Http, request.into_bytes())
            }
            None if service.protocol == Protocol::Udp => (Kind::Udp, DATAGRAM.into()),
            None => (Kind::Http2, PREFACE.into()),
        };
        Some(Self {
            addresses,
            kind,
            question,
            interval: probe.interval.max(MIN_INTERVAL),
        })
    }

    /// Fails as the first address did.
    async fn ask(&self) -> Result<()> {
        let mut failure = None;
        for &address in &self.addresses {
            match self.ask_at(address).await {
                Ok(()) => return Ok(()),
                Err(error) => failure = failure.or(Some(error.context(address))),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn ask_at(&self, address: SocketAddr) -> Result<()> {
        match self.kind {
            Kind::Http => check_status_line(ask_over_tcp(address, &self.question).await?),
            Kind::Http2 => check_settings_header(ask_over_tcp(address, &self.question).await?),
            Kind::Udp => Ok(ask_over_udp(address, &self.question).await?),
        }
    }
}

enum Outcome {
    Answered(Duration),
    TimedOut,
    Failed(Arc<str>),
}

/// Probes until it is dropped.
pub struct Prober {
    pub target: Target,
    task: JoinHandle<()>,
    interval: watch::Sender<Duration>,
    outcomes: mpsc::Receiver<Outcome>,
    was_ever_answered: bool,
    error: Option<Arc<str>>,
}

impl Prober {
    pub fn spawn(target: Target) -> Self {
        let (sender, outcomes) = mpsc::channel(BACKLOG);
        let interval = watch::Sender::new(target.interval);
        Self {
            task: tokio::spawn(keep_probing(target.clone(), interval.subscribe(), sender)),
            interval,
            target,
            outcomes,
            was_ever_answered: false,
            error: None,
        }
    }

    /// `capacity` is in requests a second, and 0 while it is unknown.
    pub fn pace(&self, capacity: f64) {
        let slowed = Duration::try_from_secs_f64((CAPACITY_SHARE * capacity).recip());
        let slowed = slowed.unwrap_or_default().min(SLOWED_INTERVAL);
        self.interval.send_replace(slowed.max(self.target.interval));
    }

    /// A server that has never answered may just not know the question, so its silence is no
    /// sign of overload.
    pub fn next_latency(&mut self) -> Option<Duration> {
        loop {
            match self.outcomes.try_recv().ok()? {
                Outcome::Answered(latency) => {
                    (self.error, self.was_ever_answered) = (None, true);
                    return Some(latency);
                }
                Outcome::TimedOut => {
                    self.error = Some(format!("no answer within {TIMEOUT:?}").into());
                    if self.was_ever_answered {
                        return Some(TIMEOUT);
                    }
                }
                Outcome::Failed(error) => self.error = Some(error),
            }
        }
    }

    /// Why the latest probe failed.
    pub fn error(&self) -> Option<Arc<str>> {
        self.error.clone()
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Probes overlap, so that a slow server is measured as often as a quick one.
async fn keep_probing(
    target: Target,
    interval: watch::Receiver<Duration>,
    outcomes: mpsc::Sender<Outcome>,
) {
    let mut probes = JoinSet::new();
    loop {
        while probes.try_join_next().is_some() {}
        let (target, outcomes) = (target.clone(), outcomes.clone());
        probes.spawn(async move {
            let began = Instant::now();
            let outcome = match time::timeout(TIMEOUT, target.ask()).await {
                Ok(Ok(())) => Outcome::Answered(began.elapsed()),
                Ok(Err(error)) => Outcome::Failed(format!("{error:#}").into()),
                Err(_) => Outcome::TimedOut,
            };
            outcomes.try_send(outcome).ok();
        });
        let pause = *interval.borrow();
        time::sleep(pause).await;
    }
}

/// The first `N` bytes of the answer.
async fn ask_over_tcp<const N: usize>(address: SocketAddr, question: &[u8]) -> Result<[u8; N]> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(question).await?;
    // Room for all of a short answer, since closing with bytes unread resets the connection.
    let mut answer = Vec::with_capacity(4096);
    loop {
        if let Some(&start) = answer.first_chunk() {
            return Ok(start);
        }
        let length = stream.read_buf(&mut answer).await?;
        ensure!(length > 0, "the connection closed before a whole answer");
    }
}

/// An error comes without waiting for a worker, so its speed says nothing of the queue.
fn check_status_line(start: [u8; 12]) -> Result<()> {
    let status = match start.strip_prefix(b"HTTP/1.") {
        Some([_, b' ', digits @ ..]) => str::from_utf8(digits).ok(),
        _ => None,
    };
    let status: u16 =
        (status.and_then(|it| it.parse().ok())).context("the answer is not HTTP/1")?;
    ensure!(
        (200..400).contains(&status),
        "the answer is status {status}"
    );
    Ok(())
}

/// A server must begin with a SETTINGS frame (RFC 9113, section 3.4): type 4, no flag, stream 0.
fn check_settings_header(header: [u8; 9]) -> Result<()> {
    let [_, _, _, 4, 0, 0, 0, 0, 0] = header else {
        bail!("the answer is not HTTP/2");
    };
    Ok(())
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
