//! Seeded overloads of small servers, each with something else going on. `--nocapture` shows the misses.

use fastrand::Rng;

use super::*;

const CASES: u64 = 120;
const GOODPUT: f64 = 0.85;
const POLL: Duration = Duration::from_secs(6);

/// An overload of a server that takes its requests in turn.
#[derive(Debug)]
struct Case {
    seed: u64,
    workers: u32,
    mean_s: f64,
    calm_s: f64,
    calm_load: f64,
    load: f64,
    timeout_s: f64,
    /// Of the other class, if there is one: requests a second, and when they begin.
    other: (f64, f64),
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
        let workers = between(1.0, 33.0).floor();
        let mean_s = between(0.015, 0.4).clamp(workers / 300.0, workers / 10.0);
        let calm_s = between(3.0, 12.0);
        Self {
            seed,
            workers: workers as u32,
            mean_s,
            calm_s,
            calm_load: between(0.2, 0.6),
            load: between(1.5, 5.0),
            timeout_s: between(1.0, 5.0).max(8.0 * mean_s),
            other: (between(3.0, 50.0), between(0.5, calm_s)),
        }
    }

    fn capacity(&self) -> f64 {
        f64::from(self.workers) / self.mean_s
    }

    fn stage(&self, seconds: f64, mean_s: f64, load: f64) -> Stage {
        let time = ServiceTime::LogNormal {
            mean: Duration::from_secs_f64(mean_s),
            sigma: [0.01, 0.2, 0.5][self.seed as usize % 3],
        };
        Stage::new(seconds, self.workers, time, load * self.capacity())
    }

    fn calm(&self) -> Stage {
        self.stage(self.calm_s, self.mean_s, self.calm_load)
    }

    /// The share of the workers' time that is useful in the second half of the overload. It is zero if anything was
    /// refused before the overload.
    fn goodput(&self, calm: Stage, beside: Option<(u32, Work)>) -> f64 {
        let half_s = (400.0 / self.capacity()).max(6.0);
        let (per_second, start_s) = self.other;
        let other = |(class, work)| {
            Stream::new(class, work, per_second, start_s..f64::MAX).with_timeout(60.0)
        };
        let workload = Workload {
            streams: beside.map(other).into_iter().collect(),
            timeout_s: self.timeout_s,
            jitter_s: 0.0003,
            seed: self.seed,
            ..Workload::new([calm, self.stage(2.0 * half_s, self.mean_s, self.load)])
        };
        let trace = simulate(&workload, Settings::default());
        show(&trace, self.seed);
        if refused(trace.sent(0.0..self.calm_s)) > 0.0 {
            println!("refused before the overload of {self:.2?}");
            return 0.0;
        }
        let period = trace.between(self.calm_s + half_s..workload.seconds());
        period.useful_workers() / f64::from(self.workers)
    }
}

/// Some take longer to settle: mostly those with few answers to go by, or whose polls begin with the overload.
/// `known` are their seeds, each with the least goodput that it may have.
#[track_caller]
fn assert_kept_busy(known: &[(u64, f64)], goodput: impl Fn(&Case) -> f64 + Sync) {
    let all = each_seed(0..CASES, |seed| (seed, goodput(&Case::new(seed))));
    let misses: Vec<_> = all.into_iter().filter(|it| it.1 < GOODPUT).collect();
    println!("{} miss: {misses:.2?}", misses.len());
    assert_floors(&misses, known);
}

#[test]
fn long_polls_that_are_answered_together_do_not_keep_work_out() {
    #[rustfmt::skip]
    let known = &[(26, 0.15), (35, 0.75), (40, 0.65), (73, 0.75), (78, 0.75), (83, 0.40),
        (90, 0.60), (105, 0.20), (107, 0.75), (112, 0.70)];
    assert_kept_busy(known, |case| {
        case.goodput(case.calm(), Some((1, Work::Poll)))
    });
}

#[test]
fn nor_do_those_that_all_take_as_long() {
    #[rustfmt::skip]
    let known = &[(2, 0.40), (14, 0.25), (20, 0.05), (23, 0.60), (62, 0.55), (73, 0.60), (80, 0.05),
        (83, 0.15), (96, 0.25), (104, 0.75)];
    let polls = Work::Waits(ServiceTime::Constant(POLL));
    assert_kept_busy(known, |case| case.goodput(case.calm(), Some((1, polls))));
}

#[test]
fn those_that_end_at_random_mostly_do_not() {
    #[rustfmt::skip]
    let known = &[(0, 0.10), (1, 0.30), (2, 0.75), (3, 0.05), (5, 0.25), (8, 0.75), (10, 0.35),
        (14, 0.25), (20, 0.25), (21, 0.50), (22, 0.75), (26, 0.55), (33, 0.40), (39, 0.60),
        (40, 0.05), (47, 0.20), (49, 0.60), (53, 0.00), (57, 0.65), (62, 0.25), (63, 0.70),
        (64, 0.75), (65, 0.25), (68, 0.70), (70, 0.30), (71, 0.45), (72, 0.55), (74, 0.30),
        (80, 0.00), (83, 0.05), (86, 0.40), (91, 0.35), (97, 0.50), (102, 0.60), (105, 0.15),
        (110, 0.70), (112, 0.65), (114, 0.75), (115, 0.70)];
    let polls = Work::Waits(ServiceTime::Exponential { mean: POLL });
    assert_kept_busy(known, |case| case.goodput(case.calm(), Some((1, polls))));
}

/// As inside TLS. Each poll then takes a slot until it is overdue.
#[test]
fn long_polls_in_the_class_of_the_work_mostly_do_not_keep_it_out() {
    #[rustfmt::skip]
    let known = &[(4, 0.70), (5, 0.05), (14, 0.15), (26, 0.25), (27, 0.60), (34, 0.25), (37, 0.50),
        (40, 0.10), (44, 0.40), (47, 0.20), (50, 0.75), (53, 0.25), (58, 0.80), (61, 0.50),
        (62, 0.65), (65, 0.05), (74, 0.65), (75, 0.75), (78, 0.00), (80, 0.70), (83, 0.25),
        (86, 0.25), (89, 0.55), (91, 0.40), (94, 0.80), (96, 0.60), (102, 0.75), (107, 0.75),
        (108, 0.50), (113, 0.75), (114, 0.45), (117, 0.65)];
    assert_kept_busy(known, |case| {
        case.goodput(case.calm(), Some((0, Work::Poll)))
    });
}

#[test]
fn event_streams_do_not_keep_work_out() {
    #[rustfmt::skip]
    let known = &[(104, 0.60)];
    assert_kept_busy(known, |case| {
        case.goodput(case.calm(), Some((1, Work::Events)))
    });
}

#[test]
fn workers_are_kept_busy_when_the_work_gets_slower() {
    #[rustfmt::skip]
    let known = &[(74, 0.75)];
    assert_kept_busy(known, |case| {
        let quick_s = case.mean_s * case.calm_load / case.load;
        case.goodput(case.stage(case.calm_s, quick_s, case.load), None)
    });
}
