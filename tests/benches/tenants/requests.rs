//! The kernel's time for a request and its reply, with one tenant and with many.
//!
//! Both have the same ten thousand clients on open connections, in random order.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use throttle::policy::{Limit, Protocol, Rate, Secret, Tenant};
use throttle_tests::rig::{Client, Rig, policy};
use throttle_tests::{Report, Target, median};

use crate::MANY;

const ROUNDS: usize = 15;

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
            Target::at_most(1.5),
        );

        let rig = &mut sites[1].rig;
        let slowest_ms = rig.ticks.iter().max().unwrap().as_secs_f64() * 1000.0;
        let name = format!("slowest tick, 10,000 active tenants known by {name}");
        report.check(&name, slowest_ms, "ms", Target::at_most(5.0).floor(3.0));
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
            .map(|it| Client::connect(&rig, address(it), request(&key(it % tenants))))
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

fn request(key: &str) -> String {
    format!("GET /orders/7 HTTP/1.1\r\nHost: api.example\r\nX-Api-Key: {key}\r\n\r\n")
}

fn address(index: usize) -> IpAddr {
    Ipv4Addr::new(10, (index >> 8) as u8, index as u8, 1).into()
}

fn key(index: usize) -> String {
    format!("key-{index:028}")
}
