//! How long a worker spends on a request.

use std::{f64::consts::TAU, time::Duration};

use fastrand::Rng;

/// A distribution of service times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceTime {
    Constant(Duration),
    Exponential {
        mean: Duration,
    },
    /// With a `sigma` of 1, the p99 is about six times the mean.
    LogNormal {
        mean: Duration,
        sigma: f64,
    },
    TwoHumped {
        fast: Duration,
        slow: Duration,
        slow_share: f64,
    },
}

impl ServiceTime {
    /// A constant time.
    pub const fn millis(millis: u64) -> Self {
        Self::Constant(Duration::from_millis(millis))
    }

    /// One request in ten takes a hundred times as long as the others.
    pub fn two_humped(mean: Duration) -> Self {
        let fast = mean.div_f64(10.9);
        Self::TwoHumped {
            fast,
            slow: fast * 100,
            slow_share: 0.1,
        }
    }

    pub fn mean_s(self) -> f64 {
        match self {
            Self::Constant(mean) | Self::Exponential { mean } | Self::LogNormal { mean, .. } => {
                mean.as_secs_f64()
            }
            Self::TwoHumped {
                fast,
                slow,
                slow_share,
            } => fast.as_secs_f64() * (1.0 - slow_share) + slow.as_secs_f64() * slow_share,
        }
    }

    pub fn median_s(self) -> f64 {
        match self {
            Self::Constant(time) => time.as_secs_f64(),
            Self::Exponential { mean } => mean.as_secs_f64() * std::f64::consts::LN_2,
            Self::LogNormal { mean, sigma } => mean.as_secs_f64() * (-sigma * sigma / 2.0).exp(),
            Self::TwoHumped {
                slow, slow_share, ..
            } if slow_share > 0.5 => slow.as_secs_f64(),
            Self::TwoHumped { fast, .. } => fast.as_secs_f64(),
        }
    }

    pub fn draw(self, random: &mut Rng) -> Duration {
        match self {
            Self::Constant(time) => time,
            Self::Exponential { mean } => mean.mul_f64(exponential(random)),
            Self::LogNormal { mean, sigma } => {
                let normal = (2.0 * exponential(random)).sqrt() * (TAU * random.f64()).cos();
                mean.mul_f64((sigma * normal - sigma * sigma / 2.0).exp())
            }
            Self::TwoHumped {
                slow, slow_share, ..
            } if random.f64() < slow_share => slow,
            Self::TwoHumped { fast, .. } => fast,
        }
    }
}

/// An exponential variate with a mean of 1.
pub fn exponential(random: &mut Rng) -> f64 {
    (1.0 - random.f64()).ln().abs()
}
