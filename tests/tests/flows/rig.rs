//! The programs on fresh maps, with the test in the part of both stacks and of the daemon.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use aya::TestRunOptions;
use etherparse::{NetHeaders, PacketHeaders, TcpHeader, TransportHeader};
use throttle::daemon::gate::Gate;
use throttle::kernel::admission::{Budgets, Flows, Rulebook, Samples};
use throttle::kernel::meters::{Metered, Meters};
use throttle::kernel::{Kernel, Program, monotonic_ns};
use throttle::policy::Policy;
use throttle::policy::tables::admission::{Ids, compile};
use throttle_common::admission::flow::FLOW_BYTES;
use throttle_common::admission::layout::budgets::Pool;
use throttle_common::admission::layout::flow::FlowKey;
use throttle_common::admission::layout::records::{Sample, Service};
use throttle_common::admission::slots;
use throttle_tests::packet::{ACK, CLIENT_MAC, FIN, PSH, RST, SERVER_MAC, SYN};
use throttle_tests::{CLIENT4, Host, Packet, SERVER4, SERVER6, Wire};

pub const PORT: u16 = 8080;
pub const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

const TC_ACT_SHOT: u32 = 2;
const TC_ACT_REDIRECT: u32 = 7;

pub struct Rig {
    pub kernel: Kernel,
    pub budgets: Budgets,
    pub ids: Ids,
    pub host: Host,
    /// A test run sends copies out of the loopback device.
    wire: Wire,
    ingress: Program,
    egress: Program,
    samples: RefCell<Samples>,
    next_port: Cell<u16>,
}

/// A segment that the kernel wrote. Its checksums were right.
#[derive(Debug)]
pub struct Written {
    pub to: IpAddr,
    pub tcp: TcpHeader,
    pub text: String,
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub enum Fate {
    Passed,
    Dropped,
    Answered(Written),
    /// An answer for the client, and a reset for the server.
    Refused(Written, Written),
}

impl Fate {
    pub fn is_passed(&self) -> bool {
        matches!(self, Self::Passed)
    }

    pub fn is_dropped(&self) -> bool {
        matches!(self, Self::Dropped)
    }

    #[track_caller]
    pub fn answer(self) -> Written {
        match self {
            Self::Answered(answer) | Self::Refused(answer, _) => answer,
            other => panic!("no answer: {other:?}"),
        }
    }

    /// 200 if the request passed.
    #[track_caller]
    pub fn status(self) -> u16 {
        match self {
            Self::Passed => 200,
            other => other.answer().text[9..12].parse().unwrap(),
        }
    }
}

impl Rig {
    /// One service, `api`, with `more` after its keys.
    pub fn serving(protocol: &str, more: &str) -> Self {
        Self::new(&service(protocol, more))
    }

    pub fn new(config: &str) -> Self {
        let (kernel, host) = (Kernel::unpinned().unwrap(), Host::new());
        let mut rig = Self {
            budgets: Budgets::open(&kernel).unwrap(),
            ids: Ids::default(),
            wire: Wire::tap(&host, "lo"),
            ingress: kernel.program("ingress_ethernet").unwrap(),
            egress: kernel.program("egress_ethernet").unwrap(),
            samples: Samples::open(&kernel).unwrap().into(),
            next_port: Cell::new(20_000),
            host,
            kernel,
        };
        rig.configure(config);
        // No heartbeat or lease runs out, however slow the machine is.
        let hour_ns = 3_600_000_000_000;
        (rig.budgets.settings().heartbeat_ns).store(monotonic_ns() + hour_ns);
        rig.set_leases(hour_ns, hour_ns);
        rig
    }

    pub fn configure(&mut self, config: &str) {
        let policy = Policy::parse(config).unwrap();
        self.ids = self.ids.assigned(&policy);
        let mut rulebook = Rulebook::open(&self.kernel).unwrap();
        let tables = compile(&policy, &self.ids, self.kernel.secret());
        rulebook.stage(&tables).unwrap();
        rulebook.flip();
        let mut gate = Gate::open(&self.kernel).unwrap();
        gate.stage(&policy).unwrap();
        gate.flip();
    }

    pub fn pool(&self) -> &Pool {
        &self.budgets.pools[usize::from(self.ids.pools.get("api").unwrap_or(0))]
    }

    pub fn service(&self) -> &Service {
        &self.budgets.services[usize::from(self.ids.services.id("api"))]
    }

    pub fn set_limit(&self, limit: u64) {
        for rank in &self.pool().ranks {
            rank.ceiling.store(limit);
        }
    }

    pub fn set_leases(&self, long_ns: u64, short_ns: u64) {
        self.pool().lease_ns.store(long_ns);
        self.pool().short_lease_ns.store(short_ns);
    }

    /// Takes the only slot, with a request that is left unanswered.
    pub fn fill(&self) -> Connection<'_> {
        let mut connection = self.connect();
        assert!(connection.send(GET).is_passed());
        self.set_limit(1);
        connection
    }

    /// The pool's count, which must be that of the slots that are held.
    #[track_caller]
    pub fn in_flight(&self) -> u64 {
        let held = self.budgets.slots.iter().filter_map(slots::Slot::lease);
        let weight: u64 = held.map(|it| it.ticket.weight()).sum();
        assert_eq!(self.pool().in_flight.load(), weight);
        self.pool().in_flight.load()
    }

    /// Frees the slots whose lease is the short one, as the daemon does in time.
    pub fn end_short_leases(&self) {
        let leases = self.budgets.slots.iter().filter_map(slots::Slot::lease);
        for lease in leases.filter(|lease| !lease.is_waiting()) {
            assert!(slots::release(&self.budgets, lease.ticket));
        }
    }

    pub fn samples(&self) -> Vec<Sample> {
        let mut all = Vec::new();
        (self.samples.borrow_mut()).drain(u64::MAX, |sample| all.push(sample));
        all
    }

    pub fn flows(&self) -> usize {
        let table = self.kernel.table::<FlowKey, [u8; FLOW_BYTES]>("FLOWS");
        table.unwrap().entries().unwrap().len()
    }

    /// Requests and bytes, of all tenants.
    pub fn metered(&self) -> (u64, u64) {
        let (mut requests, mut bytes) = (0, 0);
        let meters = Meters::open(&self.kernel).unwrap().table;
        let add = |it: Metered| {
            (requests, bytes) = (requests + it.requests, bytes + it.bytes);
        };
        meters.for_each(add).unwrap();
        (requests, bytes)
    }

    pub fn reap_all(&self) {
        let mut flows = Flows::open(&self.kernel).unwrap();
        flows.reap(Duration::ZERO).unwrap();
    }

    /// Both ends' numbers are about to wrap.
    pub fn unopened(&self, client: IpAddr) -> Connection<'_> {
        let port = self.next_port.replace(self.next_port.get() + 1);
        let server = if client.is_ipv4() { SERVER4 } else { SERVER6 };
        Connection {
            rig: self,
            client: (client, port).into(),
            server: (server, PORT).into(),
            client_next: u32::MAX - 20,
            server_next: i32::MAX as u32 - 20,
            is_outbound: false,
        }
    }

    pub fn connect(&self) -> Connection<'_> {
        self.connect_from(CLIENT4)
    }

    pub fn connect_from(&self, client: IpAddr) -> Connection<'_> {
        let mut connection = self.unopened(client);
        assert!(connection.shake_hands().is_passed());
        connection
    }

    pub fn run(&self, is_ingress: bool, packet: &Packet) -> Fate {
        let program = if is_ingress {
            &self.ingress
        } else {
            &self.egress
        };
        let (mut frame, mut out) = (packet.frame(), vec![0; 1 << 16]);
        if !is_ingress {
            frame[..12].copy_from_slice(&[CLIENT_MAC, SERVER_MAC].concat());
        }
        let options = TestRunOptions {
            data_in: Some(&frame),
            data_out: Some(&mut out),
            ..TestRunOptions::new()
        };
        let result = self.host.enter(|| program.run_with(options)).unwrap();
        out.truncate(result.data_size_out as usize);
        match result.return_value {
            TC_ACT_SHOT => Fate::Dropped,
            TC_ACT_REDIRECT => Fate::Answered(Written::parse(&out)),
            _ if out == frame => Fate::Passed,
            _ => {
                let copy = self.wire.receive(throttle_tests::PATIENCE).unwrap();
                // What leaves by loopback is seen again as it enters.
                if is_ingress {
                    self.wire.receive(throttle_tests::PATIENCE).unwrap();
                }
                Fate::Refused(Written::parse(&copy), Written::parse(&out))
            }
        }
    }
}

pub fn service(protocol: &str, more: &str) -> String {
    format!("[[service]]\nname = \"api\"\nport = {PORT}\nprotocol = \"{protocol}\"\n{more}\n")
}

impl Written {
    fn parse(frame: &[u8]) -> Self {
        let headers = PacketHeaders::from_ethernet_slice(frame).unwrap();
        let (Some(TransportHeader::Tcp(tcp)), text) = (headers.transport, headers.payload.slice())
        else {
            panic!("not TCP");
        };
        let (to, checksum) = match headers.net {
            Some(NetHeaders::Ipv4(ip, _)) => {
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                (ip.destination.into(), tcp.calc_checksum_ipv4(&ip, text))
            }
            Some(NetHeaders::Ipv6(ip, _)) => {
                (ip.destination.into(), tcp.calc_checksum_ipv6(&ip, text))
            }
            _ => panic!("not IP"),
        };
        // 0 and 0xffff are one number in a checksum.
        assert_eq!(tcp.checksum % 0xffff, checksum.unwrap() % 0xffff);
        let (text, bytes) = (String::from_utf8_lossy(text).into(), text.to_vec());
        Self {
            to,
            tcp,
            text,
            bytes,
        }
    }
}

/// Both ends of a connection. A number moves on when a segment passes.
#[derive(Clone)]
pub struct Connection<'a> {
    rig: &'a Rig,
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub client_next: u32,
    pub server_next: u32,
    pub is_outbound: bool,
}

impl Connection<'_> {
    pub fn client_packet(&self, flags: u8) -> Packet {
        let packet = Packet::tcp(self.client, self.server).flags(flags);
        packet.seq(self.client_next).ack(self.server_next)
    }

    pub fn server_packet(&self, flags: u8) -> Packet {
        let packet = Packet::tcp(self.server, self.client).flags(flags);
        packet.seq(self.server_next).ack(self.client_next)
    }

    pub fn run_client(&self, packet: &Packet) -> Fate {
        self.rig.run(!self.is_outbound, packet)
    }

    pub fn run_server(&self, packet: &Packet) -> Fate {
        self.rig.run(self.is_outbound, packet)
    }

    /// Up to the client's ACK.
    pub fn half_open(&mut self) -> Fate {
        let fate = self.client_says(SYN, b"");
        if fate.is_passed() {
            self.server_says(SYN | ACK, b"");
        }
        fate
    }

    pub fn shake_hands(&mut self) -> Fate {
        match self.half_open() {
            Fate::Passed => self.client_says(ACK, b""),
            refused => refused,
        }
    }

    pub fn send(&mut self, payload: impl AsRef<[u8]>) -> Fate {
        self.client_says(PSH | ACK, payload.as_ref())
    }

    pub fn reply(&mut self, payload: impl AsRef<[u8]>) {
        self.server_says(PSH | ACK, payload.as_ref());
    }

    /// The status of one whole exchange.
    pub fn ask(&mut self, request: &str) -> u16 {
        let status = self.send(request).status();
        if status == 200 {
            self.reply(OK);
        }
        status
    }

    pub fn close(&mut self) {
        assert!(self.client_says(FIN | ACK, b"").is_passed());
        self.server_says(FIN | ACK, b"");
        assert!(self.client_says(ACK, b"").is_passed());
    }

    pub fn reset(&mut self) {
        assert!(self.client_says(RST, b"").is_passed());
    }

    pub fn client_says(&mut self, flags: u8, payload: &[u8]) -> Fate {
        let fate = self.run_client(&self.client_packet(flags).payload(payload));
        if !fate.is_dropped() {
            self.client_next = past(self.client_next, flags, payload);
        }
        fate
    }

    pub fn server_says(&mut self, flags: u8, payload: &[u8]) {
        let fate = self.run_server(&self.server_packet(flags).payload(payload));
        assert!(fate.is_passed(), "a server's segment was touched");
        self.server_next = past(self.server_next, flags, payload);
    }
}

pub fn past(sequence: u32, flags: u8, payload: &[u8]) -> u32 {
    sequence.wrapping_add(payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0))
}
