//! The judge, the daemon's part in sharing, a pool of workers and its clients, in virtual time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use throttle_common::admission::debt::Debt;
use throttle_common::admission::layout::budgets::{PRIORITIES, Pool, Standing, rank};
use throttle_common::admission::layout::rules::priority::NORMAL;
use throttle_common::admission::retry;
use throttle_common::admission::visit::{self, Part, Visitor};
use throttle_common::admission::work::{self, Usage};
use throttle_common::atomic::Word;

use super::*;
use crate::TICK;
use crate::simulation::exponential;

const SECOND: u64 = 1_000_000_000;
/// Any time but 0, at which nothing is followed.
const START_NS: u64 = 1000 * SECOND;

/// Clients of one kind. An arrival is a visit: `first` requests at once and, if they are served, `then`
/// more over so many `connections`, each a round trip after an answer.
#[derive(Clone, Copy)]
pub struct Group {
    pub addresses: usize,
    pub per_second: f64,
    pub until_s: f64,
    pub work_s: f64,
    pub first: usize,
    pub then: usize,
    pub connections: usize,
    pub round_trip_s: f64,
    /// In place of a rate, so many clients that ask again when they are answered.
    pub loops: usize,
    /// How often a refused request is sent again, when `Retry-After` says.
    pub retries: usize,
    pub weight: f64,
    pub priority: u8,
}

impl Group {
    pub fn new(addresses: usize, per_second: f64, work_s: f64) -> Self {
        Self {
            addresses,
            per_second,
            until_s: f64::MAX,
            work_s,
            first: 1,
            then: 0,
            connections: usize::MAX,
            round_trip_s: 0.002,
            loops: 0,
            retries: 0,
            weight: 1.0,
            priority: NORMAL,
        }
    }
}

/// What became of an arrival.
#[derive(Clone, Copy, Default)]
pub struct Visit {
    pub group: usize,
    pub began_s: f64,
    pub lasted_s: f64,
    pub served: usize,
    pub refused: usize,
    address: usize,
    sent: usize,
    retried: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Tick,
    Arrive { group: usize },
    Ask { visit: usize },
    End { visit: usize, asked_ns: u64 },
}

#[derive(Default)]
struct Cells {
    debt: Word,
    refused_until_ns: Word,
    visit: Word,
    usage: Word,
}

const KEY: u32 = u32::MAX;

impl Cells {
    fn visitor(&self) -> Visitor<'_> {
        let cell = &self.visit;
        Visitor { cell, key: KEY }
    }

    fn usage(&self) -> Usage<'_> {
        let cell = &self.usage;
        Usage { cell, key: KEY }
    }
}

#[derive(Default)]
struct Daemon {
    demand: Demand,
    fair_rate: FairRate,
    signals: Signals,
    visits: Visits,
    work: Work,
    counted: (RankCounts, [VisitCounts; PRIORITIES]),
}

pub struct Model {
    pub pool: Pool,
    pub visits: Vec<Visit>,
    groups: Vec<(Group, Vec<Cells>)>,
    limit: Limit,
    capacity: f64,
    daemon: Daemon,
    idle_workers: usize,
    queue: VecDeque<(usize, u64)>,
    now_ns: u64,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    random: fastrand::Rng,
}

impl Model {
    /// `capacity` is in requests a second. Visits that are under way at the end may finish.
    pub fn run(
        (workers, capacity): (usize, f64),
        limit: Limit,
        groups: &[Group],
        seconds: f64,
        seed: u64,
    ) -> Self {
        let with_cells = |group: &Group| {
            let until_s = group.until_s.min(seconds);
            let cells = (0..group.addresses).map(|_| Cells::default());
            (Group { until_s, ..*group }, cells.collect())
        };
        let mut model = Self {
            pool: Pool::default(),
            visits: Vec::new(),
            groups: groups.iter().map(with_cells).collect(),
            limit,
            capacity,
            daemon: Daemon::default(),
            idle_workers: workers,
            queue: VecDeque::new(),
            now_ns: START_NS,
            events: BinaryHeap::new(),
            random: fastrand::Rng::with_seed(seed),
        };
        model.pool.followed_since_ns.store(START_NS);
        model.after(0.0, Event::Tick);
        for (group, spec) in groups.iter().enumerate() {
            (0..spec.loops.max(1)).for_each(|_| model.after(0.0, Event::Arrive { group }));
        }
        while let Some(Reverse((now_ns, event))) = model.events.pop() {
            model.now_ns = now_ns;
            match event {
                Event::Tick => model.tick(),
                Event::Arrive { group } => model.arrive(group),
                Event::Ask { visit } => model.ask(visit),
                Event::End { visit, asked_ns } => model.end(visit, asked_ns),
            }
        }
        model
    }

    fn now_s(&self) -> f64 {
        (self.now_ns - START_NS) as f64 / 1e9
    }

    fn after(&mut self, seconds: f64, event: Event) {
        (self.events).push(Reverse((self.now_ns + (seconds * 1e9) as u64, event)));
    }

    fn tick(&mut self) {
        let (pool, daemon) = (&self.pool, &mut self.daemon);
        let visits = pool.visits.each_ref().map(VisitCounts::read);
        let earlier = std::mem::replace(&mut daemon.counted, (RankCounts::read(pool), visits));
        let counts = daemon.counted.0.since(&earlier.0);
        (daemon.signals).update(0.0, 1.0, pool.refused.swap(0) > 0, false, TICK);
        let shedding = daemon.signals.shedding();
        daemon.demand.update(&counts, TICK);
        (daemon.fair_rate).update(&counts, &daemon.demand, shedding, TICK);
        let visits = std::array::from_fn(|index| visits[index].since(&earlier.1[index]));
        daemon.visits.update(&visits, TICK);
        let took = Duration::from_nanos(pool.took_ns.swap(0));
        (daemon.work).update(
            took,
            pool.took_work_milli.swap(0) as f64 / 1e3,
            shedding,
            TICK,
        );

        let by_rank = ceilings(self.limit, &daemon.demand, &daemon.visits, shedding);
        for (rank, ceiling) in pool.ranks.iter().zip(by_rank) {
            rank.ceiling.store(ceiling.into());
        }
        for (priority, words) in pool.visits.iter().enumerate() {
            let rest = daemon.visits.rest_time(priority, self.capacity);
            (words.rest_ns).store(u64::from(shedding) * rest.as_nanos() as u64);
        }
        pool.quick_ns.store(daemon.work.quick().as_nanos() as u64);
        pool.usual_ns.store(daemon.work.usual().as_nanos() as u64);
        pool.drain_ns.store((1e9 / self.capacity) as u64);
        if !self.events.is_empty() {
            self.after(TICK.as_secs_f64(), Event::Tick);
        }
    }

    fn arrive(&mut self, group: usize) {
        let spec = self.groups[group].0;
        if self.now_s() >= spec.until_s {
            return;
        }
        let visit = self.visits.len();
        self.visits.push(Visit {
            group,
            began_s: self.now_s(),
            address: self.random.usize(..spec.addresses),
            sent: spec.first,
            ..Visit::default()
        });
        (0..spec.first).for_each(|nth| self.after(nth as f64 * 2e-4, Event::Ask { visit }));
        if spec.loops == 0 {
            let gap_s = exponential(&mut self.random) / spec.per_second;
            self.after(gap_s, Event::Arrive { group });
        }
    }

    fn ask(&mut self, visit: usize) {
        let spec = self.groups[self.visits[visit].group].0;
        let random = self.random.u64(..);
        match self.judge(&self.visits[visit], random) {
            Ok(()) => {
                self.pool.in_flight.add(1);
                self.queue.push_back((visit, self.now_ns));
                self.put_to_work();
            }
            Err(wait_s) if self.visits[visit].retried < spec.retries => {
                self.visits[visit].retried += 1;
                self.after(wait_s as f64, Event::Ask { visit });
            }
            Err(_) => {
                self.visits[visit].refused += 1;
                self.go_on(visit, 0.05);
            }
        }
    }

    /// A refusal gives its `Retry-After`.
    fn judge(&self, visit: &Visit, random: u64) -> Result<(), u64> {
        let (pool, now_ns, fair_rate) = (&self.pool, self.now_ns, &self.daemon.fair_rate);
        let (group, cells) = &self.groups[visit.group];
        let (cells, visits) = (
            &cells[visit.address],
            &pool.visits[usize::from(group.priority)],
        );
        let part = cells.visitor().ask(pool, now_ns);
        let work_milli = cells.usage().weigh(pool, 1000);
        let allowed_ns = fair_rate.share_debt().as_nanos() as u64;
        let debt_ns = Debt(cells.debt.load()).at(now_ns, allowed_ns);
        let standing = match debt_ns {
            _ if part == Part::Rest => Standing::Visiting,
            _ if debt_ns > allowed_ns => Standing::OverShare,
            _ if debt_ns > fair_rate.quiet_debt().as_nanos() as u64 => Standing::AtShare,
            _ => Standing::Quiet,
        };
        let rank = rank(group.priority, standing);
        pool.ranks[rank].offered.add(1);
        pool.ranks[rank].offered_work_milli.add(work_milli);
        if pool.in_flight.load() >= pool.ranks[rank].ceiling.load()
            || part == Part::First && !visit::has_room_for_another(visits, now_ns)
        {
            pool.refused.add(1);
            cells.visitor().refuse(visits);
            let asker = (rank as u8, Some(&cells.refused_until_ns));
            let wait_ns = retry::wait_ns(pool, asker, work_milli, now_ns, random);
            return Err(wait_ns.unwrap().div_ceil(SECOND));
        }
        pool.ranks[rank].admitted_work_milli.add(work_milli);
        if part == Part::Rest {
            visits.rest.add(1);
            visits.rest_work_milli.add(work_milli);
        }
        let is_within_share = standing != Standing::OverShare;
        (cells.visitor()).admit(visits, work_milli, is_within_share, now_ns);
        if is_within_share {
            let cost = (fair_rate.unit_debt()).mul_f64(work_milli as f64 / 1e3 / group.weight);
            let debt = Debt::new(debt_ns + cost.as_nanos() as u64, now_ns, allowed_ns);
            cells.debt.store(debt.0);
        }
        Ok(())
    }

    fn put_to_work(&mut self) {
        if self.idle_workers > 0
            && let Some((visit, asked_ns)) = self.queue.pop_front()
        {
            self.idle_workers -= 1;
            let work_s = self.groups[self.visits[visit].group].0.work_s;
            self.after(work_s, Event::End { visit, asked_ns });
        }
    }

    fn end(&mut self, index: usize, asked_ns: u64) {
        let (now_ns, ended_s) = (self.now_ns, self.now_s());
        let visit = &mut self.visits[index];
        (visit.served, visit.lasted_s) = (visit.served + 1, ended_s - visit.began_s);
        let cells = &self.groups[visit.group].1[visit.address];
        cells.visitor().answer(now_ns);
        let took_ns = work::took_ns(&self.pool, asked_ns, now_ns);
        cells.usage().add(&self.pool, took_ns, 1000);
        (self.daemon.work).add_latency(Duration::from_nanos(now_ns - asked_ns));
        self.pool.in_flight.sub(1);
        self.idle_workers += 1;
        self.put_to_work();
        self.go_on(index, 0.0);
    }

    /// After an answer or a refusal.
    fn go_on(&mut self, index: usize, pause_s: f64) {
        let visit = self.visits[index];
        let (group, spec) = (visit.group, self.groups[visit.group].0);
        if spec.loops > 0 {
            return self.after(pause_s + spec.round_trip_s, Event::Arrive { group });
        }
        if visit.served >= spec.first {
            let open = visit.sent - visit.served - visit.refused;
            let more = (spec.first + spec.then - visit.sent).min(spec.connections - open);
            self.visits[index].sent += more;
            (0..more).for_each(|_| self.after(spec.round_trip_s, Event::Ask { visit: index }));
        }
    }
}
