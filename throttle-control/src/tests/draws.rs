//! Random servers, clients and events, by seed. `SEEDS=FIRST..END` tries others, and `--nocapture`
//! shows each miss.

use std::ops::Range;

use fastrand::Rng;

use super::*;
use crate::simulation::{Arrivals, Discipline};

/// In seconds: something happens, an overload should be in hand, it is over, and the run ends.
const CHANGE: f64 = 6.0;
const SETTLED: f64 = 11.0;
const CALM: f64 = 18.0;
const END: f64 = 24.0;
const USUAL_LOAD: f64 = 0.35;
/// The harmless draws that are refused something, and the overloads that miss, with floors of the useful share.
const KNOWN_HARMED: &[u64] = &[35];
#[rustfmt::skip]
const KNOWN_MISSES: &[(u64, f64)] = &[
    (2, 0.75), (39, 0.75), (40, 0.15), (41, 0.65), (77, 0.60), (78, 0.75), (84, 0.70), (89, 0.70),
    (105, 0.65), (111, 0.75), (128, 0.70), (134, 0.40), (149, 0.75), (154, 0.70), (186, 0.40),
    (195, 0.30), (234, 0.70), (252, 0.00), (280, 0.60), (294, 0.20), (295, 0.75), (301, 0.55),
    (307, 0.50), (320, 0.75), (352, 0.70), (384, 0.65), (387, 0.75), (402, 0.00), (421, 0.75),
    (451, 0.70), (476, 0.50), (481, 0.75), (518, 0.30), (524, 0.65), (536, 0.65), (548, 0.70),
    (558, 0.45), (564, 0.55), (575, 0.65), (578, 0.35), (586, 0.60),
];
const POLLS: u32 = 3;
const JOB: u32 = 4;
const NEW_PATHS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Server {
    /// A process for each request, so that the queue is in the sockets.
    Prefork,
    /// The same, with nine of them on one core.
    Computing,
    Pool,
    SharedCores,
    Batching,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    MoreDemand,
    Job,
    Bursts,
    SlowerWithRoom,
    Surge,
    SurgeOnNewPaths,
    SlowerWithoutRoom,
}

#[derive(Clone, Copy, Debug)]
struct Draw {
    seed: u64,
    event: Event,
    server: Server,
    workers: u32,
    capacity: f64,
    sigma: f64,
    /// Each route's class, its share of the requests, and its work over the mean.
    routes: &'static [(u32, f64, f64)],
    clump: u32,
    retries: u32,
    has_polls: bool,
    /// Of the event, from 0 to 1.
    size: f64,
}

impl Draw {
    fn new(seed: u64, events: &[Event]) -> Self {
        use Server::*;
        let mut dice = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let server = dice
            .choice([Prefork, Computing, Pool, Pool, SharedCores, Batching])
            .unwrap();
        let workers = match server {
            Computing => 1,
            Batching => dice.choice([2, 4]).unwrap(),
            _ => dice.choice([2, 3, 4, 8, 12]).unwrap(),
        };
        let least = if server == Batching || workers > 4 {
            70.0
        } else {
            40.0
        };
        let fits = |event: &Event| match event {
            Event::SlowerWithRoom => server == Pool,
            Event::SlowerWithoutRoom => server != Batching && workers <= 4,
            _ => true,
        };
        let events: Vec<_> = events.iter().copied().filter(fits).collect();
        let mixes: [&[_]; 3] = [
            &[(0, 1.0, 1.0)],
            &[(0, 0.6, 0.25), (1, 0.35, 1.5), (2, 0.05, 6.5)],
            &[(0, 0.8, 0.4), (0, 0.2, 3.4)],
        ];
        let (clump, retries) = dice.choice([(1, 0), (1, 0), (5, 0), (1, 2)]).unwrap();
        Self {
            seed,
            event: dice.choice(events).unwrap(),
            server,
            workers,
            capacity: least + dice.f64() * (100.0 - least),
            sigma: dice.choice([0.1, 0.4, 0.8]).unwrap(),
            routes: dice.choice(mixes).unwrap(),
            clump,
            retries,
            has_polls: !matches!(server, Prefork | Computing) && dice.f64() < 0.3,
            size: dice.f64(),
        }
    }

    fn work(&self, times: f64) -> Work {
        let mean_s = times * f64::from(self.workers) / self.capacity;
        Work::Takes(ServiceTime::LogNormal {
            mean: Duration::from_secs_f64(mean_s.min(0.6)),
            sigma: self.sigma,
        })
    }

    fn crowd(&self, load: f64, cost: f64, seconds: Range<f64>) -> Vec<Stream> {
        let visits = load * self.capacity / f64::from(self.clump);
        let stream = |&(class, share, times): &(u32, f64, f64)| Stream {
            retries: self.retries,
            ..Stream::new(
                class,
                self.work(times * cost),
                visits * share,
                seconds.clone(),
            )
            .arriving(Arrivals::Clumps(self.clump))
        };
        self.routes.iter().map(stream).collect()
    }

    fn event(&self) -> Vec<Stream> {
        let (usual, size) = (self.crowd(USUAL_LOAD, 1.0, CHANGE..CALM), self.size);
        let at_once = self.workers + (self.capacity * (0.1 + 0.15 * size)).round() as u32;
        let job = |arrivals, start_s| {
            Stream::new(JOB, self.work(1.0), 0.0, start_s..CALM).arriving(arrivals)
        };
        let surge = self.crowd(1.6 + 2.4 * size, 1.0, CHANGE..CALM);
        match self.event {
            Event::MoreDemand => self.crowd(0.55 + 0.15 * size, 1.0, CHANGE..CALM),
            Event::Job => [usual, vec![job(Arrivals::Clients(at_once), CHANGE)]].concat(),
            Event::Bursts => {
                let bursts =
                    [0.0, 3.0, 6.0, 9.0].map(|it| job(Arrivals::Burst(at_once), CHANGE + it));
                [usual, bursts.into()].concat()
            }
            Event::SlowerWithRoom => {
                let steps = 1 + (20.0 * size).round() as u32;
                let at_s = |step| {
                    if step > steps {
                        CALM
                    } else {
                        CHANGE + f64::from(step) / 5.0
                    }
                };
                let cost =
                    |step: u32| 1.0 + 7.0 * f64::from(steps.min(step + 1)) / f64::from(steps);
                (0..=steps)
                    .flat_map(|it| self.crowd(USUAL_LOAD, cost(it), at_s(it)..at_s(it + 1)))
                    .collect()
            }
            Event::Surge => surge,
            Event::SurgeOnNewPaths => (surge.into_iter())
                .map(|it| Stream {
                    class: NEW_PATHS,
                    paths: 60,
                    ..it
                })
                .collect(),
            Event::SlowerWithoutRoom => self.crowd(0.5, 4.0 + 2.0 * size, CHANGE..CALM),
        }
    }

    fn run(&self, settings: Settings) -> Trace {
        let polls = Stream::new(POLLS, Work::Poll, 10.0, 1.0..CALM).with_timeout(7.0);
        let [before, after] = [0.0..CHANGE, CALM..END].map(|it| self.crowd(USUAL_LOAD, 1.0, it));
        let (discipline, kernel, threads) = match self.server {
            Server::Prefork => (Discipline::Fifo, Kernel::SeesReads, self.workers as usize),
            Server::Computing => (Discipline::ProcessorSharing, Kernel::SeesCpu, 9),
            Server::Pool => (Discipline::Fifo, Kernel::SeesReads, usize::MAX),
            Server::SharedCores => (Discipline::ProcessorSharing, Kernel::SeesReads, usize::MAX),
            Server::Batching => (Discipline::Batching, Kernel::SeesReads, usize::MAX),
        };
        let workers = if self.event == Event::SlowerWithRoom {
            1000
        } else {
            self.workers
        };
        let workload = Workload {
            streams: [
                before,
                self.event(),
                after,
                vec![polls; self.has_polls.into()],
            ]
            .concat(),
            discipline,
            kernel,
            threads,
            hides_late_answers: threads == usize::MAX,
            timeout_s: 3.0,
            retry_delay_s: 0.05,
            jitter_s: 0.0003,
            seed: self.seed,
            ..Workload::new([Stage::new(END + 3.0, workers, TWENTY_MS, 0.0)])
        };
        simulate(&workload, settings)
    }
}

/// The last try of each request that is work.
fn outcomes(trace: &Trace, seconds: Range<f64>) -> Vec<Attempt> {
    let attempts = trace.sent(seconds).iter().copied();
    attempts
        .filter(|it| !it.is_retried && it.class != POLLS)
        .collect()
}

fn served_share(attempts: &[Attempt]) -> f64 {
    attempts
        .iter()
        .filter(|it| it.latency_s.is_finite())
        .count() as f64
        / attempts.len() as f64
}

#[test]
fn nothing_is_refused_unless_someone_would_have_waited_too_long() {
    let events = [
        Event::MoreDemand,
        Event::Job,
        Event::Bursts,
        Event::SlowerWithRoom,
    ];
    let harm = |seed| {
        let draw = Draw::new(seed, &events);
        let trace = draw.run(Settings::default());
        show(&trace, seed);
        let first = trace.sent(0.0..END).iter().find(|it| it.is_refused)?.sent_s;
        let bare = outcomes(&draw.run(UNPROTECTED), 0.0..END);
        let (wait_s, reason) = (
            wait_s(&bare, 0.99),
            trace.between(first - 0.05..END).moments[0].decision.reason,
        );
        (served_share(&bare) >= 1.0 && wait_s <= 0.75).then(|| {
            println!("{draw:.2?}: p99 {wait_s:.2} s; at {first:.2} s, {reason}");
            seed
        })
    };
    assert_only_known(each_seed(0..1000, harm).into_iter().flatten(), KNOWN_HARMED);
}

#[test]
fn an_overloaded_server_stays_useful_and_is_let_go_afterwards() {
    let events = [
        Event::Surge,
        Event::Surge,
        Event::SurgeOnNewPaths,
        Event::SlowerWithoutRoom,
    ];
    let judge = |seed| {
        let draw = Draw::new(seed, &events);
        let trace = draw.run(Settings::default());
        show(&trace, seed);
        let mut polls = trace
            .sent(CHANGE..END)
            .iter()
            .filter(|it| it.class == POLLS);
        assert!(!polls.any(|it| it.is_refused), "{draw:.2?} refuses polls");
        let attempts = outcomes(&trace, SETTLED..CALM);
        let work_s: f64 = attempts.iter().map(|it| it.work_s).sum();
        let useful = work_s / (CALM - SETTLED) / f64::from(draw.workers);
        let (wait_s, after) = (
            wait_s(&attempts, 0.5),
            served_share(&outcomes(&trace, CALM + 3.0..END)),
        );
        let holds = useful >= 0.8 && wait_s <= 0.5 && after >= 0.98;
        if !holds {
            println!(
                "{draw:.2?}: useful {useful:.2}, median wait {wait_s:.2} s, served afterwards {after:.2}"
            );
        }
        (seed, holds, useful)
    };
    let verdicts = each_seed(0..600, judge);
    let missed: Vec<_> = verdicts
        .iter()
        .filter(|it| !it.1)
        .map(|it| (it.0, it.2))
        .collect();
    let median = quantile(verdicts.iter().map(|it| it.2), 0.5);
    println!(
        "{} of {} miss; the median is {median:.3}",
        missed.len(),
        verdicts.len()
    );
    assert_within(median, 0.95.., "the median of the useful share");
    assert_floors(&missed, KNOWN_MISSES);
}
