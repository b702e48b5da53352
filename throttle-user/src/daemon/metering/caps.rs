//! Turns what is left of a tenant's totals into the counts at which the programs refuse it.

use jiff::Timestamp;
use throttle_common::admission::layout::budgets::Tenant;
use throttle_common::atomic::Word;

use super::totals::Allowance;
use crate::kernel::monotonic_ns;

/// One of a tenant's two caps in the kernel, with the count that it bounds.
pub struct Cap<'a> {
    count: &'a Word,
    max: &'a Word,
    until_ns: &'a Word,
}

impl<'a> Cap<'a> {
    /// On cost, and on bytes.
    pub fn both(tenant: &'a Tenant) -> [Self; 2] {
        [
            Self {
                count: &tenant.admitted_cost,
                max: &tenant.max_cost,
                until_ns: &tenant.max_cost_until_ns,
            },
            Self {
                count: &tenant.bytes,
                max: &tenant.max_bytes,
                until_ns: &tenant.max_bytes_until_ns,
            },
        ]
    }

    pub fn count(&self) -> u64 {
        self.count.load()
    }

    /// `allowance` was true at some moment since the count was `count_before`. A cap that fits
    /// any such moment stays, so traffic during a reading does not move it.
    pub fn set(&self, allowance: Option<Allowance>, count_before: u64) {
        let Some(Allowance { left, until }) = allowance else {
            return self.until_ns.store(0);
        };
        let [lowest, highest] = [count_before, self.count()].map(|it| it.saturating_add(left));
        self.max.store(self.max.load().max(lowest).min(highest));
        let wait_ns = until.duration_since(Timestamp::now()).as_nanos().max(0);
        self.until_ns.store(monotonic_ns() + wait_ns as u64);
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn traffic_during_a_reading_leaves_the_cap_and_a_new_total_moves_it() {
        let tenant = Tenant::default();
        let [cap, _] = Cap::both(&tenant);
        let until = Timestamp::now() + SignedDuration::from_hours(1);
        for (before, after, left, wanted) in [(0, 0, 100, 100), (10, 20, 85, 100), (20, 20, 0, 20)]
        {
            tenant.admitted_cost.store(after);
            cap.set(Some(Allowance { left, until }), before);
            assert_eq!(tenant.max_cost.load(), wanted);
            assert!(tenant.max_cost_until_ns.load() > monotonic_ns());
        }
        cap.set(None, 20);
        assert_eq!(tenant.max_cost_until_ns.load(), 0);
    }
}
