//! Chooses the classes that get series: the busiest. Clients invent their names, and must not be
//! able to fill Prometheus with new ones.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::admission::{Class, Pool};

/// Eight series each.
const MAX_CLASSES: usize = 200;
const MAX_CLASSES_OF_POOL: usize = 20;
/// To get a place, a class must have this share of its pool's requests.
const MIN_SHARE: f64 = 0.01;
/// To take another's place it must be this much busier, so that equals do not take turns.
const LEAD: f64 = 1.5;
/// Once so many names have had series within [`REMEMBERED_FOR`], the only new one is a pool's busiest.
const MAX_NAMES: usize = 1000;
const REMEMBERED_FOR: Duration = Duration::from_hours(1);

/// A service, and the name of a class.
type Key = (Arc<str>, Arc<str>);

#[derive(Default)]
pub struct Chosen {
    current: HashSet<Key>,
    last_chosen: HashMap<Key, Instant>,
}

impl Chosen {
    pub fn choose<'a>(&mut self, pools: &'a [Pool], now: Instant) -> Vec<(&'a Pool, &'a Class)> {
        (self.last_chosen).retain(|_, at| now.duration_since(*at) < REMEMBERED_FOR);
        let earlier = mem::take(&mut self.current);
        let mut candidates = Vec::new();
        for (index, pool) in pools.iter().enumerate() {
            let all_per_second: f64 = pool.classes.iter().map(|it| it.per_second).sum();
            for (rank, class) in pool.busiest_classes().into_iter().enumerate() {
                let is_busiest = rank == 0 && class.per_second > 0.0;
                if earlier.contains(&key(class)) {
                    candidates.push((is_busiest, class.per_second * LEAD, index, class));
                } else if class.per_second > all_per_second * MIN_SHARE {
                    candidates.push((is_busiest, class.per_second, index, class));
                }
            }
        }
        // Each pool's busiest comes first, so that loud pools do not leave a quiet one with none.
        candidates.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));

        let (mut chosen, mut taken) = (Vec::new(), vec![0; pools.len()]);
        for (is_busiest, _, index, class) in candidates {
            let has_room = chosen.len() < MAX_CLASSES && taken[index] < MAX_CLASSES_OF_POOL;
            let is_known = self.last_chosen.contains_key(&key(class));
            if has_room && (is_known || is_busiest || self.last_chosen.len() < MAX_NAMES) {
                taken[index] += 1;
                self.current.insert(key(class));
                self.last_chosen.insert(key(class), now);
                chosen.push((&pools[index], class));
            }
        }
        chosen
    }
}

fn key(class: &Class) -> Key {
    (Arc::clone(&class.service), Arc::clone(&class.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(name: usize, classes: impl Iterator<Item = (String, f64)>) -> Pool {
        let service: Arc<str> = name.to_string().into();
        let classes = classes.map(|(name, per_second)| Class {
            service: Arc::clone(&service),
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
        for minute in 0..60 {
            let classes = || (0..30).map(|n| (format!("GET /{minute}/{n}"), 1.0));
            let pools: Vec<_> = (0..15).map(|name| pool(name, classes())).collect();
            let picked = chosen.choose(&pools, start + Duration::from_mins(minute));
            assert!((pools.len()..=MAX_CLASSES).contains(&picked.len()));
            names.extend(
                picked
                    .iter()
                    .map(|(pool, it)| (pool.name.clone(), it.name.clone())),
            );
        }
        assert!(names.len() <= MAX_NAMES + 60 * 15, "{}", names.len());
    }

    #[test]
    fn a_busier_class_takes_a_place_at_once_in_its_pool_or_on_the_host_and_an_equal_does_not() {
        for pool_count in [1, 15] {
            let (mut chosen, now) = (Chosen::default(), Instant::now());
            let mut has_series = |late: f64| {
                let early = || (0..20).map(|n| (n.to_string(), if n == 0 { 9.0 } else { 1.0 }));
                let mut pools: Vec<_> = (1..pool_count).map(|it| pool(it, early())).collect();
                pools.push(pool(0, early().chain([("late".to_owned(), late)])));
                let picked = chosen.choose(&pools, now);
                picked.iter().any(|(_, it)| &*it.name == "late")
            };
            assert_eq!(
                [0.0, 1.2, 2.0, 1.2].map(&mut has_series),
                [false, false, true, true]
            );
        }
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
