//! Whether a service is protected, and if not, why and what to do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::printable;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    pub state: State,
    /// Always there if it is unprotected or watched. In other states, it tells of a gap that is small or unproven.
    #[serde(flatten)]
    pub gap: Option<Gap>,
    /// Of recent HTTP/2 calls, the share that could have been refused.
    pub covered_share: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Its traffic is seen, and an overload would be met.
    Protected,
    /// Its traffic is seen, but its usual latency is not yet known.
    Learning,
    /// No traffic was seen lately.
    #[default]
    Idle,
    /// `--auto` found it, and chooses not to limit it, as with a database.
    Watched,
    Unprotected,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub reason: Reason,
    /// The reason and the remedy, for people.
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Detached,
    NoTraffic,
    WrongInterface,
    RepliesNotSeen,
    RepliesPartlySeen,
    SpeaksHttp2,
    Http2InTls,
    WrongProtocol,
    UnrecognisedProtocol,
    CallsNotDiverted,
    CallsUncovered,
    SocketsUnsupported,
    NoListener,
    ProxyOutOfReach,
    ResponderUnreachable,
    KeptAlive,
    NoLatency,
    ProbeFailing,
    OverloadUnrelieved,
    DryRun,
}

display_as_in_json!(State, Reason);

impl Protection {
    pub fn reason(&self) -> Option<Reason> {
        self.gap.as_ref().map(|gap| gap.reason)
    }

    /// The gap, if it leaves the service unprotected and the operator did not ask for that.
    pub fn fault(&self) -> Option<&Gap> {
        (self.gap.as_ref())
            .filter(|gap| self.state == State::Unprotected && gap.reason != Reason::DryRun)
    }
}

/// One line for a log or a terminal.
impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (message, fix) = (printable(&self.message), printable(&self.fix));
        write!(formatter, "{message}; {fix}")
    }
}
