//! What a principal owes for the work that it was given, in one word.

/// The time is kept in steps of 16 µs, and so wraps after 19 hours: far longer than any debt lasts.
const TIME_SHIFT: u32 = 14;
/// Another CPU may have written a later time than this one has read, but not by a second.
const MAX_SKEW: u32 = 1 << 16;
/// The allowance is this many bits of the amount.
const ALLOWANCE_BITS: u32 = 24;
/// Sixteen allowances: more than the longest visit.
const MOST_AMOUNT: u64 = 16 << ALLOWANCE_BITS;

/// A time, and the amount owed then as a part of the allowance.
///
/// A debt is measured by how long it takes to drain, and so is the allowance, which shrinks when the
/// fair rate rises. A debt that did not shrink with it would look like demand beyond the share, which
/// raises the rate further.
#[derive(Clone, Copy, Debug)]
pub struct Debt(pub u64);

impl Debt {
    #[inline(always)]
    pub fn new(owed_ns: u64, now_ns: u64, allowed_ns: u64) -> Self {
        let amount = owed_ns.checked_div(grain_ns(allowed_ns)).unwrap_or(0);
        Self(now_ns >> TIME_SHIFT << 32 | amount.min(MOST_AMOUNT))
    }

    /// The nanoseconds that are still owed.
    #[inline(always)]
    pub fn at(self, now_ns: u64, allowed_ns: u64) -> u64 {
        let (then, amount) = ((self.0 >> 32) as u32, u64::from(self.0 as u32));
        let steps = ((now_ns >> TIME_SHIFT) as u32).wrapping_sub(then);
        let steps = steps.wrapping_add(MAX_SKEW).saturating_sub(MAX_SKEW);
        (amount.wrapping_mul(grain_ns(allowed_ns))).saturating_sub(u64::from(steps) << TIME_SHIFT)
    }
}

#[inline(always)]
fn grain_ns(allowed_ns: u64) -> u64 {
    (allowed_ns >> ALLOWANCE_BITS) + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_debt_drains_with_the_clock_and_scales_with_the_allowance() {
        // The last is just before the time wraps.
        for start in [SECOND, 86_400 * SECOND, (1 << 46) - SECOND / 10] {
            let debt = Debt::new(2 * SECOND, start, 4 * SECOND);
            for (now, allowed, wanted) in [
                (start, 4 * SECOND, 2.0),
                (start - SECOND / 100, 4 * SECOND, 2.0),
                (start + SECOND / 2, 4 * SECOND, 1.5),
                (start + SECOND / 2, 2 * SECOND, 0.5),
                (start + 3600 * SECOND, 4 * SECOND, 0.0),
            ] {
                let owed = debt.at(now, allowed) as f64 / 1e9;
                assert!((owed - wanted).abs() < 0.01, "{owed} and not {wanted}");
            }
        }
    }
}
