//! What the gate reports.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub packets: u64,
    /// From the IP header on.
    pub bytes: u64,
}

/// Totals since the maps were made. What a dry run would have dropped counts as dropped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub passed: Traffic,
    pub dropped: Traffic,
    /// `dropped` by the rule that did it. Every rule is there, even at zero.
    pub reasons: BTreeMap<String, Traffic>,
    /// How often a source had to share a bucket because the table was full.
    pub overflows: u64,
    /// How many limits on SYNs the daemon has in force.
    pub syn_limits: usize,
}

/// The query of `GET /v1/sources`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourcesQuery {
    pub limit: usize,
}

impl Default for SourcesQuery {
    fn default() -> Self {
        Self { limit: 20 }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    /// Those with the most packets first.
    pub sources: Vec<Source>,
}

/// Totals since the gate began to follow this source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    /// Such as `192.0.2.1` or `2001:db8::/64`.
    pub source: String,
    /// `passed`, `dropped` and `would_drop` together.
    pub packets: u64,
    pub passed: u64,
    pub dropped: u64,
    /// What a dry run only counted.
    pub would_drop: u64,
    /// Of all its packets.
    pub bytes: u64,
    pub dropped_bytes: u64,
    /// Whether the counts of packets and bytes are estimates: in a flood, a CPU counts a sample.
    pub estimated: bool,
    /// Open TCP connections. They are counted only when sources have some limit.
    pub connections: Option<u64>,
    pub idle_seconds: u64,
    pub last_drop: Option<LastDrop>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastDrop {
    /// A key of [`Report::reasons`].
    pub reason: String,
    pub seconds_ago: u64,
    /// Whether it was only counted.
    pub dry_run: bool,
}

/// How the gate treats one address.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// The source that the address belongs to.
    pub source: String,
    /// A sentence for each rule that applies.
    pub applies: Vec<String>,
    /// If the source is among those that the gate follows.
    pub traffic: Option<Source>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for sentence in &self.applies {
            writeln!(formatter, "{sentence}")?;
        }
        let Some(traffic) = &self.traffic else {
            return write!(
                formatter,
                "The gate has no recent count for {}.",
                self.source
            );
        };
        let about = if traffic.estimated {
            "an estimated "
        } else {
            ""
        };
        write!(
            formatter,
            "{} sent {about}{} packets, the last {} s ago: {} passed, {} dropped.",
            self.source, traffic.packets, traffic.idle_seconds, traffic.passed, traffic.dropped
        )?;
        if traffic.would_drop > 0 {
            write!(
                formatter,
                " A dry run counted {} as drops, and let them through.",
                traffic.would_drop
            )?;
        }
        if let Some(LastDrop {
            reason,
            seconds_ago,
            dry_run,
        }) = &traffic.last_drop
        {
            let what = if *dry_run {
                "that was only counted"
            } else {
                "drop"
            };
            write!(
                formatter,
                " The last {what} was {seconds_ago} s ago, for {reason}."
            )?;
        }
        (traffic.connections).map_or(Ok(()), |open| {
            write!(formatter, " Open connections: {open}.")
        })
    }
}
