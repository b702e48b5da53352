//! The daemon's side of the gate.

mod explain;

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use throttle_common::address::Address;
use throttle_common::admission::layout::flow::COUNT_MASK;
use throttle_common::gate::talkers::Talker;
use throttle_common::gate::{self, Budget, MAX_SYN_LIMITS, SynKey, Verdict, feature};
use throttle_common::gcra;

use crate::api::gate::{LastDrop, Report, Source, Sources, Traffic};
use crate::kernel::gate::{GateCounters, GateMaps};
use crate::kernel::{Kernel, Table};
use crate::policy::tables::gate::{COARSE_CLOCK_BURST_SECONDS, source_name};
use crate::policy::{Policy, Rate};

const SECOND_NS: u64 = 1_000_000_000;
/// How long a silent source with no open connection stays among the talkers.
const TALKER_LIFETIME_NS: u64 = 600 * SECOND_NS;
const SWEEP_INTERVAL_NS: u64 = 30 * SECOND_NS;

/// A limit on the SYNs to a port, which lapses by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SynLimit {
    /// Any address of the source; `None` is all sources together.
    pub source: Option<IpAddr>,
    pub port: u16,
    pub rate: Rate,
    pub lasts: Duration,
}

pub struct Gate {
    maps: GateMaps,
    connections: Option<Table<Address, u64>>,
    next_sweep_ns: u64,
}

impl Gate {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            maps: GateMaps::open(kernel)?,
            connections: kernel.table("CONNECTIONS").ok(),
            next_sweep_ns: 0,
        })
    }

    pub fn maps(&self) -> &GateMaps {
        &self.maps
    }

    /// Prepares `policy`, and changes nothing for packets.
    pub fn stage(&mut self, policy: &Policy) -> Result<()> {
        self.maps.stager().stage(policy)
    }

    /// Puts the staged policy in force. Buckets keep their level, unless their rate changed.
    pub fn flip(&mut self) {
        self.maps.flip();
    }

    /// Forgets the sources that have long been silent.
    pub fn tick(&mut self) {
        let now_ns = self.maps.now_ns();
        if now_ns >= self.next_sweep_ns {
            self.next_sweep_ns = now_ns + SWEEP_INTERVAL_NS;
            self.maps.talkers().forget(|talker| {
                talker.seen_ns.load() + TALKER_LIFETIME_NS < now_ns
                    && matches!(self.open_connections(talker.source()), Ok(None | Some(0)))
            });
        }
    }

    /// Replaces the limits on SYNs. Those past [`MAX_SYN_LIMITS`] are left out.
    pub fn limit_syns(&mut self, limits: &[SynLimit]) -> Result<()> {
        let (rules, now_ns) = (self.maps.rules(), self.maps.now_ns());
        let entries = limits.iter().take(MAX_SYN_LIMITS as usize).map(|limit| {
            let key = match limit.source {
                Some(address) => SynKey::of_source(rules.source_of(address.into()), limit.port),
                None => SynKey::of_port(limit.port),
            };
            let least_burst = (limit.rate.per_second * COARSE_CLOCK_BURST_SECONDS) as u64 + 1;
            let burst = limit.rate.burst.max(least_burst) as f64;
            let entry = gate::SynLimit {
                budget: Budget::adjustable(gcra::Rate::new(limit.rate.per_second, burst)),
                expires_ns: now_ns + limit.lasts.as_nanos() as u64,
            };
            (key, entry)
        });
        self.maps.replace_syn_limits(entries.collect())
    }

    pub fn report(&self) -> Report {
        let mut report = Report {
            syn_limits: self.maps.syn_limits().count(),
            ..Report::default()
        };
        match self.maps.counts() {
            Ok(counts) => add_counts(&mut report, counts),
            Err(error) => log::warn!("cannot read the gate's counters: {error:#}"),
        }
        report
    }

    /// The `limit` sources with the most packets.
    pub fn sources(&self, limit: usize) -> Result<Sources> {
        let mut talkers: Vec<&Talker> = self.maps.talkers().iter().collect();
        // The counts change meanwhile, and a sort needs keys that do not.
        talkers.sort_by_cached_key(|it| Reverse(it.packets()));
        let sampled_at_ns = self.maps.counts()?.sampled_at_ns;
        let sources = talkers
            .into_iter()
            .take(limit)
            .map(|it| self.describe(it, sampled_at_ns));
        Ok(Sources {
            sources: sources.collect::<Result<_>>()?,
        })
    }

    fn describe(&self, talker: &Talker, sampled_at_ns: u64) -> Result<Source> {
        let (passed, dropped) = (talker.passed.packets.load(), talker.dropped.packets.load());
        let would_drop = talker.would_drop.packets.load();
        let seconds_since = |at_ns| self.maps.now_ns().saturating_sub(at_ns) / SECOND_NS;
        Ok(Source {
            source: source_name(self.maps.rules(), talker.source()),
            packets: passed + dropped + would_drop,
            passed,
            dropped,
            would_drop,
            bytes: talker.bytes(),
            dropped_bytes: talker.dropped.bytes.load(),
            estimated: sampled_at_ns >= talker.since_ns.load(),
            connections: self.open_connections(talker.source())?,
            idle_seconds: seconds_since(talker.seen_ns.load()),
            last_drop: talker
                .last_drop()
                .map(|(verdict, at_ns, dry_run)| LastDrop {
                    reason: verdict.name().to_owned(),
                    seconds_ago: seconds_since(at_ns),
                    dry_run,
                }),
        })
    }

    fn open_connections(&self, source: Address) -> Result<Option<u64>> {
        let Some(connections) = &self.connections else {
            return Ok(None);
        };
        if !self.maps.rules().has(feature::COUNT_CONNECTIONS) {
            return Ok(None);
        }
        Ok(Some(connections.get(&source)?.unwrap_or(0) & COUNT_MASK))
    }
}

fn add_counts(report: &mut Report, counts: GateCounters) {
    report.overflows = counts.overflows;
    for (verdict, [packets, bytes]) in counts.verdicts {
        let traffic = Traffic { packets, bytes };
        if verdict == Verdict::Pass {
            report.passed = traffic;
        } else {
            report.dropped.packets += packets;
            report.dropped.bytes += bytes;
            report.reasons.insert(verdict.name().to_owned(), traffic);
        }
    }
}
