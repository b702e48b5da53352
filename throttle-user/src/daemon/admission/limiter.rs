//! The two kinds of controller, behind one decision.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::admission::Unit;
use crate::control::{
    self, Confidence, Controller, Decision, RateController, RateWindow, Settings, Window,
};
use crate::policy::{self, Algorithm, Limit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Limiter {
    InFlight(Box<Controller>),
    PerSecond(Box<RateController>),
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
    pub fn update(&mut self, window: &Window, latencies: &[Duration]) {
        match self {
            Self::InFlight(controller) => {
                controller.update(window);
            }
            Self::PerSecond(controller) => {
                controller.update(&RateWindow {
                    now: window.now,
                    offered: window.admitted() + window.refused,
                    admitted: window.admitted(),
                    latencies,
                });
            }
        }
    }

    /// The limit in its own unit, and the rest. A rate has zero for its leases, which are the
    /// programs' defaults.
    pub fn decision(&self) -> (Option<f64>, Decision) {
        match self {
            Self::InFlight(controller) => {
                let decision = controller.decision();
                (decision.limit.map(f64::from), decision)
            }
            Self::PerSecond(controller) => {
                let (rate, mut decision) = (controller.decision(), Decision::default());
                (decision.baseline, decision.latency) = (rate.baseline, rate.latency);
                (decision.capacity_per_second, decision.load) =
                    (rate.capacity_per_second, rate.load);
                if rate.capacity_per_second.is_some() {
                    decision.confidence = Confidence::Measured;
                }
                (rate.per_second, decision)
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
    let mut settings = Settings::default();
    settings.algorithm = match config.algorithm {
        Algorithm::Auto => control::Algorithm::Auto,
        Algorithm::Gradient => control::Algorithm::Gradient,
        Algorithm::Gradient2 => control::Algorithm::Gradient2,
        Algorithm::Vegas => control::Algorithm::Vegas,
        Algorithm::Aimd => control::Algorithm::Aimd,
    };
    settings.fixed_limit = fixed_limit(config);
    (settings.min_limit, settings.max_limit) = (config.min_limit, config.max_limit);
    settings.queue_allowance = config.queue_allowance;
    settings.latency_target = config.latency_target;
    settings.outbound = outbound;
    settings
}
