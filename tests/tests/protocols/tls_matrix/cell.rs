//! One client, server, version and handshake. It has an address and a service of its own, so that
//! the daemon's figures are its alone.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use throttle::api::admission::Report;
use throttle_tests::Host;

use super::clients::Client;
use super::servers::Server;

pub const VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];
/// The status rounds its times.
const ROUNDING_MS: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    Plain,
    Resumed,
    Certificate,
    /// The server asks for one, and the client has none.
    NoCertificate,
    LongHello,
    /// A long hello resumes a session that began with a certificate, of RSA.
    Everything,
}

impl Handshake {
    pub const ALL: [Self; 6] = [
        Self::Plain,
        Self::Resumed,
        Self::Certificate,
        Self::NoCertificate,
        Self::LongHello,
        Self::Everything,
    ];

    fn resumes(self) -> bool {
        matches!(self, Self::Resumed | Self::Everything)
    }

    fn identity(self) -> Option<&'static str> {
        match self {
            Self::Certificate => Some("ecdsa"),
            Self::Everything => Some("rsa"),
            _ => None,
        }
    }

    fn asks_for_certificate(self) -> bool {
        self == Self::NoCertificate || self.identity().is_some()
    }

    fn has_long_hello(self) -> bool {
        matches!(self, Self::LongHello | Self::Everything)
    }

    /// For ALPN. In a long hello, made-up names push HTTP out of the first segment.
    fn protocols(self) -> String {
        const NAMES_IN_A_SEGMENT: usize = 6;
        const NAME_BYTES: usize = 250;
        let names = usize::from(self.has_long_hello()) * NAMES_IN_A_SEGMENT;
        ("x".repeat(NAME_BYTES) + ",").repeat(names) + "http/1.1"
    }
}

pub struct Cell {
    pub name: String,
    pub address: Ipv4Addr,
    /// The first thing that went wrong. The cell then takes no further part.
    pub miss: Option<String>,
    port: u16,
    version: &'static str,
    handshake: Handshake,
    control: BufReader<TcpStream>,
    connections: usize,
    /// For each answered request: the handler's delay, and the time that the client measured.
    answered: Vec<[Duration; 2]>,
    refused: u64,
}

type Kind = (Client, Server, &'static str, Handshake);

impl Cell {
    /// Go's tickets of TLS 1.2 state no lifetime, so the JDK discards them and cannot resume.
    pub fn can_be((client, server, version, handshake): Kind) -> bool {
        let is_jdk = matches!(client, Client::JdkSocket | Client::JdkEngine);
        !(is_jdk && matches!(server, Server::Go) && version == "TLSv1.2" && handshake.resumes())
    }

    pub fn new(host: &Host, address: Ipv4Addr, (client, server, version, handshake): Kind) -> Self {
        let mut cell = Self {
            name: format!("{client:?}-to-{server:?}-{version}-{handshake:?}"),
            address,
            miss: None,
            port: server.port(handshake.asks_for_certificate()),
            version,
            handshake,
            control: BufReader::new(client.control(host)),
            connections: 0,
            answered: Vec::new(),
            refused: 0,
        };
        let (identity, protocols) = (
            handshake.identity().unwrap_or("nobody"),
            handshake.protocols(),
        );
        let line = format!("{address} {} {version} {identity} {protocols}", cell.port);
        cell.order(&line).unwrap();
        cell
    }

    /// Its part of the config. `auto` would only watch a connection whose offer of HTTP it had missed.
    pub fn service(&self, limit: &str) -> String {
        let (name, address, port) = (&self.name, self.address, self.port);
        let protocol = if self.handshake.has_long_hello() {
            "auto"
        } else {
            "tls"
        };
        format!(
            "[[service]]\nname = '{name}'\naddress = '{address}'\nport = {port}\n\
             protocol = '{protocol}'\n{limit}\n"
        )
    }

    /// Connects, and makes a request for each delay. The first follows the handshake at once.
    pub fn open(&mut self, delays: &[Duration]) -> Result<()> {
        let (order, kind) = if self.handshake.resumes() && self.connections > 0 {
            ("resume", "resumed")
        } else {
            ("open", "full")
        };
        let orders = [order.into()].into_iter().chain(delays.iter().map(path));
        self.order(&orders.collect::<Vec<_>>().join("\n"))?;
        self.expect(&format!("{} {kind}", self.version))?;
        self.connections += 1;
        delays.iter().try_for_each(|delay| self.take_reply(*delay))
    }

    pub fn get(&mut self, delay: Duration) -> Result<()> {
        self.order(&path(&delay))?;
        self.take_reply(delay)
    }

    pub fn be_refused(&mut self) -> Result<()> {
        self.order(&path(&Duration::ZERO))?;
        let answer = self.answer()?;
        ensure!(answer.starts_with("failed"), "the request was served");
        self.refused += 1;
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        self.order("close")?;
        self.expect("closed")
    }

    pub fn check_counts(&self, report: &Report) -> Result<()> {
        let service = report.service(&self.name).context("no service")?;
        let counted = (service.admitted, service.refused.total());
        let made = (self.answered.len() as u64, self.refused);
        ensure!(
            counted == made,
            "admitted and refused are {counted:?}, not {made:?}"
        );
        Ok(())
    }

    /// Once the end of every request is known. The pool's mean is a plain one while they are few.
    pub fn check_counts_and_times(&self, report: &Report) -> Result<()> {
        self.check_counts(report)?;
        let pool = report.pool(&self.name).context("no pool")?;
        ensure!(pool.in_flight == 0, "a slot is still held");
        let [least, most] = [0, 1].map(|bound| {
            let sum: Duration = self.answered.iter().map(|it| it[bound]).sum();
            sum.as_secs_f64() * 1e3 / self.answered.len() as f64
        });
        let mean = pool.first_byte_ms.context("nothing was timed")?;
        ensure!(
            (least..=most + ROUNDING_MS).contains(&mean),
            "the mean is {mean} ms, but the handler slept {least:.3} and the client waited {most:.3}"
        );
        Ok(())
    }

    /// `cut` is how many of its hellos did not end in their first segment.
    pub fn check_hellos(&self, cut: usize) -> Result<()> {
        let is_as_claimed = !self.handshake.has_long_hello() || cut == self.connections;
        ensure!(is_as_claimed, "{cut} of {} were cut", self.connections);
        Ok(())
    }

    fn take_reply(&mut self, delay: Duration) -> Result<()> {
        let answer = self.answer()?;
        let subject = self.handshake.identity().map(|it| format!("CN={it}"));
        let body = format!(" <{}>", subject.unwrap_or_default());
        let took_ns = (answer.strip_suffix(&body))
            .with_context(|| format!("the client says `{answer}`, not a time and{body}"))?;
        self.answered
            .push([delay, Duration::from_nanos(took_ns.parse()?)]);
        Ok(())
    }

    fn order(&mut self, lines: &str) -> Result<()> {
        Ok((self.control.get_mut()).write_all(format!("{lines}\n").as_bytes())?)
    }

    fn answer(&mut self) -> Result<String> {
        let line = (&mut self.control).lines().next();
        line.context("the client has gone")?
            .context("the client is silent")
    }

    fn expect(&mut self, expected: &str) -> Result<()> {
        let answer = self.answer()?;
        ensure!(
            answer == expected,
            "the client says `{answer}`, not `{expected}`"
        );
        Ok(())
    }
}

fn path(delay: &Duration) -> String {
    format!("/{}", delay.as_millis())
}
