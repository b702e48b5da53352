//! Someone who never leaves the daemon alone.

use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use throttle::api::{Client, Outcome, Status};
use throttle::policy::Change;
use throttle_tests::{Daemon, Host, Report, Target};

use crate::PORT;

const BETWEEN_CHANGES: Duration = Duration::from_millis(500);
/// Not a divisor of the load's cycle, so that disruptions meet each of its phases.
const BETWEEN_DISRUPTIONS: Duration = Duration::from_millis(4300);
const DOWN_AFTER_A_CRASH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Footprint {
    pub resident_mb: f64,
    pub descriptors: usize,
}

pub struct Operator<'a> {
    host: &'a Host,
    daemon: Option<Daemon>,
    changes: usize,
    blocks_took: Vec<Duration>,
    restarts: usize,
    crashes: usize,
    /// The most that a restart added to the process's descriptors.
    inherited_descriptors: usize,
}

impl<'a> Operator<'a> {
    pub fn start(host: &'a Host) -> Self {
        Self {
            host,
            daemon: Some(host.start(&config(0))),
            changes: 0,
            blocks_took: Vec::new(),
            restarts: 0,
            crashes: 0,
            inherited_descriptors: 0,
        }
    }

    /// Restarts and crashes in turn, with changes between them.
    pub fn disrupt_until(&mut self, end: Instant) {
        while Instant::now() + BETWEEN_DISRUPTIONS < end {
            self.reconfigure_until(Instant::now() + BETWEEN_DISRUPTIONS);
            if self.restarts == self.crashes {
                self.restart();
            } else {
                self.crash();
            }
        }
    }

    pub fn reconfigure_until(&mut self, end: Instant) {
        while Instant::now() < end {
            self.changes += 1;
            let turn = self.changes;
            let prefix = format!("198.18.{}.0/24", 2 + turn % 254);
            self.host.configure(&config(turn));
            self.host.throttle(&["reload"]);
            self.block_briefly(&prefix);
            self.host.throttle(&[
                "set",
                "per_source.bytes",
                &format!("{}MB/s", 100 + turn % 7),
            ]);
            for look in [
                &["status"][..],
                &["sources"],
                &["events"],
                &["explain", "198.19.1.1"],
            ] {
                self.host.throttle(look);
            }
            thread::sleep(BETWEEN_CHANGES);
        }
    }

    pub fn footprint(&self) -> Footprint {
        let daemon = self.daemon.as_ref().unwrap();
        // The least of a few counts leaves out files that are open for a moment.
        let counts = (0..5).map(|_| {
            thread::sleep(Duration::from_millis(20));
            fs::read_dir(format!("/proc/{}/fd", daemon.id()))
                .unwrap()
                .count()
        });
        Footprint {
            resident_mb: daemon.resident_megabytes(),
            descriptors: counts.min().unwrap(),
        }
    }

    pub fn in_flight(&self) -> u64 {
        let status: Status = serde_json::from_value(self.host.status()).unwrap();
        status
            .admission
            .pools
            .iter()
            .map(|pool| pool.in_flight)
            .sum()
    }

    pub fn report(&self, report: &mut Report) {
        report.note("rounds of reload, block and set", self.changes as f64, "");
        let mut took = self.blocks_took.clone();
        took.sort();
        let [median_ms, slowest_ms] =
            [took.len() / 2, took.len() - 1].map(|rank| took[rank].as_secs_f64() * 1e3);
        report.note("a block in force and on disk, median", median_ms, "ms");
        report.check("the slowest", slowest_ms, "ms", Target::at_most(100.0));
        report.check("restarts", self.restarts as f64, "", Target::at_least(1.0));
        report.check("crashes", self.crashes as f64, "", Target::at_least(1.0));
        let inherited = self.inherited_descriptors as f64;
        report.check(
            "descriptors added by a restart",
            inherited,
            "",
            Target::at_most(0.0),
        );
    }

    /// Through the API, to time the daemon and not the start of a process.
    fn block_briefly(&mut self, prefix: &str) {
        let block = Change::Block {
            prefix: prefix.parse().unwrap(),
            expires: Some(SystemTime::now() + Duration::from_secs(3)),
        };
        let client = Client::new(&self.host.run_dir()).unwrap();
        let began = Instant::now();
        client.post::<Outcome>("/v1/changes", &block).unwrap();
        self.blocks_took.push(began.elapsed());
    }

    fn restart(&mut self) {
        let before = self.footprint().descriptors;
        self.host.throttle(&["restart"]);
        let added = self.footprint().descriptors.saturating_sub(before);
        self.inherited_descriptors = self.inherited_descriptors.max(added);
        self.restarts += 1;
    }

    fn crash(&mut self) {
        self.daemon.take().unwrap().crash();
        thread::sleep(DOWN_AFTER_A_CRASH);
        self.daemon = Some(self.host.start(&config(self.changes)));
        self.crashes += 1;
    }
}

/// Each turn renames a service and a tenant, so that ids are given out and taken back.
fn config(turn: usize) -> String {
    format!(
        r#"
        [per_source]
        packets = "{packets}/s"
        connections = 1000

        [[service]]
        name = "idle-{turn}"
        port = 9000
        protocol = "tcp"

        [[service]]
        name = "api"
        port = {PORT}
        protocol = "http"

        [[tenant]]
        name = "tenant-{turn}"
        sources = ["198.19.1.0/24"]
        weight = 2
        "#,
        packets = 4000 + turn % 2 * 1000
    )
}
