//! The two kinds of controller, behind one decision.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::admission::Unit;
use crate::control::{
    self, Confidence, Controller, Detail, Insight, RateController, RateWindow, Settings, Window,
};
use crate::policy::{self, Algorithm, Limit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Limiter {
    InFlight(Box<Controller>),
    PerSecond(Box<RateController>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Decision {
    /// None is wide open.
    pub limit: Option<f64>,
    /// Zero for the programs' defaults.
    pub lease: Duration,
    pub short_lease: Duration,
    pub pause: Option<Duration>,
    pub baseline: Option<Duration>,
    pub latency: Option<Duration>,
    /// In requests, whatever their cost.
    pub capacity_per_second: Option<f64>,
    pub load: f64,
    pub insight: Insight,
}

impl Default for Limiter {
    fn default() -> Self {
        Self::new(Unit::InFlight, Settings::default())
    }
}

impl Limiter {
    fn new(unit: Unit, settings: Settings) -> Self {
        match unit {
            Unit::InFlight => Self::InFlight(Box::new(Controller::new(settings))),
            Unit::PerSecond => Self::PerSecond(Box::new(RateController::new(settings))),
        }
    }

    /// Keeps what was learned, unless it is in another unit.
    pub fn configure(&mut self, unit: Unit, config: &policy::Pool, outbound: bool) {
        let settings = settings(config, outbound);
        match (&mut *self, unit) {
            (Self::InFlight(controller), Unit::InFlight) => controller.configure(settings),
            (Self::PerSecond(controller), Unit::PerSecond) => controller.configure(settings),
            _ => *self = Self::new(unit, settings),
        }
    }

    pub fn unit(&self) -> Unit {
        match self {
            Self::InFlight(_) => Unit::InFlight,
            Self::PerSecond(_) => Unit::PerSecond,
        }
    }

    /// None where requests cannot be told apart.
    pub fn controller(&self) -> Option<&Controller> {
        match self {
            Self::InFlight(controller) => Some(controller),
            Self::PerSecond(_) => None,
        }
    }

    /// `latencies` are those probed or reported.
    pub fn update(&mut self, window: &Window<'_>, detail: &Detail<'_>, latencies: &[Duration]) {
        match self {
            Self::InFlight(controller) => {
                controller.update_detailed(window, detail);
            }
            Self::PerSecond(controller) => {
                controller.update(&RateWindow {
                    now: window.now,
                    offered: window.admitted + window.refused,
                    admitted: window.admitted,
                    latencies,
                });
            }
        }
    }

    pub fn decision(&self) -> Decision {
        match self {
            Self::InFlight(controller) => {
                let decision = controller.decision();
                Decision {
                    limit: decision.limit.map(f64::from),
                    lease: decision.lease,
                    short_lease: decision.short_lease,
                    pause: decision.pause,
                    baseline: decision.baseline,
                    latency: decision.latency,
                    capacity_per_second: decision.capacity_per_second,
                    load: decision.load,
                    insight: controller.insight(),
                }
            }
            Self::PerSecond(controller) => {
                let decision = controller.decision();
                let mut insight = Insight::default();
                if decision.capacity_per_second.is_some() {
                    (insight.confidence, insight.utilisation) =
                        (Confidence::Measured, Some(decision.load.min(1.0)));
                }
                Decision {
                    insight,
                    limit: decision.per_second,
                    baseline: decision.baseline,
                    latency: decision.latency,
                    capacity_per_second: decision.capacity_per_second,
                    load: decision.load,
                    ..Decision::default()
                }
            }
        }
    }
}

pub fn fixed_limit(config: &policy::Pool) -> Option<u32> {
    match config.limit {
        Limit::Adaptive => None,
        Limit::Fixed(limit) => Some(limit),
    }
}

fn settings(config: &policy::Pool, outbound: bool) -> Settings {
    Settings {
        algorithm: match config.algorithm {
            Algorithm::Auto => control::Algorithm::Auto,
            Algorithm::Gradient => control::Algorithm::Gradient,
            Algorithm::Gradient2 => control::Algorithm::Gradient2,
            Algorithm::Vegas => control::Algorithm::Vegas,
            Algorithm::Aimd => control::Algorithm::Aimd,
        },
        fixed_limit: fixed_limit(config),
        min_limit: config.min_limit,
        max_limit: config.max_limit,
        queue_allowance: config.queue_allowance,
        latency_target: config.latency_target,
        outbound,
    }
}
