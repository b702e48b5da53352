//! A host with the daemon's own fleet client, and arithmetic in place of a kernel.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use throttle::api::admission::{self, QuotaPart};
use throttle::api::usage::{Period, Row, UsageCounts};
use throttle::api::{Event, Status, fleet};
use throttle::fleet::Host;
use throttle::policy::{FleetLayer, Policy};

pub const TENANTS: usize = 1_000;
/// Large, so that a host's whole-number counters stay exact at a thousandth of it.
pub const QUOTA: f64 = 1e6;
/// Low enough that a part in the wrong place goes unused, and so shows as an error.
const DEMAND_OVER_QUOTA: f64 = 1.5;
/// For each tenant, a third of the hosts share each of these.
const SPLIT: [f64; 3] = [0.80, 0.15, 0.05];

/// What the hosts have in common.
pub struct World {
    pub hosts: usize,
    pub reversed: AtomicBool,
    /// Parsed once, where real hosts would each use a CPU of their own.
    pub policy: Arc<Policy>,
    pub began: Instant,
}

impl World {
    pub fn config() -> String {
        let tenant = |index| {
            format!(
                "[[tenant]]\nname = \"t{index}\"\nkeys = [\"{index:032}\"]\nrequests = \"{QUOTA}/s\"\n"
            )
        };
        (0..TENANTS).map(tenant).collect()
    }

    fn offered(&self, host: usize, tenant: usize) -> f64 {
        let group = (host + tenant) % 3;
        let share = SPLIT[if self.reversed.load(Relaxed) {
            2 - group
        } else {
            group
        }];
        share * DEMAND_OVER_QUOTA * QUOTA * 3.0 / self.hosts as f64
    }
}

pub struct Simulated {
    index: usize,
    world: Arc<World>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    applied: Option<(i64, Instant)>,
    parts: Vec<f64>,
    counters: Vec<admission::Tenant>,
    counted_seconds: f64,
    report: fleet::Report,
    disconnections: u32,
}

impl Simulated {
    pub fn new(index: usize, world: Arc<World>) -> Self {
        let counters = |tenant| admission::Tenant {
            name: format!("t{tenant}").into(),
            ..admission::Tenant::default()
        };
        let state = State {
            parts: vec![1.0; TENANTS],
            counters: (0..TENANTS).map(counters).collect(),
            ..State::default()
        };
        Self {
            index,
            world,
            state: Mutex::new(state),
        }
    }

    pub fn applied_at(&self, revision: i64) -> Option<Instant> {
        let applied = self.state.lock().unwrap().applied;
        applied
            .filter(|(applied, _)| *applied == revision)
            .map(|(_, time)| time)
    }

    pub fn hosts_counted(&self) -> usize {
        self.state.lock().unwrap().report.hosts as usize
    }

    pub fn disconnections(&self) -> u32 {
        self.state.lock().unwrap().disconnections
    }

    /// Adds what this host admits a second, for each tenant.
    pub fn add_admitted(&self, totals: &mut [f64]) {
        let state = self.state.lock().unwrap();
        for (tenant, (total, part)) in totals.iter_mut().zip(&state.parts).enumerate() {
            *total += self.world.offered(self.index, tenant).min(part * QUOTA);
        }
    }
}

impl Host for Simulated {
    fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.world.policy)
    }

    fn status(&self) -> Arc<Status> {
        let State {
            parts,
            counters,
            counted_seconds,
            ..
        } = &mut *self.state.lock().unwrap();
        let now = self.world.began.elapsed();
        let seconds = now.as_secs_f64() - std::mem::replace(counted_seconds, now.as_secs_f64());
        for (tenant, (counters, part)) in counters.iter_mut().zip(parts).enumerate() {
            // With noise, demand is always worth publishing: the most load that etcd can get.
            let offered =
                self.world.offered(self.index, tenant) * (0.9 + 0.2 * fastrand::f64()) * seconds;
            let admitted = offered.min(*part * QUOTA * seconds);
            counters.offered_cost += offered as u64;
            counters.admitted_cost += admitted as u64;
            counters.over_quota += offered as u64 - admitted as u64;
        }
        let admission = admission::Report {
            tenants: counters.as_slice().into(),
            tenants_read_at_ns: now.as_nanos() as u64,
            ..admission::Report::default()
        };
        Arc::new(Status {
            admission,
            ..Status::default()
        })
    }

    async fn apply(&self, layer: FleetLayer) -> Result<()> {
        self.state.lock().unwrap().applied = Some((layer.revision, Instant::now()));
        Ok(())
    }

    fn set_parts(&self, parts: Vec<QuotaPart>) {
        let mut state = self.state.lock().unwrap();
        for part in parts {
            state.parts[part.tenant[1..].parse::<usize>().unwrap()] = part.requests;
        }
    }

    async fn current_usage(&self) -> Vec<Row> {
        let now = std::time::SystemTime::now().try_into().unwrap();
        let state = self.state.lock().unwrap();
        let rows = |period: String| {
            state.counters.iter().map(move |counters| Row {
                period: period.clone(),
                tenant: counters.name.to_string(),
                service: "api".to_owned(),
                counts: UsageCounts {
                    requests: counters.admitted_cost,
                    cost: counters.admitted_cost,
                    bytes: 0,
                    refused: counters.over_quota,
                },
            })
        };
        [Period::Day.label(now), Period::Month.label(now)]
            .into_iter()
            .flat_map(rows)
            .collect()
    }

    async fn past_usage(&self) -> Vec<Row> {
        Vec::new()
    }

    fn set_used_elsewhere(&self, _: Vec<Row>) {}

    fn show(&self, report: &fleet::Report) {
        let mut state = self.state.lock().unwrap();
        state.disconnections += u32::from(state.report.connected && !report.connected);
        state.report.clone_from(report);
    }

    fn announce(&self, _: Event) {}
}
