//! The gate on fresh maps, with a clock that the test moves.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use throttle::daemon::gate::Gate;
use throttle::kernel::{Kernel, Program, monotonic_ns};
use throttle::policy::Policy;
use throttle_tests::packet::{ACK, SYN};
use throttle_tests::{Packet, SERVER4, SERVER6};

const XDP_DROP: u32 = 1;
pub const XDP_PASS: u32 = 2;
pub const TC_SHOT: u32 = 2;
pub const TC_UNSPEC: u32 = u32::MAX;

pub const PORT: u16 = 8080;
pub const TEN_PACKETS: &str = "[per_source]\npackets = \"10/s\"\n";

pub struct Rig {
    pub kernel: Kernel,
    pub gate: Gate,
    pub xdp: Program,
    now_ns: Cell<u64>,
}

impl Rig {
    pub fn new(config: &str) -> Self {
        let kernel = Kernel::unpinned().unwrap();
        let mut rig = Self {
            gate: Gate::open(&kernel).unwrap(),
            xdp: kernel.program("gate_xdp").unwrap(),
            kernel,
            now_ns: Cell::new(monotonic_ns()),
        };
        rig.configure(config);
        rig.advance(Duration::ZERO);
        rig
    }

    pub fn configure(&mut self, config: &str) {
        self.apply(&Policy::parse(config).unwrap());
    }

    pub fn apply(&mut self, policy: &Policy) {
        self.gate.stage(policy).unwrap();
        self.gate.flip();
    }

    /// Returns the new time.
    pub fn advance(&self, time: Duration) -> u64 {
        self.now_ns.set(self.now_ns.get() + time.as_nanos() as u64);
        self.gate.maps().stop_clock(self.now_ns.get());
        self.now_ns.get()
    }

    pub fn passes_frame(&self, frame: &[u8]) -> bool {
        passes(&self.xdp, frame)
    }

    pub fn passes(&self, packet: &Packet) -> bool {
        self.passes_frame(&packet.frame())
    }

    /// How many of `count` copies pass, all at this instant.
    pub fn passed(&self, packet: &Packet, count: usize) -> usize {
        let frame = packet.frame();
        (0..count).filter(|_| self.passes_frame(&frame)).count()
    }

    pub fn passed_of(&self, packets: impl IntoIterator<Item = Packet>) -> usize {
        packets.into_iter().filter(|it| self.passes(it)).count()
    }

    /// Shows the gate a packet that the server sends.
    pub fn send(&self, packet: &Packet) {
        let egress = self.kernel.program("gate_egress_ethernet").unwrap();
        assert_eq!(egress.run(&packet.frame()).unwrap(), TC_UNSPEC);
    }

    pub fn connect(&self, client: IpAddr) -> Connection {
        let connection = Connection(client);
        assert!(self.passes(&connection.inbound().flags(SYN).seq(CLIENT_NEXT - 1)));
        self.send(&connection.outbound().flags(SYN | ACK).seq(SERVER_NEXT - 1));
        assert!(self.passes(&connection.inbound()));
        connection
    }

    pub fn dropped_for(&self, reason: &str) -> u64 {
        self.gate.report().reasons[reason].packets
    }
}

pub fn passes(xdp: &Program, frame: &[u8]) -> bool {
    match xdp.run(frame).unwrap() {
        XDP_PASS => true,
        XDP_DROP => false,
        other => panic!("the gate returned {other}"),
    }
}

pub const CLIENT_NEXT: u32 = 0x1234_5678;
pub const SERVER_NEXT: u32 = 0xffff_fff0;

/// Its segments bear the numbers that follow the handshake.
pub struct Connection(pub IpAddr);

impl Connection {
    pub fn inbound(&self) -> Packet {
        tcp(self.0, PORT).seq(CLIENT_NEXT).ack(SERVER_NEXT)
    }

    pub fn outbound(&self) -> Packet {
        let packet = Packet::tcp((server_for(self.0), PORT), (self.0, 40_000));
        packet.seq(SERVER_NEXT).ack(CLIENT_NEXT)
    }
}

pub fn server_for(client: IpAddr) -> IpAddr {
    if client.is_ipv4() { SERVER4 } else { SERVER6 }
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn udp(client: IpAddr) -> Packet {
    Packet::udp((client, 40_000), (server_for(client), PORT))
}

pub fn tcp(client: IpAddr, port: u16) -> Packet {
    Packet::tcp((client, 40_000), (server_for(client), port))
}

pub fn syn(client: IpAddr) -> Packet {
    tcp(client, PORT).flags(SYN)
}

/// A different address for each number, spread over the networks of 10.0.0.0/8.
pub fn stranger(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0000 | (number.wrapping_mul(0x9e_3779) & 0xff_ffff)).into()
}

/// Gives an untagged IPv4 frame the source of a [`stranger`]. The gate reads no checksum.
pub fn forge(frame: &mut [u8], number: u32) -> &[u8] {
    let IpAddr::V4(source) = stranger(number) else {
        unreachable!()
    };
    frame[26..30].copy_from_slice(&source.octets());
    frame
}
