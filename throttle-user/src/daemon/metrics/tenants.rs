//! Ranks the tenants by their recent work, since only the first have series.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use crate::api::admission::Tenant;

/// Several scrapes, so that a tenant's series outlast a short lull.
const MEMORY_SECONDS: f64 = 120.0;

#[derive(Default)]
pub struct Ranking {
    ranked_at: Option<Instant>,
    by_name: HashMap<Arc<str>, Work>,
}

#[derive(Default)]
struct Work {
    total: u64,
    recent: f64,
}

impl Ranking {
    /// Equals stay in the order of the config.
    pub fn busiest_first(&mut self, tenants: &[Tenant], now: Instant) -> Arc<[Tenant]> {
        let elapsed = now.duration_since(self.ranked_at.replace(now).unwrap_or(now));
        let kept = (-elapsed.as_secs_f64() / MEMORY_SECONDS).exp();
        let mut earlier = mem::take(&mut self.by_name);
        let mut ranked = Vec::with_capacity(tenants.len());
        for tenant in tenants {
            let (before, total) = (
                earlier.remove(&tenant.name).unwrap_or_default(),
                tenant.offered_cost,
            );
            let recent = before.recent * kept + total.saturating_sub(before.total) as f64;
            (self.by_name).insert(Arc::clone(&tenant.name), Work { total, recent });
            ranked.push((recent, tenant));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().map(|(_, it)| it.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn work_of_long_ago_counts_for_less_than_that_of_now() {
        let (mut ranking, start) = (Ranking::default(), Instant::now());
        let mut order = |minute, totals: [u64; 3]| {
            let tenants = [0, 1, 2].map(|it| Tenant {
                name: it.to_string().into(),
                offered_cost: totals[it],
                ..Tenant::default()
            });
            let ranked = ranking.busiest_first(&tenants, start + Duration::from_mins(minute));
            ranked.iter().map(|it| &*it.name).collect::<String>()
        };
        assert_eq!(order(0, [0, 1_000_000, 0]), "102");
        assert_eq!(order(60, [0, 1_000_000, 10]), "210");
    }
}
