//! The generic cell rate algorithm: a token bucket in one word, the time at which it is full again.

use bytemuck::{Pod, Zeroable};

use crate::atomic::Word;
use crate::hash::SPREAD;

/// Fractional bits of a unit's cost: a byte at 400 Gbit/s, 0.02 ns, is still exact to 0.1%.
const FRACTION_BITS: u32 = 16;
const FRACTION_ONE: u64 = 1 << FRACTION_BITS;

/// About 36 years. It keeps every sum of a time, a tolerance and a cost within 64 bits.
const MAX_TOLERANCE_NS: u64 = 1 << 60;

/// A rate and its burst. All zeros is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rate {
    /// Nanoseconds per unit, in fixed point.
    unit_cost: u64,
    /// The burst, as the time that it takes to earn.
    pub tolerance_ns: u64,
}

impl Rate {
    pub const UNLIMITED: Self = Self {
        unit_cost: 0,
        tolerance_ns: 0,
    };

    /// `burst` is in units. Rates below one unit in three days count as that.
    pub fn new(units_per_second: f64, burst: f64) -> Self {
        let unit_cost = ((1e9 * FRACTION_ONE as f64 / units_per_second + 0.5) as u64).max(1);
        let exact_ns = unit_cost as f64 / FRACTION_ONE as f64;
        // Single units are charged rounded, and a burst of them must still fit.
        let rounded_ns = Self {
            unit_cost,
            tolerance_ns: 0,
        }
        .cost_ns(1) as f64;
        let unit_ns = if rounded_ns > exact_ns * 1.01 {
            exact_ns
        } else {
            exact_ns.max(rounded_ns)
        };
        let tolerance_ns = ((unit_ns * burst + 0.5) as u64).min(MAX_TOLERANCE_NS);
        Self {
            unit_cost,
            tolerance_ns,
        }
    }

    #[inline(always)]
    pub const fn is_limited(&self) -> bool {
        self.unit_cost != 0
    }

    /// The time that it takes to earn `units`.
    #[inline(always)]
    pub const fn cost_ns(&self, units: u64) -> u64 {
        let whole = (self.unit_cost >> FRACTION_BITS).wrapping_mul(units);
        let fraction = (self.unit_cost % FRACTION_ONE).wrapping_mul(units);
        whole.wrapping_add(fraction.wrapping_add(FRACTION_ONE / 2) >> FRACTION_BITS)
    }

    /// A number that differs from one rate or burst to the next.
    pub const fn fingerprint(&self) -> u64 {
        (self.unit_cost.wrapping_mul(SPREAD).rotate_left(32) ^ self.tolerance_ns)
            .wrapping_mul(SPREAD)
    }

    /// Infinite when unlimited.
    pub fn units_per_second(&self) -> f64 {
        1e9 * FRACTION_ONE as f64 / self.unit_cost as f64
    }
}

/// Whether a bucket that is full again at `full_at_ns` can pay `cost_ns`; if not, the wait in ns.
///
/// A full bucket pays any cost and goes into debt, so nothing is too large for every burst.
#[inline(always)]
pub fn check(full_at_ns: u64, now_ns: u64, cost_ns: u64, tolerance_ns: u64) -> Result<(), u64> {
    let latest_ns = now_ns.wrapping_add(tolerance_ns.saturating_sub(cost_ns));
    if full_at_ns <= latest_ns {
        Ok(())
    } else {
        Err(full_at_ns.wrapping_sub(latest_ns))
    }
}

/// Takes `cost_ns` from the bucket, or leaves it untouched and returns the wait in ns.
///
/// CPUs that race may each pass the check, and overdraw by one cost each. Every cost is recorded,
/// so the debt is repaid and the long-run rate is exact.
#[inline(always)]
pub fn charge(cell: &Word, now_ns: u64, cost_ns: u64, tolerance_ns: u64) -> Result<(), u64> {
    let mut full_at_ns = cell.load();
    if full_at_ns < now_ns {
        match cell.compare_exchange(full_at_ns, now_ns.wrapping_add(cost_ns)) {
            Ok(_) => return Ok(()),
            Err(found) => full_at_ns = found,
        }
    }
    check(full_at_ns, now_ns, cost_ns, tolerance_ns)?;
    cell.add(cost_ns);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    fn take(cell: &Word, rate: Rate, now_ns: u64, units: u64) -> Result<(), u64> {
        charge(cell, now_ns, rate.cost_ns(units), rate.tolerance_ns)
    }

    #[test]
    fn a_cost_above_the_burst_passes_on_a_full_bucket_and_is_repaid() {
        let (cell, rate) = (Word::new(0), Rate::new(1000.0, 100.0));
        assert_eq!(take(&cell, rate, SECOND_NS, 1000), Ok(()));
        assert_eq!(take(&cell, rate, SECOND_NS, 1000), Err(SECOND_NS));
    }

    #[test]
    fn an_unlimited_rate_refuses_nothing() {
        let cell = Word::new(0);
        assert!((0..100).all(|_| take(&cell, Rate::UNLIMITED, SECOND_NS, 1500).is_ok()));
    }

    proptest! {
        #[test]
        fn an_idle_bucket_pays_exactly_its_burst(per_second in 0.01..1e5f64, burst in 1..2000u32) {
            let (cell, rate) = (Word::new(0), Rate::new(per_second, burst.into()));
            let passed = (0..4000).filter(|_| take(&cell, rate, SECOND_NS, 1).is_ok()).count();
            prop_assert_eq!(passed, burst as usize);
        }

        #[test]
        fn a_sender_above_its_rate_gets_its_rate(per_second in 100..2000u64, times in 2..6u64) {
            let (cell, rate) = (Word::new(0), Rate::new(per_second as f64, 10.0));
            let offered = per_second * times;
            let at_ns = |index| SECOND_NS + index * SECOND_NS / offered;
            let passed = (0..offered).filter(|&index| take(&cell, rate, at_ns(index), 1).is_ok());
            prop_assert!((passed.count() as u64).abs_diff(per_second + 10) <= 1);
        }

        #[test]
        fn the_wait_is_the_shortest_after_which_the_cost_is_paid(units in 1..50u64) {
            let (cell, rate) = (Word::new(0), Rate::new(333.0, 20.0));
            let wait_ns = (0..100).find_map(|_| take(&cell, rate, SECOND_NS, units).err()).unwrap();
            prop_assert!(take(&cell, rate, SECOND_NS + wait_ns - 1, units).is_err());
            prop_assert!(take(&cell, rate, SECOND_NS + wait_ns, units).is_ok());
        }
    }
}
