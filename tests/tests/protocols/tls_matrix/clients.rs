//! Clients of five stacks. Each takes a cell's orders, as lines, on a connection of their own.
//!
//! The first line is `ADDRESS PORT VERSION IDENTITY PROTOCOL,…`. Each further one gets an answer,
//! which may be `failed: WHY`.
//!
//! | order | answer |
//! |---|---|
//! | `open`, or `resume` to offer the last session | the version, and `full` or `resumed` |
//! | a path to get | the nanoseconds from before the request to after the reply, and the reply's body |
//! | `close` | `closed` |

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, ProtocolVersion, RootCertStore, StreamOwned,
    version,
};
use throttle_tests::servers::{start, wait_for_listener};
use throttle_tests::{Host, Process, require};

use super::programs::{SERVER_NAME, go, java, source};
use crate::support::{connect, python};

/// The value is the port on which its program takes orders.
#[derive(Clone, Copy, Debug)]
pub enum Client {
    OpenSsl = 7100,
    JdkSocket,
    JdkEngine,
    Go,
    Node,
    Rustls,
}

impl Client {
    pub const ALL: [Self; 6] = [
        Self::OpenSsl,
        Self::JdkSocket,
        Self::JdkEngine,
        Self::Go,
        Self::Node,
        Self::Rustls,
    ];

    /// A connection for one cell's orders.
    pub fn control(self, host: &Host) -> TcpStream {
        if !matches!(self, Self::Rustls) {
            return connect(host, (Ipv4Addr::LOCALHOST, self as u16)).unwrap();
        }
        let listener = host
            .enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
            .unwrap();
        let address = listener.local_addr().unwrap();
        let (control, dir) = (connect(host, address).unwrap(), host.dir().to_owned());
        let (orders, _) = listener.accept().unwrap();
        host.enter(|| thread::spawn(move || Rustls::take_orders(&orders, &dir)));
        control
    }
}

/// All but rustls, which runs in this process.
pub fn start_all(host: &Host) -> [Process; 4] {
    let ports = Client::ALL.map(|it| it as u16);
    let [openssl, socket, engine, go_port, node_port, _] = ports;
    let mut python = python(host, source("client.py").to_str().unwrap());
    let mut node = host.command(require("node", "nodejs"));
    node.arg(source("client.js")).arg(node_port.to_string());
    let processes = [
        start(host, python.arg(openssl.to_string()), openssl),
        start(host, &mut java(host, "client", &[socket, engine]), socket),
        start(host, &mut go(host, "client", &[go_port]), go_port),
        start(host, &mut node, node_port),
    ];
    wait_for_listener(host, engine);
    processes
}

struct Rustls {
    server: SocketAddr,
    config: ClientConfig,
    stream: Option<StreamOwned<ClientConnection, TcpStream>>,
}

impl Rustls {
    fn take_orders(mut control: &TcpStream, dir: &Path) {
        let mut lines = BufReader::new(control).lines().map_while(Result::ok);
        let mut client = Self::new(&lines.next().unwrap(), dir).unwrap();
        for order in lines {
            let answer = (client.obey(&order)).unwrap_or_else(|error| format!("failed: {error}"));
            control.write_all((answer + "\n").as_bytes()).unwrap();
        }
    }

    fn new(line: &str, dir: &Path) -> Result<Self, Box<dyn Error>> {
        let words: Vec<_> = line.split(' ').collect();
        let [address, port, version, identity, protocols] = words[..] else {
            return Err(line.into());
        };
        let certificate = |name| CertificateDer::from_pem_file(dir.join(format!("{name}.pem")));
        let mut roots = RootCertStore::empty();
        roots.add(certificate("site")?)?;
        let version = match version {
            "TLSv1.2" => &version::TLS12,
            _ => &version::TLS13,
        };
        #[expect(
            deprecated,
            reason = "it is the provider that the workspace already builds"
        )]
        let provider = ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])?
            .with_root_certificates(roots);
        let mut config = if identity == "nobody" {
            builder.with_no_client_auth()
        } else {
            let key = PrivateKeyDer::from_pem_file(dir.join(format!("{identity}.key")))?;
            builder.with_client_auth_cert(vec![certificate(identity)?], key)?
        };
        config.alpn_protocols = protocols.split(',').map(Vec::from).collect();
        Ok(Self {
            server: SocketAddr::new(address.parse()?, port.parse()?),
            config,
            stream: None,
        })
    }

    fn obey(&mut self, order: &str) -> Result<String, Box<dyn Error>> {
        match order {
            "open" => {
                self.config.resumption = Resumption::default();
                self.open()
            }
            "resume" => self.open(),
            "close" => {
                let mut stream = self.stream.take().ok_or("not open")?;
                stream.conn.send_close_notify();
                stream.flush()?;
                Ok("closed".into())
            }
            path => self.get(path),
        }
    }

    fn open(&mut self) -> Result<String, Box<dyn Error>> {
        let mut socket = TcpStream::connect(self.server)?;
        socket.set_nodelay(true)?;
        let mut tls =
            ClientConnection::new(Arc::new(self.config.clone()), SERVER_NAME.try_into()?)?;
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut socket)?;
        }
        let version = match tls.protocol_version() {
            Some(ProtocolVersion::TLSv1_2) => "TLSv1.2",
            Some(ProtocolVersion::TLSv1_3) => "TLSv1.3",
            _ => "other",
        };
        let kind = match tls.handshake_kind() {
            Some(HandshakeKind::Resumed) => "resumed",
            _ => "full",
        };
        self.stream = Some(StreamOwned::new(tls, socket));
        Ok(format!("{version} {kind}"))
    }

    fn get(&mut self, path: &str) -> Result<String, Box<dyn Error>> {
        let stream = self.stream.as_mut().ok_or("not open")?;
        let request = format!("GET {path} HTTP/1.1\r\nHost: {SERVER_NAME}\r\n\r\n");
        let (began, mut reply) = (Instant::now(), Vec::new());
        stream.write_all(request.as_bytes())?;
        stream.read_until(b'>', &mut reply)?;
        let took_ns = began.elapsed().as_nanos();
        let body = str::from_utf8(&reply)?.lines().last().ok_or("closed")?;
        Ok(format!("{took_ns} {body}"))
    }
}
