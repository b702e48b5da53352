//! Fleets in virtual time, with a quota of 1,000 requests of 100 bytes a second.

use super::*;
use crate::policy::{Rate, Tenant};

const QUOTA: f64 = 1_000.0;
const REQUEST_BYTES: u64 = 100;
const STEP_SECONDS: f64 = 0.25;

struct SimulatedHost {
    quotas: Quotas,
    counters: admission::Tenant,
    published: Demand,
}

struct SimulatedFleet {
    hosts: Vec<SimulatedHost>,
    part_in_force: fn(&QuotaPart) -> f64,
    step: i64,
}

impl SimulatedFleet {
    fn limiting_requests(hosts: usize) -> Self {
        let tenant = Tenant {
            requests: Some(Rate::per_second(QUOTA)),
            ..Tenant::default()
        };
        Self::new(hosts, &tenant, |part| part.requests)
    }

    fn new(hosts: usize, tenant: &Tenant, part_in_force: fn(&QuotaPart) -> f64) -> Self {
        let policy = Arc::new(Policy {
            tenants: vec![tenant.clone()],
            ..Policy::default()
        });
        let host = |_| {
            let mut quotas = Quotas::default();
            quotas.configure(&policy);
            SimulatedHost {
                quotas,
                counters: admission::Tenant::default(),
                published: Demand::default(),
            }
        };
        Self {
            hosts: (0..hosts).map(host).collect(),
            part_in_force,
            step: 0,
        }
    }

    fn parts(&mut self) -> Vec<f64> {
        let parts = self.hosts.iter_mut().flat_map(|host| host.quotas.parts());
        parts.map(|part| (self.part_in_force)(&part)).collect()
    }

    /// Offers each host its rate, and returns what all admit a second at the end.
    fn run(&mut self, offered: &[f64], seconds: f64) -> f64 {
        let mut total = 0.0;
        for _ in 0..(seconds / STEP_SECONDS) as usize {
            // As in a real fleet, the tally is a step behind what hosts publish.
            let demand = Demand::sum(self.hosts.iter().map(|host| &host.published));
            let tally = Tally {
                revision: self.step,
                hosts: self.hosts.len() as u32,
                demand,
            };
            self.step += 1;
            total = 0.0;
            let parts = self.parts();
            for ((host, offered), part) in self.hosts.iter_mut().zip(offered).zip(parts) {
                let admitted = offered.min(part * QUOTA);
                total += admitted;
                host.count(*offered, admitted, self.step);
                host.quotas.take(tally.clone());
            }
        }
        total
    }
}

impl SimulatedHost {
    fn count(&mut self, offered: f64, admitted: f64, step: i64) {
        let [offered, admitted] =
            [offered, admitted].map(|rate| (rate * STEP_SECONDS).ceil() as u64);
        self.counters.offered_cost += offered;
        self.counters.admitted_cost += admitted;
        self.counters.bytes += admitted * REQUEST_BYTES;
        self.counters.over_quota += offered - admitted;
        let now_ns = (step as f64 * STEP_SECONDS * 1e9) as u64;
        self.quotas
            .observe(std::slice::from_ref(&self.counters), now_ns);
        if let Some(demand) = self.quotas.news() {
            self.published = demand.clone();
            self.quotas.mark_published(step, demand);
        }
    }
}

#[track_caller]
fn assert_near_quota(admitted: f64) {
    assert!((admitted / QUOTA - 1.0).abs() < 0.05, "{admitted}");
}

#[test]
fn the_total_follows_a_split_that_reverses_and_a_host_that_dies() {
    let bytes = Some(Rate::per_second(QUOTA * REQUEST_BYTES as f64));
    for load in [1.0, 1.2, 3.0, 50.0] {
        for mut fleet in [
            SimulatedFleet::limiting_requests(3),
            SimulatedFleet::new(
                3,
                &Tenant {
                    bytes,
                    ..Tenant::default()
                },
                |part| part.bytes,
            ),
        ] {
            let mut offered = [0.80, 0.15, 0.05].map(|share| share * load * QUOTA);
            assert_near_quota(fleet.run(&offered, 2.5));
            offered.reverse();
            assert_near_quota(fleet.run(&offered, 2.5));
            fleet.hosts.pop();
            assert_near_quota(fleet.run(&offered.map(|rate| rate * 5.0), 2.5));
        }
    }
}

#[test]
fn parts_add_up_to_the_quota_while_demand_above_it_shifts() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut fleet = SimulatedFleet::limiting_requests(20);
    fleet.run(&[QUOTA; 20], 1.0);
    for _ in 0..100 {
        let offered: Vec<f64> = (0..20).map(|_| random.f64() * QUOTA).collect();
        fleet.run(&offered, STEP_SECONDS);
        let sum: f64 = fleet.parts().iter().sum();
        assert!((sum - 1.0).abs() < 0.005, "{sum}");
    }
}

#[test]
fn a_tenant_under_its_quota_gets_all_it_asks_of_one_host_among_many() {
    let mut fleet = SimulatedFleet::limiting_requests(200);
    let mut offered = [0.0; 200];
    fleet.run(&offered, 1.0);
    offered[7] = 0.8 * QUOTA;
    assert!(fleet.run(&offered, 1.0) >= offered[7]);
}

#[test]
fn hosts_that_lose_touch_keep_parts_that_add_up_to_the_quota() {
    let mut fleet = SimulatedFleet::limiting_requests(3);
    fleet.run(&[400.0, 200.0, 100.0], 3.0);
    for host in &mut fleet.hosts {
        host.quotas.forget_published();
        host.quotas.take(Tally {
            revision: i64::MAX,
            hosts: 1,
            demand: Demand::default(),
        });
    }
    let parts = fleet.parts();
    assert!((parts.iter().sum::<f64>() - 1.0).abs() < 0.005, "{parts:?}");
    assert!(parts[0] > 0.4 && parts[2] < 0.2, "{parts:?}");
}

#[test]
fn steady_demand_is_not_published_again() {
    let mut fleet = SimulatedFleet::limiting_requests(2);
    fleet.run(&[2_000.0, 400.0], 10.0);
    for host in &fleet.hosts {
        assert!(host.quotas.published.back().unwrap().0 < fleet.step / 2);
    }
}

#[test]
fn work_that_a_busy_server_sheds_is_not_demand() {
    let mut shares = Shares {
        quotas: [Some(QUOTA); 3],
        ..Shares::new("")
    };
    let counters = admission::Tenant {
        offered_cost: 1_000,
        admitted_cost: 100,
        over_quota: 100,
        shed: 800,
        in_flight: 4,
        ..admission::Tenant::default()
    };
    shares.observe(&admission::Tenant::default(), 1.0, 1.0);
    shares.observe(&counters, 1.0, 1.0);
    assert_eq!(
        [0, 2].map(|kind| shares.demand(kind).round() as u32),
        [200, 8]
    );
}
