//! The TC programs and the daemon's side of them, in this process and attached to nothing.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aya::TestRunOptions;
use tempfile::TempDir;
use throttle::daemon::admission::Admission;
use throttle::kernel::{Kernel, Program};
use throttle::policy::{Limit, Policy, Pool, Protocol, Service, Tenant};

use crate::packet::{ACK, PSH, SYN};
use crate::{Packet, SERVER4};

pub const PORT: u16 = 8080;
const TICK: Duration = Duration::from_millis(50);
const TC_ACT_UNSPEC: u32 = u32::MAX;
const RESPONSE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub struct Rig {
    pub admission: Admission,
    /// How long each took, with its report.
    pub ticks: Vec<Duration>,
    next_tick: Instant,
    ingress: Program,
    egress: Program,
    _run_dir: TempDir,
}

/// One service, which knows tenants by `X-Api-Key` if they have keys.
pub fn policy(protocol: Protocol, limit: Limit, tenants: Vec<Tenant>) -> Policy {
    let has_keys = tenants.iter().any(|tenant| !tenant.keys.is_empty());
    Policy {
        pools: vec![Pool {
            limit,
            ..Pool::default()
        }],
        services: vec![Service {
            port: PORT,
            protocol,
            tenant_header: has_keys.then(|| "x-api-key".into()),
            ..Service::default()
        }],
        tenants,
        ..Policy::default()
    }
}

impl Rig {
    pub fn new(policy: Policy) -> Self {
        let (kernel, run_dir) = (Kernel::unpinned().unwrap(), tempfile::tempdir().unwrap());
        let events = tokio::sync::broadcast::Sender::new(1);
        let mut admission = Admission::open(&kernel, run_dir.path(), events).unwrap();
        admission.stage(&Arc::new(policy)).unwrap();
        admission.flip();
        Self {
            admission,
            ticks: Vec::new(),
            next_tick: Instant::now(),
            ingress: kernel.program("ingress_ethernet").unwrap(),
            egress: kernel.program("egress_ethernet").unwrap(),
            _run_dir: run_dir,
        }
    }

    pub fn tick_if_due(&mut self) {
        let began = Instant::now();
        if began >= self.next_tick {
            self.admission.tick();
            std::hint::black_box(self.admission.report());
            self.ticks.push(began.elapsed());
            self.next_tick = began + TICK;
        }
    }

    /// The time in the program, or None if it did not pass the packet.
    pub fn receive(&self, packet: &Packet) -> Option<Duration> {
        run(&self.ingress, packet)
    }

    pub fn send(&self, packet: &Packet) -> Option<Duration> {
        run(&self.egress, packet)
    }
}

fn run(program: &Program, packet: &Packet) -> Option<Duration> {
    let frame = packet.frame();
    let options = TestRunOptions {
        data_in: Some(&frame),
        ..TestRunOptions::new()
    };
    let result = program.run_with(options).unwrap();
    (result.return_value == TC_ACT_UNSPEC).then_some(result.duration)
}

/// An open connection that repeats one request.
pub struct Client {
    address: SocketAddr,
    request: String,
    sent: u32,
    received: u32,
}

impl Client {
    pub fn connect(rig: &Rig, address: IpAddr, request: String) -> Self {
        let mut client = Self {
            address: (address, 40_000).into(),
            request,
            sent: 0,
            received: 0,
        };
        rig.receive(&client.outgoing().flags(SYN)).unwrap();
        client.sent += 1;
        rig.send(&client.incoming().flags(SYN | ACK)).unwrap();
        client.received += 1;
        rig.receive(&client.outgoing().flags(ACK)).unwrap();
        client
    }

    /// The programs' time for the request and its reply, unless it is refused.
    pub fn ask(&mut self, rig: &Rig) -> Option<Duration> {
        let asking = rig.receive(&self.outgoing().flags(PSH | ACK).payload(&self.request))?;
        self.sent += self.request.len() as u32;
        let answering = rig.send(&self.incoming().flags(PSH | ACK).payload(RESPONSE))?;
        self.received += RESPONSE.len() as u32;
        Some(asking + answering)
    }

    fn outgoing(&self) -> Packet {
        Packet::tcp(self.address, (SERVER4, PORT))
            .seq(self.sent)
            .ack(self.received)
    }

    fn incoming(&self) -> Packet {
        Packet::tcp((SERVER4, PORT), self.address)
            .seq(self.received)
            .ack(self.sent)
    }
}
