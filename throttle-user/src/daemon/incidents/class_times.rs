//! The queue, work and CPU time of each class, over the overloaded part of an incident.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::timeline::rounded;
use crate::api::admission::{Pool, Times};
use crate::api::incident::Party;

/// For each of a class's times: the sum of its readings, and their number.
#[derive(Default)]
pub struct ClassTimes(HashMap<Arc<str>, [(f64, f64); 3]>);

impl ClassTimes {
    /// Adds a reading of `pool`, and writes the means into `listed`. Classes that are in neither are
    /// forgotten.
    pub fn update(&mut self, pool: &Pool, listed: &mut [Party]) {
        let mut earlier = mem::take(&mut self.0);
        for class in pool.classes.iter() {
            let name = class.name_in(pool);
            let mut sums = earlier.remove(&name).unwrap_or_default();
            for ((sum, count), ms) in sums.iter_mut().zip(class.times.each()) {
                if let Some(ms) = ms {
                    (*sum, *count) = (*sum + ms, *count + 1.0);
                }
            }
            self.0.insert(name, sums);
        }
        for party in listed {
            self.0.extend(earlier.remove_entry(&party.name));
            if let Some(sums) = self.0.get(&party.name) {
                let mean = |(sum, count): (f64, f64)| (count > 0.0).then(|| rounded(sum / count));
                party.times = Times::from(sums.map(mean));
            }
        }
    }
}
