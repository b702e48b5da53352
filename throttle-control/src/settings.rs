//! What an operator can choose.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// A way to find the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    /// Wide open while the service is healthy, and a short queue under overload.
    #[default]
    Auto,
    /// Compares each latency with the lowest one seen.
    Gradient,
    /// Compares each latency with a long-run average.
    Gradient2,
    /// Estimates the length of the queue, as TCP Vegas does.
    Vegas,
    /// Adds one for each answer and takes off a tenth for each failure.
    Aimd,
}

impl Algorithm {
    /// Every algorithm, the default first.
    pub const ALL: [Self; 5] = [
        Self::Auto,
        Self::Gradient,
        Self::Gradient2,
        Self::Vegas,
        Self::Aimd,
    ];

    /// Its name in a config file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Gradient => "gradient",
            Self::Gradient2 => "gradient2",
            Self::Vegas => "vegas",
            Self::Aimd => "aimd",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// A name that is not one of [`Algorithm::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the algorithms are auto, gradient, gradient2, vegas and aimd")]
pub struct UnknownAlgorithm;

impl FromStr for Algorithm {
    type Err = UnknownAlgorithm;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|algorithm| algorithm.name().eq_ignore_ascii_case(name))
            .ok_or(UnknownAlgorithm)
    }
}

/// The settings of a controller. The defaults need no tuning.
///
/// For a [`RateController`](super::RateController) the three limits are per second, and
/// `algorithm`, `patience`, `queue_allowance`, `deferral` and `outbound` have no effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// How the limit is found.
    pub algorithm: Algorithm,
    /// Use this limit instead of finding one.
    pub fixed_limit: Option<u32>,
    /// The limit found is never lower.
    pub min_limit: Option<u32>,
    /// The limit found is never higher, and this one stands in for wide open.
    pub max_limit: Option<u32>,
    /// For `auto`: how many requests may queue in the server under overload.
    pub queue_allowance: Option<u32>,
    /// For `auto`: the wait in a queue that clients are taken to accept. The default is a second.
    pub patience: Option<Duration>,
    /// For `auto`: the mean latency to hold under overload. Nothing is refused below it, and it
    /// takes the place of `patience`.
    pub latency_target: Option<Duration>,
    /// For `auto`: a request that finds no room is not refused, but has to come again after this long.
    #[serde(default)]
    pub deferral: Duration,
    /// The server is a third party: also back off when it fails, and honour its `Retry-After`.
    pub outbound: bool,
}

impl Settings {
    /// The wait in a queue that clients are taken to accept.
    pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(1);

    /// Keeps a limit within `min_limit` and `max_limit`.
    pub(crate) fn bound(&self, limit: f64) -> f64 {
        limit
            .max(self.min_limit.map_or(0.0, f64::from))
            .min(self.max_limit.map_or(f64::from(u32::MAX), f64::from))
    }
}
