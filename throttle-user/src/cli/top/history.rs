//! The daemon's cumulative counts as rates, and the last minute of each pool.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use crate::api::admission::{ClientRequests, Pool, Tenant, Visits};
use crate::api::gate::Source;
use crate::api::{Senders, Status};

pub const SPAN_SECONDS: f64 = 60.0;

pub struct Reading {
    pub status: Status,
    pub senders: Senders,
}

pub struct Point {
    pub time: Timestamp,
    pub pool: Pool,
    pub refused_per_second: f64,
}

/// A subject's latest figures, with the rates of `N` of its counts.
pub type Rated<'a, T, const N: usize> = (&'a T, [f64; N]);

pub struct History {
    latest: Reading,
    earlier: Option<Reading>,
    points: HashMap<Arc<str>, VecDeque<Point>>,
}

impl History {
    pub fn new(first: Reading) -> Self {
        Self {
            latest: first,
            earlier: None,
            points: HashMap::new(),
        }
    }

    pub fn add(&mut self, reading: Reading) {
        let earlier = std::mem::replace(&mut self.latest, reading);
        let (now, then) = (&self.latest.status, &earlier.status);
        let seconds = seconds_between(then.time, now.time);
        let mut kept = std::mem::take(&mut self.points);
        for pool in &now.admission.pools {
            let mut points = kept.remove(&pool.name).unwrap_or_default();
            points.retain(|it| seconds_between(it.time, now.time) <= SPAN_SECONDS);
            points.push_back(Point {
                time: now.time,
                pool: Pool {
                    classes: Arc::default(),
                    ..pool.clone()
                },
                refused_per_second: rate(refused(now, pool), refused(then, pool), seconds),
            });
            self.points.insert(Arc::clone(&pool.name), points);
        }
        self.earlier = Some(earlier);
    }

    pub fn status(&self) -> &Status {
        &self.latest.status
    }

    /// Oldest first.
    pub fn points(&self, pool: &Pool) -> impl DoubleEndedIterator<Item = &Point> + use<'_> {
        self.points.get(&pool.name).into_iter().flatten()
    }

    /// Those of the time that the charts show.
    pub fn visits(&self, pool: &Pool) -> Visits {
        let oldest = self.points(pool).next().map_or(pool, |it| &it.pool);
        pool.visits.since(oldest.visits)
    }

    /// With their packets, drops and bytes a second; the busiest first.
    pub fn sources(&self) -> Vec<Rated<'_, Source, 3>> {
        self.rated(
            |reading| &reading.senders.sources,
            |it| {
                (
                    &it.source,
                    [it.packets, it.dropped + it.would_drop, it.bytes],
                )
            },
            |reading| reading.status.time.as_nanosecond(),
        )
    }

    /// With their requests and refusals a second; the busiest first.
    pub fn clients(&self) -> Vec<Rated<'_, ClientRequests, 2>> {
        self.rated(
            |reading| &reading.senders.clients,
            |it| (&it.client, [it.requests, it.refused + it.would_refuse]),
            |reading| reading.status.time.as_nanosecond(),
        )
    }

    /// With their work offered and admitted, and requests shed and over quota; the busiest first.
    pub fn tenants(&self) -> Vec<Rated<'_, Tenant, 4>> {
        self.rated(
            |reading| &reading.status.admission.tenants,
            |it| {
                let counts = [it.offered_cost, it.admitted_cost, it.shed, it.over_quota];
                (&it.name, counts)
            },
            |reading| reading.status.admission.tenants_read_at_ns.into(),
        )
    }

    fn rated<T, const N: usize>(
        &self,
        subjects: fn(&Reading) -> &[T],
        counts: fn(&T) -> (&str, [u64; N]),
        read_at_ns: fn(&Reading) -> i128,
    ) -> Vec<Rated<'_, T, N>> {
        let earlier = self.earlier.as_ref().unwrap_or(&self.latest);
        let seconds = (read_at_ns(&self.latest) - read_at_ns(earlier)) as f64 / 1e9;
        let before: HashMap<_, _> = subjects(earlier).iter().map(counts).collect();
        let rates = |subject: &T| {
            let (name, now) = counts(subject);
            let then = before.get(name).unwrap_or(&now);
            std::array::from_fn(|index| rate(now[index], then[index], seconds))
        };
        let latest = subjects(&self.latest).iter();
        let mut ranked: Vec<Rated<T, N>> = latest.map(|it| (it, rates(it))).collect();
        ranked.sort_by(|(_, a), (_, b)| b[0].total_cmp(&a[0]));
        ranked
    }
}

pub fn seconds_between(earlier: Timestamp, later: Timestamp) -> f64 {
    later.duration_since(earlier).as_secs_f64()
}

/// Counts start again after a detach, which reads as no traffic.
fn rate(now: u64, then: u64, seconds: f64) -> f64 {
    if seconds > 0.0 {
        now.saturating_sub(then) as f64 / seconds
    } else {
        0.0
    }
}

fn refused(status: &Status, pool: &Pool) -> u64 {
    let services = status.admission.services.iter();
    (services.filter(|it| it.pool == pool.name))
        .map(|it| it.refused.total() + it.would_refuse.total())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(second: i64, packets: &[(&str, u64)]) -> Reading {
        let sources = packets.iter().map(|&(source, packets)| Source {
            source: source.to_owned(),
            packets,
            ..Source::default()
        });
        let mut status = Status {
            time: Timestamp::from_second(second).unwrap(),
            ..Status::default()
        };
        status.admission.pools.push(Pool::default());
        let senders = Senders {
            sources: sources.collect(),
            clients: Vec::new(),
        };
        Reading { status, senders }
    }

    #[test]
    fn sources_rank_by_what_they_send_now_and_a_fallen_count_is_no_traffic() {
        let mut history = History::new(reading(0, &[("old", 9000), ("reset", 500), ("new", 10)]));
        history.add(reading(2, &[("old", 9002), ("new", 210), ("reset", 1)]));
        let ranked: Vec<_> = (history.sources().iter())
            .map(|(it, rates)| (it.source.as_str(), rates[0] as u64))
            .collect();
        assert_eq!(ranked, [("new", 100), ("old", 1), ("reset", 0)]);
    }

    #[test]
    fn only_the_last_minute_is_kept() {
        let mut history = History::new(reading(0, &[]));
        (1..500).for_each(|second| history.add(reading(second, &[])));
        assert_eq!(history.points(&Pool::default()).count(), 61);
    }
}
