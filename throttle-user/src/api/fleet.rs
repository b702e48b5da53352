//! A daemon's place in its fleet.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::Fleet;
use crate::text::printable;

/// The fleet's part of the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The `[fleet]` table, which names the files of secrets and holds none.
    pub settings: Fleet,
    pub connected: bool,
    /// When etcd last answered, before a restart too. None if it never has.
    pub last_contact: Option<Timestamp>,
    /// How long ago that was; 0 while connected.
    pub stale_seconds: Option<f64>,
    /// Why the host is not connected.
    pub etcd_error: Option<String>,
    /// The revision of the fleet's policy that is in force here.
    pub revision: Option<u64>,
    /// Why that is not the one meant for this host.
    pub policy_error: Option<String>,
    /// How many hosts shared the quotas at the last count.
    pub hosts: u32,
}

impl Report {
    /// The report with its staleness at `now`.
    #[must_use]
    pub fn at(&self, now: Timestamp) -> Self {
        let age = |contact| now.duration_since(contact).as_secs_f64().max(0.0);
        Self {
            stale_seconds: if self.connected {
                Some(0.0)
            } else {
                self.last_contact.map(age)
            },
            ..self.clone()
        }
    }
}

/// One line for a terminal.
impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision {
            Some(revision) => write!(formatter, "revision {revision}, "),
            None => write!(formatter, "no policy, "),
        }?;
        match self.stale_seconds {
            _ if self.connected => write!(formatter, "connected, hosts: {}", self.hosts),
            Some(seconds) => {
                let age = humantime::format_duration(Duration::from_secs(seconds as u64));
                write!(formatter, "stale for {age}")
            }
            None => write!(formatter, "etcd never reached"),
        }?;
        (self.etcd_error.iter().chain(&self.policy_error))
            .try_for_each(|error| write!(formatter, "; {}", printable(error)))
    }
}
