//! The record of one overload of one pool. The state directory stores it as it is here, so a
//! change that old files do not fit needs a new format in `store::incidents`.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::admission::{Grounds, Signal, Times, Unit, Visits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub id: u64,
    pub host: String,
    pub pool: Arc<str>,
    /// If true, what counts as refused passed all the same.
    pub dry_run: bool,
    pub started: Timestamp,
    /// None while it goes on.
    pub ended: Option<Timestamp>,
    /// From its start until the pool was last overloaded.
    pub seconds: f64,
    /// Whether, for some of that time, no limit relieved the server.
    pub overload_unrelieved: bool,
    /// Those that arrived, refused ones included.
    pub requests: u64,
    pub refused: u64,
    /// None if there were none, or in a record that is older than this field.
    pub visits: Option<Visits>,
    /// Over its busiest five seconds, each request counting for its route's cost.
    pub peak_demand_per_second: f64,
    /// The median during the incident, as is `latency_ms`.
    pub capacity_per_second: Option<f64>,
    /// How many more servers like this one would have carried the peak.
    pub more_instances: Option<u32>,
    pub latency_ms: Option<f64>,
    pub baseline_ms: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
    /// What set its first limit. None if none was set, or in a record that is older than this field.
    pub cause: Option<Grounds>,
    /// When the pool was last overloaded.
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    #[serde(flatten)]
    pub summary: Summary,
    /// Of the limit.
    pub unit: Unit,
    /// From a little before the start to a little after the end.
    pub points: Vec<Point>,
    /// Each has those that grew the most and those that were refused the most, the busiest first.
    pub classes: Vec<Party>,
    pub clients: Vec<Party>,
    pub tenants: Vec<Party>,
}

/// A pool's mean figures over a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// When the stretch began, since the incident's start, and how long it was.
    pub second: f64,
    pub seconds: f64,
    pub offered_per_second: f64,
    pub goodput_per_second: f64,
    pub refused_per_second: f64,
    pub capacity_per_second: Option<f64>,
    pub limit: Option<f64>,
    pub in_flight: f64,
    pub latency_ms: Option<f64>,
    pub baseline_ms: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
}

/// What a class, a client or a tenant asked for during an incident.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Party {
    pub name: Arc<str>,
    /// Its usual rate. None if the daemon had only just started.
    pub before_per_second: Option<f64>,
    pub during_per_second: f64,
    pub requests: u64,
    pub refused: u64,
    /// Only a class has them.
    #[serde(flatten)]
    pub times: Times,
}

impl Summary {
    pub fn demand_over_capacity(&self) -> Option<f64> {
        Some(self.peak_demand_per_second / self.capacity_per_second.filter(|it| *it > 0.0)?)
    }

    /// From 0 to 1.
    pub fn refused_share(&self) -> f64 {
        self.refused as f64 / self.requests.max(1) as f64
    }
}

impl Party {
    pub fn growth_per_second(&self) -> f64 {
        self.during_per_second - self.before_per_second.unwrap_or(0.0)
    }
}
