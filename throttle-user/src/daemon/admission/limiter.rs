//! The two kinds of controller, behind one decision. All that they are given passes here, and is
//! recorded here.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::grounds::Reasons;
use crate::api::admission::Unit;
use crate::control::{
    self, Confidence, Controller, Decision, RateController, RateWindow, Settings, Window,
};
use crate::policy::{self, Algorithm, Direction, Limit, Policy, Protocol};
use crate::recording::Track;

/// By default, Linux sends a dropped segment again after no less than this.
const TCP_MIN_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Limiter {
    InFlight(Box<Tracked<Controller>>),
    PerSecond(Box<Tracked<RateController>>),
}

/// A controller, and what this process keeps beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tracked<C> {
    controller: C,
    #[serde(skip)]
    track: Option<Track>,
    #[serde(skip)]
    settings: Settings,
    #[serde(skip)]
    reasons: Reasons,
}

impl<C> Tracked<C> {
    fn new(controller: C, track: Option<Track>) -> Box<Self> {
        Box::new(Self {
            controller,
            track,
            settings: Settings::default(),
            reasons: Reasons::default(),
        })
    }
}

impl Tracked<Controller> {
    pub fn forget_class(&mut self, class: u32) {
        self.controller.forget_class(class);
        if let Some(track) = &mut self.track {
            track.forgot_class(class);
        }
    }
}

impl Default for Limiter {
    fn default() -> Self {
        Self::new(Unit::InFlight, Settings::default(), None)
    }
}

impl Limiter {
    fn new(unit: Unit, settings: Settings, track: Option<Track>) -> Self {
        match unit {
            Unit::InFlight => Self::InFlight(Tracked::new(Controller::new(settings), track)),
            Unit::PerSecond => Self::PerSecond(Tracked::new(RateController::new(settings), track)),
        }
    }

    /// For one that is new, or has just been read from a snapshot.
    pub fn record(&mut self, mut track: Track, is_resumed: bool) {
        if is_resumed && let Ok(snapshot) = serde_json::to_string(self) {
            // JSON is not read back to the last digit, so this goes on from what a replay will read.
            if let Ok(read) = serde_json::from_str(&snapshot) {
                *self = read;
            }
            track.resumed(snapshot);
        }
        *self.track() = Some(track);
    }

    /// Keeps what was learned, unless it is in another unit.
    pub fn apply(&mut self, unit: Unit, settings: Settings) {
        match (&mut *self, unit) {
            (Self::InFlight(it), Unit::InFlight) => it.controller.configure(settings),
            (Self::PerSecond(it), Unit::PerSecond) => it.controller.configure(settings),
            _ => *self = Self::new(unit, settings, self.track().take()),
        }
        if let Some(track) = self.track() {
            track.configured(unit, settings);
        }
        if let Self::PerSecond(it) = self {
            it.settings = settings;
        }
        self.follow_decision();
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
            Self::InFlight(it) => Some(&it.controller),
            Self::PerSecond(_) => None,
        }
    }

    pub fn reasons(&self) -> &Reasons {
        match self {
            Self::InFlight(it) => &it.reasons,
            Self::PerSecond(it) => &it.reasons,
        }
    }

    /// `latencies` are those probed or reported.
    pub fn update(&mut self, window: &Window, latencies: &[Duration]) {
        match self {
            Self::InFlight(it) => {
                it.controller.update(window);
            }
            Self::PerSecond(it) => {
                it.controller.update(&RateWindow {
                    now: window.now,
                    offered: window.admitted() + window.refused,
                    admitted: window.admitted(),
                    latencies,
                });
            }
        }
        let decision = self.follow_decision();
        if let Some(mut track) = self.track().take() {
            track.updated((window, latencies), self.unit(), &decision);
            if track.wants_snapshot() {
                track.snapshot(self.clone());
            }
            *self.track() = Some(track);
        }
    }

    /// The limit in its own unit, and the rest. A rate has zero for its leases, which are the
    /// programs' defaults.
    pub fn decision(&self) -> (Option<f64>, Decision) {
        match self {
            Self::InFlight(it) => {
                let decision = it.controller.decision();
                (decision.limit.map(f64::from), decision)
            }
            Self::PerSecond(it) => {
                let (rate, mut decision) = (it.controller.decision(), Decision::default());
                (decision.baseline, decision.latency) = (rate.baseline, rate.latency);
                (decision.capacity_per_second, decision.load) =
                    (rate.capacity_per_second, rate.load);
                decision.demand_per_second = rate.demand_per_second;
                if rate.capacity_per_second.is_some() {
                    decision.confidence = Confidence::Measured;
                }
                (rate.per_second, decision)
            }
        }
    }

    fn follow_decision(&mut self) -> (Option<f64>, Decision) {
        let (limit, decision) = self.decision();
        match self {
            Self::InFlight(it) => it.reasons.follow(&decision),
            Self::PerSecond(it) => it.reasons.follow_rate(limit, &decision, &it.settings),
        }
        (limit, decision)
    }

    fn track(&mut self) -> &mut Option<Track> {
        match self {
            Self::InFlight(it) => &mut it.track,
            Self::PerSecond(it) => &mut it.track,
        }
    }
}

pub fn fixed_limit(config: &policy::Pool) -> Option<u32> {
    match config.limit {
        Limit::Adaptive => None,
        Limit::Fixed(limit) => Some(limit),
    }
}

pub fn settings(config: &policy::Pool, policy: &Policy) -> Settings {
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
    (settings.patience, settings.latency_target) = (config.patience, config.latency_target);
    let services = || policy.services_in(config);
    settings.outbound = services().any(|it| it.direction == Direction::Outbound);
    // A caller on this host is reset at once.
    if !settings.outbound && services().all(|it| it.protocol == Protocol::Tcp) {
        settings.deferral = TCP_MIN_TIMEOUT;
    }
    settings
}
