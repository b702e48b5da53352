//! Classes as they are shown. Private text is left out of their names, so several may share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rounded;
use crate::api::admission::{Class, Times};

/// One for each name. Each of `classes` has the requests that came since the `earlier` report, so
/// what was counted under a name stays there, and no total falls, when a class gets another.
pub fn by_name(classes: impl Iterator<Item = Class>, earlier: &[Class]) -> Arc<[Class]> {
    let key = |it: &Class| (Arc::clone(&it.service), Arc::clone(&it.name));
    let mut alike: BTreeMap<_, Vec<Class>> = BTreeMap::new();
    for class in classes {
        alike.entry(key(&class)).or_default().push(class);
    }
    let earlier: BTreeMap<_, _> = earlier.iter().map(|it| (key(it), it)).collect();
    let merged = (alike.iter()).filter_map(|(key, it)| merge(it, earlier.get(key).copied()));
    merged.filter(|it| it.admitted + it.refused > 0).collect()
}

fn merge(alike: &[Class], earlier: Option<&Class>) -> Option<Class> {
    let busiest = (alike.iter()).max_by(|a, b| a.per_second.total_cmp(&b.per_second))?;
    let total = |count: fn(&Class) -> u64| alike.iter().chain(earlier).map(count).sum();
    let mean = |value: fn(&Class) -> Option<f64>| {
        let known = (alike.iter()).filter_map(|it| Some((value(it)?, it.per_second)));
        let weight: f64 = known.clone().map(|(_, rate)| rate).sum();
        let sum: f64 = known.map(|(value, rate)| value * rate).sum();
        (weight > 0.0)
            .then(|| rounded(sum / weight))
            .or(value(busiest))
    };
    Some(Class {
        per_second: rounded(alike.iter().map(|it| it.per_second).sum()),
        latency_ms: mean(|it| it.latency_ms),
        baseline_ms: mean(|it| it.baseline_ms),
        times: Times {
            queue_ms: mean(|it| it.times.queue_ms),
            work_ms: mean(|it| it.times.work_ms),
            cpu_ms: mean(|it| it.times.cpu_ms),
        },
        admitted: total(|it| it.admitted),
        refused: total(|it| it.refused),
        ..busiest.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(name: &str, admitted: u64, per_second: f64, latency_ms: f64) -> Class {
        Class {
            name: name.into(),
            admitted,
            per_second,
            latency_ms: Some(latency_ms),
            times: [0.5, 0.25, 0.125].map(|it| Some(it * latency_ms)).into(),
            ..Class::default()
        }
    }

    #[test]
    fn classes_of_one_name_add_up_and_one_that_leaves_takes_nothing_along() {
        let first = [class("other", 20, 3.0, 10.0), class("other", 5, 1.0, 50.0)];
        let first = by_name(first.into_iter(), &[]);
        assert_eq!(*first, [class("other", 25, 4.0, 20.0)]);
        let next = [class("GET /", 15, 3.0, 10.0), class("other", 1, 1.0, 50.0)];
        assert_eq!(
            *by_name(next.into_iter(), &first),
            [class("GET /", 15, 3.0, 10.0), class("other", 26, 1.0, 50.0)]
        );
    }
}
