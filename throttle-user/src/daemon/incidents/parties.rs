//! Classes, clients and tenants: what each usually asks for, and what it did in an incident.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::timeline::rounded;
use crate::api::incident::Party;

/// A usual rate is a mean over about this long.
const MEMORY_SECONDS: f64 = 60.0;
/// It leaves out the last one or two of these, in which a surge has begun but is not yet refused.
const LAG_SECONDS: f64 = 3.0;
/// As many as a reader takes in, of those that grew and again of those that were refused.
const LISTED: usize = 8;
/// An incident counts up to twice as many, and then forgets the quieter half.
const COUNTED: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
pub struct RequestCounts {
    pub requests: u64,
    pub refused: u64,
}

impl RequestCounts {
    /// A count that fell has started again, as when a table's entry changes hands.
    pub fn since(self, earlier: Self) -> Self {
        if self.requests < earlier.requests {
            return self;
        }
        Self {
            requests: self.requests - earlier.requests,
            refused: self.refused.saturating_sub(earlier.refused),
        }
    }
}

/// Follows cumulative counts from one reading to the next.
#[derive(Default)]
pub struct Rates {
    parties: HashMap<Arc<str>, Followed>,
    /// The mean of a constant 1, by which the others are divided while the daemon is young.
    weight: Mean,
    has_read: bool,
    seconds_since_lag: f64,
}

#[derive(Default)]
struct Followed {
    total: RequestCounts,
    new: RequestCounts,
    rate: Mean,
}

/// A moving mean, and its values at the last two lags.
#[derive(Clone, Copy, Default)]
struct Mean {
    now: f64,
    lagged: [f64; 2],
}

impl Mean {
    fn update(&mut self, value: f64, seconds: f64, is_lag_due: bool) {
        self.now += (value - self.now) * (1.0 - (-seconds / MEMORY_SECONDS).exp());
        if is_lag_due {
            self.lagged = [self.lagged[1], self.now];
        }
    }
}

impl Rates {
    /// In a dry run, some counters take a request that would be refused for two: it is admitted too.
    pub fn read(
        &mut self,
        totals: impl Iterator<Item = (Arc<str>, RequestCounts)>,
        are_refused_doubled: bool,
        seconds: f64,
    ) {
        let has_read = mem::replace(&mut self.has_read, true);
        self.seconds_since_lag += seconds;
        let is_lag_due = self.seconds_since_lag >= LAG_SECONDS;
        if is_lag_due {
            self.seconds_since_lag = 0.0;
        }
        (self.weight).update(has_read.into(), seconds, is_lag_due);
        let mut earlier = mem::take(&mut self.parties);
        self.parties.reserve(earlier.len());
        for (name, total) in totals.filter(|(_, total)| total.requests > 0) {
            let mut party = earlier.remove(&name).unwrap_or_default();
            party.new = total.since(if has_read { party.total } else { total });
            party.total = total;
            if are_refused_doubled {
                party.new.requests = party.new.requests.saturating_sub(party.new.refused);
            }
            (party.rate).update(party.new.requests as f64 / seconds, seconds, is_lag_due);
            self.parties.insert(name, party);
        }
    }

    fn usual_per_second(&self, party: &Followed) -> Option<f64> {
        let weight = self.weight.lagged[0];
        (weight > 0.0).then(|| rounded(party.rate.lagged[0] / weight))
    }
}

/// What each has asked for since an incident began.
pub struct Tally(HashMap<Arc<str>, Party>);

impl Tally {
    /// Goes on from `listed`, which an earlier daemon stored.
    pub fn new(listed: &[Party]) -> Self {
        let named = |party: &Party| (Arc::clone(&party.name), party.clone());
        Self(listed.iter().map(named).collect())
    }

    pub fn add(&mut self, rates: &Rates) {
        for (name, followed) in rates.parties.iter().filter(|(_, it)| it.new.requests > 0) {
            let party = self.0.entry(Arc::clone(name)).or_insert_with(|| Party {
                name: Arc::clone(name),
                before_per_second: rates.usual_per_second(followed),
                ..Party::default()
            });
            party.requests += followed.new.requests;
            party.refused += followed.new.refused;
        }
        if self.0.len() > 2 * COUNTED {
            let mut all: Vec<_> = self.0.drain().collect();
            all.sort_unstable_by_key(|(_, it)| Reverse(it.requests));
            self.0.extend(all.into_iter().take(COUNTED));
        }
    }

    /// Those worth listing, for an incident that has lasted `seconds`.
    pub fn list(&self, seconds: f64) -> Vec<Party> {
        let rated = |party: &Party| Party {
            during_per_second: rounded(party.requests as f64 / seconds),
            ..party.clone()
        };
        let mut rest: Vec<Party> = self.0.values().map(rated).collect();
        rest.sort_unstable_by(|a, b| b.growth_per_second().total_cmp(&a.growth_per_second()));
        let mut listed: Vec<Party> = rest.drain(..LISTED.min(rest.len())).collect();
        let mut refusals: Vec<u64> = self.0.values().map(|it| it.refused).collect();
        refusals.sort_unstable_by_key(|it| Reverse(*it));
        let outranked = refusals.get(LISTED).copied().unwrap_or(0);
        listed.extend(rest.into_iter().filter(|it| it.refused > outranked));
        listed.sort_by(|a, b| (b.requests, &a.name).cmp(&(a.requests, &b.name)));
        listed
    }
}
