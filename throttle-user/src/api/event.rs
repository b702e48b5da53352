//! Something that happened, with the figures that caused it.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::admission::{Grounds, Signal};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The daemon began to enforce.
    Started,
    /// An interface was attached or went away.
    Interface,
    /// A new policy took hold.
    PolicyApplied,
    /// A new policy was refused, and the running one stays.
    PolicyRefused,
    /// Demand passed a pool's soft limit.
    SoftLimit,
    /// A pool began to refuse.
    Shedding,
    /// A pool no longer refuses.
    Recovered,
    /// The degradation level changed.
    Level,
    /// A limit on SYNs was set or lifted in the gate.
    Escalation,
    /// Contact with the fleet's store was made or lost.
    Fleet,
    /// A service was found unprotected.
    Unprotected,
    /// What left it unprotected no longer holds.
    GapClosed,
    /// An overload is over, and on record.
    Incident,
    /// Something needs an operator's attention.
    Warning,
}

display_as_in_json!(EventKind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
    /// The pool, interface, source or level that it is about.
    pub subject: String,
    pub message: String,
    /// Named with their units, such as `latency_ms`.
    pub figures: BTreeMap<String, f64>,
    /// Of a pool's limit, as in the status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Grounds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Signal>,
}

impl Event {
    /// An event that happens now.
    pub fn new(kind: EventKind, subject: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            time: Timestamp::now(),
            kind,
            subject: subject.into(),
            message: message.into(),
            figures: BTreeMap::new(),
            reason: None,
            signal: None,
        }
    }

    /// Adds a figure, unless it is infinite or not a number, which JSON cannot carry.
    #[must_use]
    pub fn figure(mut self, name: &str, value: f64) -> Self {
        if value.is_finite() {
            self.figures.insert(name.to_owned(), value);
        }
        self
    }
}

/// One line for a log or a terminal, without the time.
impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, message) = (printable(&self.subject), printable(&self.message));
        write!(formatter, "{} {subject}: {message}", self.kind)?;
        self.figures.iter().try_for_each(|(name, value)| {
            write!(formatter, " {name}={}", (value * 1000.0).round() / 1000.0)
        })
    }
}
