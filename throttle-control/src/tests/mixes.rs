//! Seeded overloads of small servers, each with something else going on. `--nocapture` shows the misses.

use fastrand::Rng;

use super::*;

const CASES: u64 = 120;
const GOODPUT: f64 = 0.85;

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

    /// The share of the workers' time that is useful in the second half of the overload.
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
        assert_within(
            refused(trace.sent(0.0..self.calm_s)),
            ..=0.0,
            &format!("refused before the overload of {self:.2?}"),
        );
        let period = trace.between(self.calm_s + half_s..workload.seconds());
        period.useful_workers() / f64::from(self.workers)
    }
}

/// A few take longer to settle: mostly those with few answers to go by, or whose polls begin with the overload.
#[track_caller]
fn assert_few_miss(share: f64, goodput: impl Fn(&Case) -> f64) {
    let cases = (0..CASES).map(Case::new).map(|it| (goodput(&it), it));
    let misses: Vec<_> = cases.filter(|it| it.0 < GOODPUT).collect();
    println!("{} miss: {misses:.2?}", misses.len());
    assert_within(
        misses.len() as f64 / CASES as f64,
        ..=share,
        "the share of misses",
    );
}

#[test]
fn long_polls_do_not_keep_work_out() {
    let mean = Duration::from_secs(6);
    for (work, share) in [
        (Work::Poll, 0.05),
        (Work::Waits(ServiceTime::Constant(mean)), 0.1),
        (Work::Waits(ServiceTime::Exponential { mean }), 0.25),
    ] {
        assert_few_miss(share, |case| case.goodput(case.calm(), Some((1, work))));
    }
}

/// As inside TLS. Each poll then takes a slot until it is overdue, and a third of the cases miss.
#[test]
fn long_polls_in_the_class_of_the_work_mostly_do_not_keep_it_out() {
    assert_few_miss(0.35, |case| {
        case.goodput(case.calm(), Some((0, Work::Poll)))
    });
}

#[test]
fn event_streams_do_not_keep_work_out() {
    assert_few_miss(0.05, |case| {
        case.goodput(case.calm(), Some((1, Work::Events)))
    });
}

#[test]
fn workers_are_kept_busy_when_the_work_gets_slower() {
    assert_few_miss(0.05, |case| {
        let quick_s = case.mean_s * case.calm_load / case.load;
        case.goodput(case.stage(case.calm_s, quick_s, case.load), None)
    });
}
