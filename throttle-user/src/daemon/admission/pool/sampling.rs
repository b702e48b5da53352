//! When a pool is so busy and so quick that timing a sample of its requests is enough.

use std::time::Duration;

use throttle_common::admission::slots::SAMPLED_ONE_IN;

use crate::control::{TICK, Window};
use crate::policy::{Direction, Protocol, Service};

/// Sampling begins where that still times five requests in a tick.
const LEAST_PER_SECOND: f64 = 5.0 * SAMPLED_ONE_IN as f64 / TICK.as_secs_f64();
/// It outlasts a lull of this length.
const LULL: Duration = Duration::from_secs(2);
/// A request that takes this share of the patience ends it, long before a limit could be needed.
const SLOW_SHARE: f64 = 0.05;
/// Every request is then timed for so long.
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sampling {
    is_on: bool,
    /// Both by the controller's clock.
    busy_until: Duration,
    paused_until: Duration,
}

impl Sampling {
    /// Whether nothing but a limit could refuse a request of the service, or needs its head.
    pub fn suits(service: &Service) -> bool {
        matches!(service.protocol, Protocol::Http | Protocol::Auto)
            && service.direction == Direction::Inbound
            && service.socket.is_none()
            && service.routes.is_empty()
            && service.tenant_header.is_none()
            && service.off_at.is_none()
            && service.strict != Some(true)
    }

    /// `answered` is per second. Arrivals would not do: a burst comes quickly to a slow server too.
    pub fn update(&mut self, window: &Window, answered: f64, patience: Duration) {
        let mut times = (window.samples.iter().map(|it| it.latency))
            .chain(window.pending.iter().map(|it| it.age));
        let slow = patience.mul_f64(SLOW_SHARE);
        if times.any(|it| it > slow) {
            self.paused_until = window.now + PAUSE;
        }
        if answered >= LEAST_PER_SECOND {
            self.busy_until = window.now + LULL;
        }
        self.is_on = (self.paused_until..self.busy_until).contains(&window.now);
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{Pending, Sample};

    const PATIENCE: Duration = Duration::from_secs(1);

    #[test]
    fn it_needs_a_high_rate_and_outlasts_a_lull() {
        let mut sampling = Sampling::default();
        let rates = [(0, 3000.0), (1, 3300.0), (2, 0.0), (3, 3000.0)];
        let states = rates.map(|(second, answered)| {
            sampling.update(
                &Window::new(Duration::from_secs(second)),
                answered,
                PATIENCE,
            );
            sampling.is_on()
        });
        assert_eq!(states, [false, true, true, false]);
    }

    #[test]
    fn one_slow_request_ends_it_for_a_while_whether_or_not_it_was_answered() {
        let slow = Duration::from_millis(60);
        let (mut answered, mut waiting) = (Window::default(), Window::default());
        answered.samples.push(Sample::new(0, slow, 1));
        waiting.pending.push(Pending::new(0, slow));
        for window in [answered, waiting] {
            let mut sampling = Sampling::default();
            let states = [window, Window::new(PAUSE / 2), Window::new(PAUSE)].map(|window| {
                sampling.update(&window, 50_000.0, PATIENCE);
                sampling.is_on()
            });
            assert_eq!(states, [false, false, true]);
        }
    }
}
