//! What one packet owes one budget.

use super::Budget;
use super::pace::Roll;
use crate::gcra;

/// The answer to asking a budget, which changes nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quote {
    Refused,
    /// It passes, and there is nothing to write.
    Free,
    Due,
}

pub(super) struct Charge<'a> {
    pub budget: &'a Budget,
    pub units: u32,
    /// May draw a second burst, which keeps it going while strangers hold the bucket empty.
    pub privileged: bool,
    pub now_ns: u64,
    pub roll: Roll,
}

/// A write to a bucket.
pub struct Payment {
    pub now_ns: u64,
    pub cost_ns: u64,
    pub tolerance_ns: u64,
    /// Whether it is made even if the bucket is full, and so may need a place in the table.
    pub opens: bool,
}

impl Charge<'_> {
    /// `debt` is the time at which the bucket is full again, unless it is full now. Whether the
    /// packet passes never depends on its roll.
    #[inline(always)]
    pub fn quote(&self, debt: Option<u64>) -> Quote {
        let cost_ns = self.cost_ns();
        let odds_ns = match debt {
            None => self.budget.grace_ns,
            Some(full_at_ns) => {
                if gcra::check(full_at_ns, self.now_ns, cost_ns, self.tolerance_ns()).is_err() {
                    return Quote::Refused;
                }
                self.budget.lump_ns
            }
        };
        if self.roll.wins(cost_ns, odds_ns) {
            Quote::Due
        } else {
            Quote::Free
        }
    }

    #[inline(always)]
    pub fn payment(&self) -> Option<Payment> {
        let cost_ns = self.cost_ns();
        if !self.roll.wins(cost_ns, self.budget.lump_ns) {
            return None;
        }
        let surplus_ns = if self.roll.is_exact() {
            0
        } else {
            u64::from(self.budget.lump_ns).saturating_sub(cost_ns)
        };
        Some(Payment {
            now_ns: self.now_ns,
            cost_ns: cost_ns + surplus_ns,
            tolerance_ns: self.tolerance_ns() + surplus_ns,
            opens: self.roll.wins(cost_ns, self.budget.grace_ns),
        })
    }

    #[inline(always)]
    fn cost_ns(&self) -> u64 {
        self.budget.rate.cost_ns(self.units.into())
    }

    #[inline(always)]
    fn tolerance_ns(&self) -> u64 {
        self.budget.rate.tolerance_ns << u32::from(self.privileged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::atomic::Word;
    use crate::gate::pace::Pace;
    use crate::gcra::Rate;

    const SECOND_NS: u64 = 1_000_000_000;
    /// The precise clock, and timers of 1,000, 250 and 100 Hz.
    const TICKS_NS: [u64; 4] = [1, 1_000_000, 4_000_000, 10_000_000];
    /// Each is a rate, its burst, and the seconds that it is tried for.
    const RATES: [(f64, f64, u64); 4] = [
        (10.0, 10.0, 600),
        (1000.0, 100.0, 120),
        (50_000.0, 50_000.0, 4),
        (500_000.0, 25_000.0, 2),
    ];

    /// How many pass of `count` packets at even gaps, on a CPU that is busy throughout.
    fn passed(budget: &Budget, count: u64, span_ns: u64, tick_ns: u64) -> u64 {
        let (cell, pace) = (Word::new(0), Pace::default());
        let passes = |index: &u64| {
            let charge = Charge {
                budget,
                units: 1,
                privileged: false,
                now_ns: (SECOND_NS + index * span_ns / count) / tick_ns * tick_ns,
                roll: Roll((pace.random() >> 32) as u32 | 1),
            };
            let quote = charge.quote(Some(cell.load()).filter(|&it| it > charge.now_ns));
            if quote == Quote::Due {
                let due = charge.payment().unwrap();
                gcra::charge(&cell, due.now_ns, due.cost_ns, due.tolerance_ns).unwrap();
            }
            quote != Quote::Refused
        };
        (0..count).filter(passes).count() as u64
    }

    #[test]
    fn a_busy_cpu_holds_a_sender_to_its_rate_within_two_percent() {
        for (rate, burst, seconds) in RATES {
            let budget = Budget::new(Rate::new(rate, burst));
            for tick_ns in TICKS_NS {
                for times in [1.01, 1.1, 1.5, 4.0] {
                    let offered = rate * times * seconds as f64;
                    let expected = offered.min(rate * seconds as f64 + burst);
                    let passed = passed(&budget, offered as u64, seconds * SECOND_NS, tick_ns);
                    let error = passed as f64 / expected - 1.0;
                    assert!(
                        error.abs() < 0.02,
                        "{times} times {rate}/s, tick {tick_ns}: {error}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_busy_cpu_refuses_nothing_of_a_sender_within_its_rate() {
        for (rate, burst, seconds) in RATES {
            let budget = Budget::new(Rate::new(rate, burst));
            for tick_ns in TICKS_NS {
                let offered = (0.98 * rate * seconds as f64) as u64;
                assert_eq!(
                    passed(&budget, offered, seconds * SECOND_NS, tick_ns),
                    offered
                );
            }
            let at_once = (0.95 * burst) as u64;
            assert_eq!(passed(&budget, at_once, 0, 1), at_once);
        }
    }
}
