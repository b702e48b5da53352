//! Chooses the classes that get series. Clients invent their names, and must not be able to fill
//! Prometheus with new ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::admission::{Class, Pool};

/// Five series each.
const MAX_CLASSES: usize = 200;
const MAX_CLASSES_OF_POOL: usize = 20;
/// A class must have this share of its pool's requests, which a scanner's paths do not.
const MIN_SHARE: f64 = 0.01;
/// A place is free again this long after its class last had that share. So at most
/// [`MAX_CLASSES`] new names appear in an hour.
const KEPT_FOR: Duration = Duration::from_hours(1);

/// By pool, then by service and name: when each last had its share.
#[derive(Default)]
pub struct Chosen(HashMap<Arc<str>, Places>);

type Places = HashMap<(Arc<str>, Arc<str>), Instant>;

impl Chosen {
    pub fn choose<'a>(&mut self, pools: &'a [Pool], now: Instant) -> Vec<(&'a Pool, &'a Class)> {
        self.0.retain(|_, places| {
            places.retain(|_, busy_at| now.duration_since(*busy_at) < KEPT_FOR);
            !places.is_empty()
        });
        let mut room = MAX_CLASSES - self.0.values().map(HashMap::len).sum::<usize>();
        let mut chosen = Vec::new();
        for pool in pools {
            let places = self.0.entry(Arc::clone(&pool.name)).or_default();
            let all_per_second: f64 = pool.classes.iter().map(|it| it.per_second).sum();
            for class in pool.busiest_classes() {
                let key = (Arc::clone(&class.service), Arc::clone(&class.name));
                let has_place = places.contains_key(&key);
                let is_busy = class.per_second > all_per_second * MIN_SHARE;
                let may_enter = is_busy && room > 0 && places.len() < MAX_CLASSES_OF_POOL;
                if !has_place && !may_enter {
                    continue;
                }
                room -= usize::from(!has_place);
                if is_busy {
                    places.insert(key, now);
                }
                chosen.push((pool, class));
            }
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn pool(name: usize, classes: impl Iterator<Item = (String, f64)>) -> Pool {
        let classes = classes.map(|(name, per_second)| Class {
            name: name.into(),
            per_second,
            ..Class::default()
        });
        Pool {
            name: name.to_string().into(),
            classes: classes.collect(),
            ..Pool::default()
        }
    }

    #[test]
    fn names_that_keep_changing_add_a_bounded_number_of_series_an_hour() {
        let (mut chosen, start) = (Chosen::default(), Instant::now());
        let mut names = HashSet::new();
        for minute in 0..=60 {
            let classes = || (0..30).map(|n| (format!("GET /{minute}/{n}"), 1.0));
            let pools: Vec<_> = (0..15).map(|name| pool(name, classes())).collect();
            assert!(names.len() <= MAX_CLASSES);
            let picked = chosen.choose(&pools, start + Duration::from_mins(minute));
            names.extend(
                picked
                    .iter()
                    .map(|(pool, it)| (pool.name.clone(), it.name.clone())),
            );
        }
        assert_eq!(names.len(), 2 * MAX_CLASSES);
    }

    #[test]
    fn a_rare_class_gets_no_series_and_one_that_falls_quiet_keeps_its_own() {
        let (mut chosen, now) = (Chosen::default(), Instant::now());
        let mut names = |rates: [f64; 3]| {
            let pools = [pool(
                0,
                ["a", "b", "c"].map(String::from).into_iter().zip(rates),
            )];
            let picked = chosen.choose(&pools, now);
            picked.iter().map(|(_, it)| &*it.name).collect::<String>()
        };
        assert_eq!(names([100.0, 50.0, 0.1]), "ab");
        assert_eq!(names([100.0, 0.0, 0.1]), "ab");
    }
}
