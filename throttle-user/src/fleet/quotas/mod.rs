//! This host's demand for each quota, and its part of it. No I/O and no clock.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use super::demand::{Demand, QuotaId, Tally};
use crate::api::admission::{self, QuotaPart};
use crate::policy::Policy;

/// Every array of three here is in this order.
const KINDS: [&str; 3] = ["requests", "bytes", "concurrency"];
/// The time constant of demand: a shift is 97% seen in 1.5 s.
const SMOOTHING_SECONDS: f64 = 0.4;
/// The part of a quota in full use that is spread evenly, so that no host has none.
const LEAST_RESERVE: f64 = 0.02;
/// How far above its smoothed demand a host reaches, since that trails a rising one.
const HEADROOM: f64 = 1.5;
/// Demand is published again when it has moved by this fraction, which bounds a part's error.
const CHANGE_TO_REPUBLISH: f64 = 0.02;
/// Demand below this fraction of an even part counts as none.
const NEGLIGIBLE: f64 = 0.002;
/// Publications kept while no tally counts them: several seconds' worth.
const MAX_UNCOUNTED: usize = 32;

#[derive(Default)]
pub struct Quotas {
    tenants: HashMap<Arc<str>, Shares>,
    configured_by: Weak<Policy>,
    read_at_ns: u64,
    tally: Tally,
    /// What was published under the present lease, with its revision, from the last one counted.
    published: VecDeque<(i64, Demand)>,
}

struct Shares {
    ids: [QuotaId; 3],
    quotas: [Option<f64>; 3],
    counters: Option<admission::Tenant>,
    /// Smoothed: the cost that would be admitted but for quotas, and then the use of each quota.
    wanted: f64,
    used: [f64; 3],
    /// By the last tally that counted this host.
    agreed: Option<[f64; 3]>,
}

impl Quotas {
    /// Starts from the parts of an earlier run, in a fleet that had `hosts`.
    pub fn resume(parts: &[QuotaPart], hosts: u32) -> Self {
        let shares = |part: &QuotaPart| Shares {
            agreed: Some([part.requests, part.bytes, part.concurrency]),
            ..Shares::new(&part.tenant)
        };
        Self {
            tenants: parts
                .iter()
                .map(|part| (Arc::clone(&part.tenant), shares(part)))
                .collect(),
            tally: Tally {
                hosts,
                ..Tally::default()
            },
            ..Self::default()
        }
    }

    pub fn hosts(&self) -> u32 {
        self.tally.hosts
    }

    pub fn configure(&mut self, policy: &Arc<Policy>) {
        if self.configured_by.as_ptr() == Arc::as_ptr(policy) {
            return;
        }
        self.configured_by = Arc::downgrade(policy);
        let mut earlier = std::mem::take(&mut self.tenants);
        for tenant in &policy.tenants {
            let quotas = [
                tenant.requests.map(|rate| rate.per_second),
                tenant.bytes.map(|rate| rate.per_second),
                tenant.concurrency.map(f64::from),
            ];
            if quotas.iter().any(Option::is_some) {
                let shares = earlier
                    .remove(&*tenant.name)
                    .unwrap_or_else(|| Shares::new(&tenant.name));
                self.tenants
                    .insert(tenant.name.as_str().into(), Shares { quotas, ..shares });
            }
        }
    }

    /// Takes the tenants' counters as they were at `read_at_ns`.
    pub fn observe(&mut self, tenants: &[admission::Tenant], read_at_ns: u64) {
        if read_at_ns <= self.read_at_ns {
            return;
        }
        let seconds = (read_at_ns - self.read_at_ns) as f64 / 1e9;
        self.read_at_ns = read_at_ns;
        let weight = 1.0 - (-seconds / SMOOTHING_SECONDS).exp();
        for counters in tenants {
            if let Some(shares) = self.tenants.get_mut(&counters.name) {
                shares.observe(counters, seconds, weight);
            }
        }
    }

    /// The demand to publish, unless what was last published is still near enough.
    pub fn news(&self) -> Option<Demand> {
        let hosts = f64::from(self.hosts().max(1));
        let amounts = || {
            self.tenants.values().flat_map(|shares| {
                (0..KINDS.len()).filter_map(|kind| {
                    let negligible = NEGLIGIBLE * shares.quotas[kind]? / hosts;
                    Some((shares.ids[kind], shares.demand(kind), negligible))
                })
            })
        };
        let is_news = self.published.back().is_none_or(|(_, last)| {
            amounts().any(|(id, now, negligible)| {
                (now - last.of(id)).abs() > CHANGE_TO_REPUBLISH * now + negligible
            })
        });
        let in_use = amounts().filter(|(_, now, negligible)| now > negligible);
        is_news.then(|| in_use.map(|(id, now, _)| (id, now)).collect())
    }

    pub fn mark_published(&mut self, revision: i64, demand: Demand) {
        if self.published.len() == MAX_UNCOUNTED {
            self.published.pop_front();
        }
        self.published.push_back((revision, demand));
    }

    /// From now on the fleet may not count this host, so its parts stay until it is seen to.
    pub fn forget_published(&mut self) {
        self.published.clear();
    }

    pub fn take(&mut self, tally: Tally) {
        while self
            .published
            .get(1)
            .is_some_and(|(revision, _)| *revision <= tally.revision)
        {
            self.published.pop_front();
        }
        self.tally = tally;
    }

    /// This host's part of every quota. Over all hosts they add up to 1, but for a tenant under
    /// its quota, of whose slack each host in touch with the fleet takes what it needs.
    pub fn parts(&mut self) -> Vec<QuotaPart> {
        let Tally {
            revision,
            hosts,
            demand: total,
        } = &self.tally;
        let counted = self
            .published
            .front()
            .filter(|(published, _)| published <= revision);
        let even = 1.0 / f64::from((*hosts).max(1));
        let part = |(tenant, shares): (&Arc<str>, &mut Shares)| {
            let mut agreed = shares.agreed.unwrap_or([even; 3]);
            let mut ahead = [0.0_f64; 3];
            if let Some((_, own)) = counted {
                for (kind, quota) in shares.quotas.into_iter().enumerate() {
                    let Some(quota) = quota else {
                        agreed[kind] = even;
                        continue;
                    };
                    let (own, total) = (own.of(shares.ids[kind]), total.of(shares.ids[kind]));
                    let slack = (quota - total).max(0.0);
                    let reserve = (slack / 2.0).max(total * LEAST_RESERVE);
                    agreed[kind] = (own + reserve * even) / (total + reserve);
                    if slack > 0.0 {
                        ahead[kind] = (shares.demand(kind) * HEADROOM).min(own + slack) / quota;
                    }
                }
                shares.agreed = Some(agreed);
            }
            let [requests, bytes, concurrency] =
                [0, 1, 2].map(|kind| agreed[kind].max(ahead[kind]).min(1.0));
            QuotaPart {
                tenant: Arc::clone(tenant),
                requests,
                bytes,
                concurrency,
            }
        };
        self.tenants.iter_mut().map(part).collect()
    }
}

impl Shares {
    fn new(tenant: &str) -> Self {
        Self {
            ids: KINDS.map(|kind| QuotaId::new(tenant, kind)),
            quotas: [None; 3],
            counters: None,
            wanted: 0.0,
            used: [0.0; 3],
            agreed: None,
        }
    }

    fn observe(&mut self, now: &admission::Tenant, seconds: f64, weight: f64) {
        let Some(before) = self.counters.replace(now.clone()) else {
            return;
        };
        let rate = |count: fn(&admission::Tenant) -> u64| {
            count(now).saturating_sub(count(&before)) as f64 / seconds
        };
        let (admitted, over_quota) = (rate(|it| it.admitted_cost), rate(|it| it.over_quota));
        // What a busy server sheds, a larger part would not admit.
        let mut wanted = admitted;
        if over_quota > 0.0 {
            let refused = (rate(|it| it.offered_cost) - admitted).max(0.0);
            wanted += refused * over_quota / (over_quota + rate(|it| it.shed));
        }
        self.wanted += weight * (wanted - self.wanted);
        for (used, now) in
            self.used
                .iter_mut()
                .zip([admitted, rate(|it| it.bytes), now.in_flight as f64])
        {
            *used += weight * (now - *used);
        }
    }

    /// Refused requests are taken to need as many bytes and as much time as admitted ones.
    fn demand(&self, kind: usize) -> f64 {
        /// Bounds the guess while one long request runs and every other is refused.
        const MAX_OVER_QUOTA: f64 = 1_000.0;

        let demand = match self.used {
            _ if kind == 0 => self.wanted,
            [admitted, ..] if admitted > 0.0 => self.used[kind] / admitted * self.wanted,
            _ => self.used[kind],
        };
        demand.min(MAX_OVER_QUOTA * self.quotas[kind].unwrap_or_default())
    }
}

#[cfg(test)]
mod tests;
