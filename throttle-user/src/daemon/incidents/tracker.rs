//! Turns readings of the daemon's figures into incidents. It does no I/O and reads no clock.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::class_times::ClassTimes;
use super::parties::{Rates, RequestCounts, Tally};
use super::timeline::{self, rounded};
use crate::api::Status;
use crate::api::admission::{ClientRequests, Confidence, Pool, Visits};
use crate::api::incident::{Incident, Point, Summary};

/// Waves that come closer together than this are one incident.
const CALM_SECONDS: f64 = 10.0;
/// Half a minute of readings, which show what was usual.
const LEAD_IN_POINTS: usize = 60;

pub struct Tracker {
    host: String,
    next_id: u64,
    pools: HashMap<Arc<str>, Watched>,
    clients: Rates,
    tenants: Rates,
}

#[derive(Default)]
struct Watched {
    /// None before the first reading.
    total: Option<RequestCounts>,
    visits: Option<Visits>,
    classes: Rates,
    lead_in: VecDeque<Point>,
    ongoing: Option<Ongoing>,
}

/// `incident` takes the counts only while the pool is overloaded, and so leaves out the calm at its end.
struct Ongoing {
    incident: Incident,
    seconds: f64,
    total: RequestCounts,
    visits: Visits,
    classes: Tally,
    class_times: ClassTimes,
    clients: Tally,
    tenants: Tally,
}

impl Tracker {
    pub fn new(host: String, next_id: u64) -> Self {
        Self {
            host,
            next_id,
            pools: HashMap::new(),
            clients: Rates::default(),
            tenants: Rates::default(),
        }
    }

    /// Goes on with what an earlier daemon left unfinished. Returns it if it is over by now.
    pub fn resume(&mut self, incident: Incident, now: Timestamp) -> Option<Incident> {
        let seconds = now.duration_since(incident.summary.started).as_secs_f64();
        let pool = Arc::clone(&incident.summary.pool);
        let ongoing = Ongoing::new(incident, seconds);
        if !(0.0..CALM_SECONDS).contains(&ongoing.calm_seconds()) {
            return Some(ongoing.end());
        }
        let watched = self.pools.entry(pool).or_default();
        watched.ongoing.replace(ongoing).map(Ongoing::end)
    }

    /// Takes a reading that comes `seconds` after the last. Returns the incidents that have ended.
    pub fn read(
        &mut self,
        status: &Status,
        clients: &[ClientRequests],
        seconds: f64,
    ) -> Vec<Incident> {
        self.read_parties(status, clients, seconds);
        let totals = totals_by_pool(status);
        let mut earlier = mem::take(&mut self.pools);
        let mut ended = Vec::new();
        for pool in &status.admission.pools {
            let mut watched = earlier.remove(&pool.name).unwrap_or_default();
            let total = totals.get(&pool.name).copied().unwrap_or_default();
            let new = total.since(watched.total.replace(total).unwrap_or(total));
            let visits =
                (pool.visits).since(watched.visits.replace(pool.visits).unwrap_or(pool.visits));
            watched.classes.read(classes(pool), status.dry_run, seconds);
            // What was refused and what only would have been do not belong in one record.
            let is_over = |it: &mut Ongoing| {
                it.calm_seconds() >= CALM_SECONDS || it.incident.summary.dry_run != status.dry_run
            };
            ended.extend(watched.ongoing.take_if(is_over).map(Ongoing::end));
            if watched.ongoing.is_none() && is_overloaded(pool, status) {
                let lead_in = mem::take(&mut watched.lead_in);
                watched.ongoing = Some(self.begin(status, pool, lead_in, seconds));
            }
            let point = point(pool, new, seconds);
            if let Some(ongoing) = &mut watched.ongoing {
                ongoing.visits = ongoing.visits.plus(visits);
                ongoing.add(point, new, [&watched.classes, &self.clients, &self.tenants]);
                if is_overloaded(pool, status) {
                    ongoing.sum_up(pool);
                }
            } else {
                watched.lead_in.truncate(LEAD_IN_POINTS - 1);
                watched.lead_in.push_front(point);
            }
            self.pools.insert(Arc::clone(&pool.name), watched);
        }
        ended.extend(
            earlier
                .into_values()
                .filter_map(|it| Some(it.ongoing?.end())),
        );
        ended
    }

    pub fn ongoing(&self) -> impl Iterator<Item = &Incident> {
        (self.pools.values()).filter_map(|it| Some(&it.ongoing.as_ref()?.incident))
    }

    pub fn end_all(&mut self) -> Vec<Incident> {
        let ongoing = self.pools.values_mut().filter_map(|it| it.ongoing.take());
        ongoing.map(Ongoing::end).collect()
    }

    fn read_parties(&mut self, status: &Status, clients: &[ClientRequests], seconds: f64) {
        let clients = (clients.iter()).map(|it| {
            (
                Arc::clone(&it.client),
                counts(it.requests, it.refused + it.would_refuse),
            )
        });
        self.clients.read(clients, false, seconds);
        // By cost, since a tenant's counts of requests leave out admissions and dry runs.
        let tenants = status.admission.tenants.iter().map(|it| {
            let refused = it.offered_cost.saturating_sub(it.admitted_cost);
            (Arc::clone(&it.name), counts(it.offered_cost, refused))
        });
        self.tenants.read(tenants, status.dry_run, seconds);
    }

    /// `lead_in` has the latest point first.
    fn begin(
        &mut self,
        status: &Status,
        pool: &Pool,
        lead_in: VecDeque<Point>,
        seconds: f64,
    ) -> Ongoing {
        let placed = lead_in.into_iter().scan(0.0, |second, point| {
            *second -= point.seconds;
            Some(Point {
                second: rounded(*second),
                ..point
            })
        });
        let mut points: Vec<_> = placed.collect();
        points.reverse();
        let summary = Summary {
            id: self.next_id,
            host: self.host.clone(),
            pool: Arc::clone(&pool.name),
            dry_run: status.dry_run,
            started: later(status.time, -seconds),
            ..Summary::default()
        };
        self.next_id += 1;
        let incident = Incident {
            summary,
            unit: pool.unit,
            points,
            ..Incident::default()
        };
        Ongoing::new(incident, 0.0)
    }
}

impl Ongoing {
    fn new(incident: Incident, seconds: f64) -> Self {
        Self {
            seconds,
            total: counts(incident.summary.requests, incident.summary.refused),
            visits: incident.summary.visits.unwrap_or_default(),
            classes: Tally::new(&incident.classes),
            class_times: ClassTimes::default(),
            clients: Tally::new(&incident.clients),
            tenants: Tally::new(&incident.tenants),
            incident,
        }
    }

    fn add(&mut self, point: Point, new: RequestCounts, [classes, clients, tenants]: [&Rates; 3]) {
        let second = rounded(self.seconds);
        timeline::push(&mut self.incident.points, Point { second, ..point });
        self.seconds += point.seconds;
        self.total.requests += new.requests;
        self.total.refused += new.refused;
        self.classes.add(classes);
        self.clients.add(clients);
        self.tenants.add(tenants);
    }

    fn sum_up(&mut self, pool: &Pool) {
        let (incident, seconds) = (&mut self.incident, self.seconds);
        let summary = &mut incident.summary;
        summary.seconds = rounded(seconds);
        summary.overload_unrelieved |= pool.overload_unrelieved;
        summary.signal = Some(pool.signal);
        // A degradation level alone sets no limit, and the pool's cause is then an earlier overload's.
        if summary.cause.is_none() && (pool.shedding || pool.overload_unrelieved) {
            summary.cause.clone_from(&pool.cause);
        }
        (summary.requests, summary.refused) = (self.total.requests, self.total.refused);
        summary.visits = Some(self.visits).filter(|it| *it != Visits::default());
        timeline::sum_up(&incident.points, summary);
        incident.classes = self.classes.list(seconds);
        self.class_times.update(pool, &mut incident.classes);
        incident.clients = self.clients.list(seconds);
        incident.tenants = self.tenants.list(seconds);
    }

    fn calm_seconds(&self) -> f64 {
        self.seconds - self.incident.summary.seconds
    }

    fn end(mut self) -> Incident {
        let summary = &mut self.incident.summary;
        summary.ended = Some(later(summary.started, summary.seconds));
        self.incident
    }
}

/// A degradation level may relieve a pool so well that its limit refuses nothing.
fn is_overloaded(pool: &Pool, status: &Status) -> bool {
    let is_degraded = status.admission.level.number > 0 && pool.over_soft_limit;
    pool.shedding || pool.overload_unrelieved || is_degraded
}

fn counts(requests: u64, refused: u64) -> RequestCounts {
    RequestCounts { requests, refused }
}

fn totals_by_pool(status: &Status) -> HashMap<&Arc<str>, RequestCounts> {
    let mut totals: HashMap<_, RequestCounts> = HashMap::new();
    for service in &status.admission.services {
        let total = totals.entry(&service.pool).or_default();
        total.requests += service.requests();
        total.refused += service.refused.total() + service.would_refuse.total();
    }
    totals
}

fn classes(pool: &Pool) -> impl Iterator<Item = (Arc<str>, RequestCounts)> {
    pool.classes.iter().map(|class| {
        let total = counts(class.admitted + class.refused, class.refused);
        (class.name_in(pool), total)
    })
}

fn point(pool: &Pool, new: RequestCounts, seconds: f64) -> Point {
    Point {
        second: 0.0,
        seconds: rounded(seconds),
        offered_per_second: pool.offered_per_second,
        goodput_per_second: pool.goodput_per_second,
        refused_per_second: rounded(new.refused as f64 / seconds),
        // A mere bound may be a hundred times the capacity.
        capacity_per_second: (pool.capacity_per_second)
            .filter(|_| pool.confidence != Confidence::AtMost),
        limit: pool.limit,
        in_flight: pool.in_flight as f64,
        latency_ms: pool.latency_ms,
        baseline_ms: pool.baseline_ms,
        times: pool.times,
    }
}

fn later(time: Timestamp, seconds: f64) -> Timestamp {
    let span = Duration::try_from_secs_f64(seconds.abs()).unwrap_or_default();
    let moved = if seconds < 0.0 {
        time.checked_sub(span)
    } else {
        time.checked_add(span)
    };
    moved.unwrap_or(time)
}
