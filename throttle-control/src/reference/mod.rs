//! The four algorithms of Netflix's concurrency-limits, with its default settings.
//!
//! Each takes one sample at a time. The order of the floating-point operations is part of their
//! definition: another order gives other limits.

mod aimd;
mod gradient;
mod gradient2;
mod vegas;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::{aimd::Aimd, gradient::Gradient, gradient2::Gradient2, vegas::Vegas};
use super::Algorithm;

/// One of `gradient`, `gradient2`, `vegas` and `aimd`, fed sample by sample.
///
/// ```
/// use std::time::Duration;
/// use throttle_control::{Algorithm, Reference};
///
/// let mut aimd = Reference::new(Algorithm::Aimd).unwrap();
/// assert_eq!(aimd.observe(Duration::from_millis(20), 15, false), 21);
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference(State);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum State {
    Gradient(Gradient),
    Gradient2(Gradient2),
    Vegas(Vegas),
    Aimd(Aimd),
}

impl Reference {
    /// The algorithm in its initial state, or `None` for `auto`, which works on windows.
    pub fn new(algorithm: Algorithm) -> Option<Self> {
        Some(Self(match algorithm {
            Algorithm::Auto => return None,
            Algorithm::Gradient => State::Gradient(Gradient::new()),
            Algorithm::Gradient2 => State::Gradient2(Gradient2::new()),
            Algorithm::Vegas => State::Vegas(Vegas::new()),
            Algorithm::Aimd => State::Aimd(Aimd::new()),
        }))
    }

    /// Takes one sample and returns the limit after it.
    pub fn observe(&mut self, latency: Duration, in_flight: u32, dropped: bool) -> u32 {
        let latency_ns = latency.as_nanos().max(1) as f64;
        let in_flight = f64::from(in_flight);
        match &mut self.0 {
            State::Gradient(state) => state.observe(latency_ns, in_flight, dropped),
            State::Gradient2(state) => state.observe(latency_ns, in_flight),
            State::Vegas(state) => state.observe(latency_ns, in_flight, dropped),
            State::Aimd(state) => state.observe(latency_ns, in_flight, dropped),
        }
        self.limit()
    }

    /// The present limit.
    pub fn limit(&self) -> u32 {
        let estimate = match &self.0 {
            State::Gradient(state) => state.limit,
            State::Gradient2(state) => state.limit,
            State::Vegas(state) => state.limit,
            State::Aimd(state) => state.limit,
        };
        estimate as u32
    }
}

/// Spaces out probes. The seed is fixed, so the same samples always give the same limits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Dice(u64);

impl Dice {
    /// Uniform in [0, 1).
    fn roll(&mut self) -> f64 {
        let mut random = fastrand::Rng::with_seed(self.0);
        let value = random.f64();
        self.0 = random.get_seed();
        value
    }
}
