//! How often a host writes. Each kind of write has a budget for the whole fleet, so a larger
//! fleet reacts more slowly rather than loading etcd further.

use std::time::Duration;

pub struct Pace {
    shortest: Duration,
    writes_per_second: f64,
    bytes_per_second: f64,
}

/// As often as tenants' counters are read. A small etcd takes several times these rates.
pub const DEMAND: Pace = Pace {
    shortest: Duration::from_millis(250),
    writes_per_second: 500.0,
    bytes_per_second: 4e6,
};

/// For figures that only people read.
pub const RECORD: Pace = Pace {
    shortest: Duration::from_secs(2),
    writes_per_second: 50.0,
    bytes_per_second: 1e5,
};

pub const USAGE: Pace = Pace {
    shortest: Duration::from_secs(2),
    writes_per_second: 20.0,
    bytes_per_second: 5e5,
};

impl Pace {
    /// The wait after a write of `bytes`, if each of `hosts` makes one like it.
    pub fn interval(&self, hosts: u32, bytes: usize) -> Duration {
        let seconds = (1.0 / self.writes_per_second).max(bytes as f64 / self.bytes_per_second);
        Duration::from_secs_f64(seconds * f64::from(hosts)).max(self.shortest)
    }
}

/// How often a host reads its tenants' counters.
pub fn sampling(hosts: u32) -> Duration {
    (DEMAND.interval(hosts, 0) / 4).max(DEMAND.shortest)
}

/// How long a host waits to say what became of a new policy. A thousand such writes at once
/// would hold up the policy on its way to the other hosts.
pub fn acknowledging(hosts: u32) -> Duration {
    jittered(Duration::from_secs_f64(
        f64::from(hosts) / DEMAND.writes_per_second,
    ))
}

/// How often demand is summed.
pub fn tallying(hosts: u32) -> Duration {
    (DEMAND.interval(hosts, 0) / 2).max(DEMAND.shortest)
}

/// The life of a host's lease. Two seconds is the least that etcd grants by default; in a large
/// fleet, one dead host's part matters less and renewals cost more.
pub fn lease(hosts: u32) -> Duration {
    Duration::from_secs((3 * DEMAND.interval(hosts, 0)).as_secs().max(2))
}

/// The longest wait between attempts to reach etcd.
pub fn retrying(hosts: u32) -> Duration {
    4 * DEMAND.interval(hosts, 0)
}

/// Between half of `interval` and all of it, so that hosts do not act in step.
pub fn jittered(interval: Duration) -> Duration {
    interval.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_fleet_exceeds_the_budget() {
        for hosts in [1, 3, 200, 1_000, 10_000] {
            for bytes in [0, 8_000, 384_000] {
                let writes = f64::from(hosts) / DEMAND.interval(hosts, bytes).as_secs_f64();
                assert!(writes <= DEMAND.writes_per_second * 1.001);
                assert!(writes * bytes as f64 <= DEMAND.bytes_per_second * 1.001);
            }
        }
    }
}
