//! Demand as it travels through etcd: eight bytes for each quota that is in use.

use std::collections::HashMap;

use super::fingerprint::fingerprint;

/// The low bits of a word are an `f32` without its sign and cut short: exact to 0.2%.
const AMOUNT_BITS: u32 = 16;
const DROPPED_BITS: u32 = 31 - AMOUNT_BITS;

/// One quota of one tenant, in 48 bits. Two of the most that a policy holds are the same with a
/// chance of 4 in a million, and would then be shared out by their joint demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuotaId(u64);

impl QuotaId {
    pub fn new(tenant: &str, kind: &str) -> Self {
        Self(fingerprint(&[tenant.as_bytes(), kind.as_bytes()]) >> AMOUNT_BITS)
    }
}

/// Sorted words, each a [`QuotaId`] and an amount.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand(Vec<u64>);

impl Demand {
    pub fn of(&self, quota: QuotaId) -> f64 {
        let found = self
            .0
            .binary_search_by_key(&quota.0, |word| word >> AMOUNT_BITS);
        found.map_or(0.0, |index| amount(self.0[index]))
    }

    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sums: HashMap<QuotaId, f64> = HashMap::new();
        for word in all.into_iter().flat_map(|demand| &demand.0) {
            *sums.entry(QuotaId(word >> AMOUNT_BITS)).or_default() += amount(*word);
        }
        sums.into_iter().collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        Self::sorted(
            bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
        )
    }

    fn sorted(mut words: Vec<u64>) -> Self {
        words.sort_unstable();
        Self(words)
    }
}

impl FromIterator<(QuotaId, f64)> for Demand {
    fn from_iter<I: IntoIterator<Item = (QuotaId, f64)>>(amounts: I) -> Self {
        let word = |(QuotaId(id), amount): (QuotaId, f64)| {
            let rounded =
                ((amount as f32).abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS;
            id << AMOUNT_BITS | u64::from(rounded as u16)
        };
        Self::sorted(amounts.into_iter().map(word).collect())
    }
}

fn amount(word: u64) -> f64 {
    let amount = f32::from_bits(u32::from(word as u16) << DROPPED_BITS);
    if amount.is_finite() {
        amount.into()
    } else {
        0.0
    }
}

/// The demand of a whole fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Of etcd when the hosts' demand was read, which tells each what it was counted for.
    pub revision: i64,
    pub hosts: u32,
    pub demand: Demand,
}

impl Tally {
    pub fn encode(&self) -> Vec<u8> {
        [
            &self.revision.to_le_bytes()[..],
            &self.hosts.to_le_bytes(),
            &self.demand.encode(),
        ]
        .concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        /// Waits grow with the count of hosts, so a damaged one must not be believed.
        const MAX_HOSTS: u32 = 100_000;

        let (revision, rest) = bytes.split_first_chunk()?;
        let (hosts, rest) = rest.split_first_chunk()?;
        let hosts = u32::from_le_bytes(*hosts);
        (1..=MAX_HOSTS).contains(&hosts).then(|| Self {
            revision: i64::from_le_bytes(*revision),
            hosts,
            demand: Demand::decode(rest),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::policy::limits::MAX_TENANTS;

    #[test]
    fn amounts_of_any_size_survive_the_trip() {
        let id = |power: i32| QuotaId::new(&power.to_string(), "bytes");
        let amounts = || (-20..50).map(|power| (id(power), 1.9_f64.powi(power)));
        let sent = Tally {
            revision: 7,
            hosts: 3,
            demand: amounts().collect(),
        };
        let received = Tally::decode(&sent.encode()).unwrap();
        assert_eq!(received, sent);
        for (id, amount) in amounts() {
            assert!(
                (received.demand.of(id) / amount - 1.0).abs() < 0.002,
                "{amount}"
            );
        }
    }

    #[test]
    fn numbered_tenants_have_distinct_quotas() {
        let ids: HashSet<QuotaId> = (0..MAX_TENANTS)
            .flat_map(|n| ["requests", "bytes"].map(|kind| QuotaId::new(&format!("t{n}"), kind)))
            .collect();
        assert_eq!(ids.len(), 2 * MAX_TENANTS);
    }

    #[test]
    fn damaged_bytes_are_no_tally() {
        assert_eq!(Tally::decode(b"short"), None);
        assert_eq!(Tally::decode(&[0xff; 20]), None);
    }
}
