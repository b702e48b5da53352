//! Connections by the protocol that their first bytes showed.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::policy::Protocol;

/// In JSON, a key for each protocol that can be recognised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, u64>", into = "BTreeMap<String, u64>")]
pub struct Spoken([u64; Protocol::ALL.len()]);

impl Spoken {
    pub fn protocols() -> impl Iterator<Item = Protocol> {
        (Protocol::ALL.iter().copied()).filter(|it| it.is_recognisable())
    }

    pub fn from_fn(count: impl Fn(Protocol) -> u64) -> Self {
        let mut spoken = Self::default();
        Self::protocols().for_each(|it| spoken[it] = count(it));
        spoken
    }
}

impl Index<Protocol> for Spoken {
    type Output = u64;

    fn index(&self, protocol: Protocol) -> &u64 {
        &self.0[protocol as usize]
    }
}

impl IndexMut<Protocol> for Spoken {
    fn index_mut(&mut self, protocol: Protocol) -> &mut u64 {
        &mut self.0[protocol as usize]
    }
}

impl From<BTreeMap<String, u64>> for Spoken {
    fn from(counts: BTreeMap<String, u64>) -> Self {
        Self::from_fn(|it| counts.get(it.as_str()).copied().unwrap_or(0))
    }
}

impl From<Spoken> for BTreeMap<String, u64> {
    fn from(spoken: Spoken) -> Self {
        (Spoken::protocols().map(|it| (it.to_string(), spoken[it]))).collect()
    }
}
