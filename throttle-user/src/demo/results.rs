//! What the clients of a load saw.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// A whole, well-formed response.
    Status(u16),
    /// The connection was refused, reset or closed before any byte of a response.
    Reset,
    Timeout,
    /// A response that is cut short, is not HTTP, or has foreign bytes in or after it.
    Corrupt,
    /// Any other failure, such as no route or no free port.
    Error,
}

impl Outcome {
    pub const OK: Self = Self::Status(200);
    pub const OVER_QUOTA: Self = Self::Status(429);
    pub const BUSY: Self = Self::Status(503);
}

#[derive(Clone, Debug)]
pub struct Record {
    pub stream: Arc<str>,
    /// Counted from the start of the load.
    pub sent_at_seconds: f64,
    /// From before connecting to the end of the response, a retry included.
    pub latency: Duration,
    pub outcome: Outcome,
    pub retry_after: Option<Duration>,
    pub retried: bool,
}

/// The requests sent in a range of time. It prints as a one-line summary.
#[derive(Clone)]
pub struct Results {
    /// In the order in which they ended.
    pub records: Vec<Record>,
    pub seconds: Range<f64>,
}

impl Results {
    /// Only the requests sent within `seconds`.
    #[must_use]
    pub fn during(&self, seconds: Range<f64>) -> Self {
        let records = self.matching(|record| seconds.contains(&record.sent_at_seconds));
        Self { records, seconds }
    }

    /// Only the requests of the streams of that name.
    #[must_use]
    pub fn stream(&self, name: &str) -> Self {
        Self {
            records: self.matching(|record| *record.stream == *name),
            seconds: self.seconds.clone(),
        }
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.latencies(outcome).count()
    }

    /// The fraction of requests that ended so; NaN, which fails every comparison, if none was sent.
    pub fn share(&self, outcome: Outcome) -> f64 {
        self.count(outcome) as f64 / self.records.len() as f64
    }

    /// Responses with status 200, per second.
    pub fn goodput(&self) -> f64 {
        self.count(Outcome::OK) as f64 / (self.seconds.end - self.seconds.start)
    }

    /// A quantile, from 0 to 1, of the latency of requests that ended so.
    pub fn latency(&self, outcome: Outcome, quantile: f64) -> Option<Duration> {
        let mut latencies: Vec<_> = self.latencies(outcome).collect();
        let last = latencies.len().checked_sub(1)?;
        let rank = (last as f64 * quantile).round() as usize;
        Some(*latencies.select_nth_unstable(rank).1)
    }

    fn latencies(&self, outcome: Outcome) -> impl Iterator<Item = Duration> {
        let ended_so = self.records.iter().filter(move |it| it.outcome == outcome);
        ended_so.map(|record| record.latency)
    }

    fn matching(&self, keep: impl Fn(&Record) -> bool) -> Vec<Record> {
        self.records.iter().filter(|it| keep(it)).cloned().collect()
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        for record in &self.records {
            *counts.entry(record.outcome).or_default() += 1;
        }
        write!(out, "{counts:?}, goodput {:.1}/s", self.goodput())?;
        for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
            if let Some(latency) = self.latency(Outcome::OK, quantile) {
                write!(out, ", {name} {latency:.1?}")?;
            }
        }
        Ok(())
    }
}
