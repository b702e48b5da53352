//! When refusing aloud has become too dear, and SYNs should be dropped at the NIC instead.

use std::time::Duration;

/// A source must ignore its refusals for this long, so that one burst costs it no SYN.
const ESCALATE_AFTER: Duration = Duration::from_secs(1);
const LIFT_AFTER: Duration = Duration::from_secs(1);
const MEMORY: Duration = Duration::from_millis(500);

/// It must also ask this many times as often as an ordinary client. In an even crowd nobody is to
/// blame, and everyone should hear a refusal.
const FAR_ABOVE: f64 = 4.0;

/// SYNs let through for each request served: enough to take up capacity as it comes free.
const SYNS_PER_SERVED: f64 = 2.0;
/// A source that is served nothing still hears refusals, and finds out when the overload ends.
const MIN_SYNS_PER_SECOND: f64 = 10.0;

/// With less than this part of the pool going to others, the source is alone. It may be a load
/// balancer that nobody listed, and dropping its SYNs would help no one.
const MIN_OTHERS: f64 = 0.02;
/// The source's count and the pool's are not read at one instant, so they can differ by this much.
const SKEW: f64 = 2.0;

/// Requests during one round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conduct {
    /// The source's that found the pool full.
    pub refused: u64,
    /// The source's that were let in.
    pub admitted: u64,
    /// Everyone's that were let in.
    pub admitted_in_pool: u64,
    /// How many the server could have answered. While a backlog drains, it is far more than are let in.
    pub capacity: f64,
    /// The mean of the clients that are not [loud](Self::is_loud), if there are any.
    pub ordinary: Option<f64>,
    /// Whether the source is well within its fair share.
    pub is_quiet: bool,
}

impl Conduct {
    /// Whether its refusals alone outnumber all that the server does.
    pub fn is_loud(&self) -> bool {
        self.refused as f64 > self.capacity.max(self.admitted_in_pool as f64) && !self.is_quiet
    }
}

/// Follows one source that is being refused.
#[derive(Clone, Debug, Default)]
pub struct Offender {
    served: f64,
    served_in_pool: f64,
    seconds: f64,
    is_limited: bool,
    /// How long its conduct has called for the opposite of `is_limited`.
    contrary_for: Duration,
}

impl Offender {
    /// Takes one round.
    pub fn update(&mut self, conduct: Conduct, elapsed: Duration) {
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        self.served = self.served * kept + conduct.admitted as f64;
        self.served_in_pool = self.served_in_pool * kept + conduct.admitted_in_pool as f64;
        self.seconds = self.seconds * kept + elapsed.as_secs_f64();

        let has_company = self.served + SKEW < self.served_in_pool * (1.0 - MIN_OTHERS);
        // The limit itself brings refusals down, so it then stays for as long as there are any.
        let (offends, patience) = if self.is_limited {
            (conduct.refused > 0, LIFT_AFTER)
        } else {
            let requests = (conduct.refused + conduct.admitted) as f64;
            let stands_out = conduct
                .ordinary
                .is_some_and(|it| requests > FAR_ABOVE * (it + 1.0));
            (conduct.is_loud() && stands_out, ESCALATE_AFTER)
        };
        let is_contrary = (offends && has_company) != self.is_limited;
        self.contrary_for = super::lengthen(self.contrary_for, is_contrary, elapsed);
        if self.contrary_for >= patience {
            (self.is_limited, self.contrary_for) = (!self.is_limited, Duration::ZERO);
        }
    }

    /// The source's requests that were let in lately.
    pub fn served_per_second(&self) -> f64 {
        self.served / self.seconds.max(f64::EPSILON)
    }

    /// Its limit, if it should have one.
    pub fn syns_per_second(&self) -> Option<f64> {
        let limit = (self.served_per_second() * SYNS_PER_SERVED).max(MIN_SYNS_PER_SECOND);
        self.is_limited.then_some(limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOUD: Conduct = Conduct {
        refused: 230,
        admitted: 70,
        admitted_in_pool: 100,
        capacity: 100.0,
        ordinary: Some(8.0),
        is_quiet: false,
    };

    fn after(offender: &mut Offender, rounds: usize, conduct: Conduct) -> Option<u32> {
        for _ in 0..rounds {
            offender.update(conduct, Duration::from_millis(250));
        }
        offender.syns_per_second().map(|limit| limit.round() as u32)
    }

    #[test]
    fn a_limit_of_twice_what_is_served_lasts_as_long_as_the_refusals() {
        let offender = &mut Offender::default();
        let refused = |refused| Conduct { refused, ..LOUD };
        assert_eq!(after(offender, 3, LOUD), None);
        assert_eq!(after(offender, 1, LOUD), Some(560));
        assert_eq!(after(offender, 40, refused(70)), Some(560));
        assert_eq!(after(offender, 4, refused(0)), None);
    }

    #[test]
    fn a_lone_source_is_not_singled_out_while_a_backlog_drains() {
        let offender = &mut Offender::default();
        let admitting = |admitted, admitted_in_pool| Conduct {
            admitted,
            admitted_in_pool,
            ..LOUD
        };
        after(offender, 1, admitting(4, 5));
        assert_eq!(after(offender, 40, admitting(0, 0)), None);
    }

    #[test]
    fn a_source_that_is_alone_or_like_the_others_or_seldom_refused_is_not_singled_out() {
        let changes: [fn(&mut Conduct); 6] = [
            |it| it.ordinary = None,
            |it| it.ordinary = Some(100.0),
            |it| (it.refused, it.admitted, it.admitted_in_pool) = (60, 0, 4),
            |it| it.admitted = it.admitted_in_pool,
            |it| it.is_quiet = true,
            |it| it.refused = it.admitted_in_pool,
        ];
        for change in changes {
            let mut conduct = LOUD;
            change(&mut conduct);
            assert_eq!(after(&mut Offender::default(), 40, conduct), None);
        }
    }
}
