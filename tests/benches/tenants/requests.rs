//! The kernel's time for a request and its reply, with one tenant and with many.
//!
//! Both have the same ten thousand clients on open connections, in random order.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use throttle::policy::{Limit, Protocol, Rate, Secret, Tenant};
use throttle_tests::packet::{ACK, PSH, SYN};
use throttle_tests::{Packet, Report, SERVER4, Target};

use crate::MANY;
use crate::rig::{PORT, Rig, policy};

const ROUNDS: usize = 15;
const RESPONSE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

#[derive(Clone, Copy, PartialEq)]
enum KnownBy {
    Address,
    Key,
}

pub fn measure(report: &mut Report) {
    for (name, known_by) in [("address", KnownBy::Address), ("key", KnownBy::Key)] {
        let mut sites = [1, MANY].map(|tenants| Site::new(tenants, known_by));
        // In turns, so that both meet the same noise.
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| sites.each_mut().map(Site::round_ns))
            .collect();
        let [one, many] = [0, 1].map(|site| median(rounds.iter().map(|it| it[site]).collect()));
        report.note(&format!("a request, 1 tenant known by {name}"), one, "ns");
        report.note(
            &format!("a request, 10,000 tenants known by {name}"),
            many,
            "ns",
        );
        report.check(
            &format!("10,000 against 1, by {name}"),
            many / one,
            "x",
            Target::AtMost(1.5),
        );

        let rig = &mut sites[1].rig;
        let slowest_ms = rig.ticks.iter().max().unwrap().as_secs_f64() * 1000.0;
        let name = format!("slowest tick, 10,000 active tenants known by {name}");
        report.check(&name, slowest_ms, "ms", Target::AtMost(5.0));
        std::thread::sleep(Duration::from_millis(300));
        rig.tick_if_due();
        let tenants = rig.admission.report().tenants;
        assert!(tenants.iter().all(|it| it.admitted_cost == ROUNDS as u64));
    }
}

struct Site {
    rig: Rig,
    clients: Vec<Client>,
}

struct Client {
    address: SocketAddr,
    request: String,
    sent: u32,
    received: u32,
}

impl Site {
    fn new(tenants: usize, known_by: KnownBy) -> Self {
        let tenant = |index| {
            let mut tenant = Tenant {
                name: format!("tenant {index}"),
                requests: Some(Rate::per_second(1e7)),
                ..Tenant::default()
            };
            match known_by {
                KnownBy::Key => tenant.keys.push(Secret::new(&key(index))),
                KnownBy::Address if tenants == 1 => {
                    tenant.sources.push("10.0.0.0/8".parse().unwrap());
                }
                KnownBy::Address => tenant
                    .sources
                    .push(ipnet::IpNet::new_assert(address(index), 24).trunc()),
            }
            tenant
        };
        let rig = Rig::new(policy(
            Protocol::Http,
            Limit::Adaptive,
            (0..tenants).map(tenant).collect(),
        ));
        let clients = (0..MANY)
            .map(|it| Client::connect(&rig, address(it), &key(it % tenants)))
            .collect();
        Self { rig, clients }
    }

    /// The mean over one request from every client.
    fn round_ns(&mut self) -> f64 {
        fastrand::shuffle(&mut self.clients);
        let mut spent = Duration::ZERO;
        for client in &mut self.clients {
            self.rig.tick_if_due();
            spent += client.ask(&self.rig).expect("nothing is refused");
        }
        spent.as_nanos() as f64 / MANY as f64
    }
}

impl Client {
    fn connect(rig: &Rig, address: IpAddr, key: &str) -> Self {
        let mut client = Self {
            address: (address, 40_000).into(),
            request: format!(
                "GET /orders/7 HTTP/1.1\r\nHost: api.example\r\nX-Api-Key: {key}\r\n\r\n"
            ),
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

    fn ask(&mut self, rig: &Rig) -> Option<Duration> {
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

fn address(index: usize) -> IpAddr {
    Ipv4Addr::new(10, (index >> 8) as u8, index as u8, 1).into()
}

fn key(index: usize) -> String {
    format!("key-{index:028}")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
