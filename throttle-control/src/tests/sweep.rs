//! Hundreds of seeded workloads. `--nocapture` shows the worst of them.

use std::thread;

use fastrand::Rng;

use super::*;
use crate::simulation::Discipline;

const CASES: u64 = 384;
/// Faster servers cost time to simulate, and only give the controller more samples.
const MAX_CAPACITY: f64 = 10_000.0;
/// In units of [`Case::unit_s`].
const CALM: f64 = 4.0;
const SETTLING: f64 = 16.0;
const MEASURED: f64 = 12.0;
/// With no more workers than this, the two targets can rule each other out.
const FEW_WORKERS: u32 = 4;
/// The misses that docs/performance.md reports, with room for another platform's rounding.
const KNOWN_MISSES: f64 = 15.0;
const NEAR_MISS: f64 = 0.06;
/// The least goodput of any case, as a share of capacity.
const FLOOR: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Onset {
    Step,
    Ramp,
    /// An earlier burst, then a lull, then the overload.
    Bursts,
    /// From the first request on, at up to three times capacity.
    Cold,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    seed: u64,
    workers: u32,
    service_time: ServiceTime,
    variability: f64,
    discipline: Discipline,
    calm_load: f64,
    overload: f64,
    onset: Onset,
    retries: u32,
}

#[derive(Clone, Copy, Debug)]
struct Figures {
    calm_refused: f64,
    goodput: f64,
    median: f64,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
        let (workers, mean_s) = loop {
            let (workers, mean_s) = (
                between(1.0, 1100.0).min(1000.0).floor(),
                between(9e-5, 2.2).clamp(1e-4, 2.0),
            );
            if workers / mean_s <= MAX_CAPACITY {
                break (workers as u32, mean_s);
            }
        };
        let mean = Duration::from_secs_f64(mean_s);
        let (service_time, variability) = [
            (ServiceTime::Constant(mean), 0.0),
            (ServiceTime::Exponential { mean }, 1.0),
            (ServiceTime::LogNormal { mean, sigma: 1.0 }, 1.7),
            (ServiceTime::two_humped(mean), 7.4),
        ][seed as usize % 4];
        let onset = [Onset::Step, Onset::Ramp, Onset::Bursts, Onset::Cold][seed as usize / 8 % 4];
        Self {
            seed,
            workers,
            service_time,
            variability,
            discipline: [Discipline::Fifo, Discipline::ProcessorSharing][seed as usize / 4 % 2],
            calm_load: between(0.3, 0.7),
            overload: between(1.3, 11.0).min(if onset == Onset::Cold { 3.0 } else { 10.0 }),
            onset,
            retries: [0, 0, 2][seed as usize % 3],
        }
    }

    /// A server that shares its processor shows little until a request ends, so two humps, or no
    /// calm to learn from, let a backlog build that takes long to clear.
    fn is_hard(&self) -> bool {
        self.discipline == Discipline::ProcessorSharing
            && (self.variability > 2.0 || self.onset == Onset::Cold)
    }

    /// The time in which this server shows what it can do: enough ticks, requests and latencies.
    fn unit_s(&self) -> f64 {
        let latencies = (100.0 / f64::from(self.workers)).max(3.0) * (1.0 + self.variability);
        (latencies * self.service_time.mean_s()).max(0.3)
    }

    fn stage(&self, units: f64, load: f64) -> Stage {
        let per_second = load * f64::from(self.workers) / self.service_time.mean_s();
        Stage::new(
            units * self.unit_s(),
            self.workers,
            self.service_time,
            per_second,
        )
    }

    fn workload(&self, stages: Vec<Stage>) -> Workload {
        let horizon_s = self.service_time.mean_s() * (1.0 + self.variability);
        Workload {
            discipline: self.discipline,
            timeout_s: (100.0 * horizon_s).max(1.0),
            retries: self.retries,
            retry_delay_s: horizon_s.max(0.1),
            seed: self.seed,
            ..Workload::new(stages)
        }
    }

    fn overloaded(&self, settings: Settings) -> (f64, f64) {
        let calm = self.stage(CALM, self.calm_load);
        let mut stages = match self.onset {
            Onset::Step => vec![calm],
            Onset::Ramp => (0..16)
                .map(|step| {
                    self.stage(
                        0.5,
                        self.calm_load
                            * (self.overload / self.calm_load).powf(f64::from(step) / 16.0),
                    )
                })
                .collect(),
            Onset::Bursts => vec![calm, self.stage(1.0, self.overload), calm],
            Onset::Cold => vec![],
        };
        stages.push(self.stage(SETTLING + MEASURED, self.overload));
        let workload = self.workload(stages);
        let trace = simulate(&workload, settings);
        let period =
            trace.between(workload.seconds() - MEASURED * self.unit_s()..workload.seconds());
        (
            period.useful_workers() / f64::from(self.workers),
            period.latency_s(0.5) / self.service_time.median_s(),
        )
    }

    fn run(&self) -> Figures {
        let calm = self.workload(vec![
            self.stage(CALM, self.calm_load),
            self.stage(1.0, 0.07),
            self.stage(2.0 * CALM, 0.7),
        ]);
        let calm_refused = simulate(&calm, Settings::default())
            .between(0.0..calm.seconds())
            .refused_share();
        let (goodput, median) = self.overloaded(Settings::default());
        Figures {
            calm_refused,
            goodput,
            median,
        }
    }

    /// How far the figures are from the targets: 0 or less meets them. A tenth of the median
    /// weighs as much as a hundredth of the goodput.
    fn miss(&self, goodput: f64, median: f64) -> f64 {
        let wanted = if self.variability < 0.5 { 0.95 } else { 0.9 };
        (wanted - goodput).max((median - 2.001) / 10.0)
    }

    /// Whether any fixed limit meets both targets. A few workers under a mild overload need a longer queue
    /// to stay busy than the target for latency allows.
    fn has_a_good_limit(&self) -> bool {
        (self.workers..=self.workers + 6)
            .map(|limit| {
                self.overloaded(Settings {
                    fixed_limit: Some(limit),
                    ..Settings::default()
                })
            })
            .any(|(goodput, median)| self.miss(goodput, median) <= 0.0)
    }
}

struct Verdict {
    case: Case,
    figures: Figures,
    miss: f64,
}

impl Verdict {
    fn of(seed: u64) -> Self {
        let case = Case::new(seed);
        let figures = case.run();
        Self {
            case,
            figures,
            miss: case.miss(figures.goodput, figures.median),
        }
    }

    fn is_within_reach(&self) -> bool {
        self.case.workers > FEW_WORKERS || self.case.has_a_good_limit()
    }

    fn print(&self, note: &str) {
        let Figures {
            goodput, median, ..
        } = self.figures;
        println!(
            "{note}: goodput {goodput:.3}, median {median:.2}, {:.3?}",
            self.case
        );
    }
}

#[test]
fn hundreds_of_workloads_meet_the_targets() {
    let verdicts: Vec<_> = thread::scope(|scope| {
        let halves = [0..CASES / 2, CASES / 2..CASES]
            .map(|seeds| scope.spawn(|| seeds.map(Verdict::of).collect::<Vec<_>>()));
        halves
            .into_iter()
            .flat_map(|half| half.join().unwrap())
            .collect()
    });
    let most_refused = verdicts
        .iter()
        .map(|it| it.figures.calm_refused)
        .fold(0.0, f64::max);
    println!("most refused at up to 70% load: {most_refused}");

    let mut misses: Vec<_> = verdicts.iter().filter(|it| it.miss > 0.0).collect();
    misses.sort_by(|one, other| other.miss.total_cmp(&one.miss));
    println!(
        "{} of {CASES} meet both targets in overload",
        verdicts.len() - misses.len()
    );
    let (avoidable, unavoidable): (Vec<_>, Vec<_>) =
        misses.into_iter().partition(|it| it.is_within_reach());
    for verdict in &avoidable {
        verdict.print("missed");
    }
    for verdict in &unavoidable {
        verdict.print("no fixed limit meets them");
    }

    assert_within(most_refused, ..=0.002, "the most refused below capacity");
    assert_within(
        avoidable.len() as f64,
        ..=KNOWN_MISSES,
        "the number of misses",
    );
    for verdict in &verdicts {
        let name = format!("the goodput of {:?}", verdict.case);
        assert_within(verdict.figures.goodput, FLOOR.., &name);
    }
    for verdict in avoidable.iter().filter(|it| !it.case.is_hard()) {
        assert_within(
            verdict.miss,
            ..=NEAR_MISS,
            &format!("the miss of {:?}", verdict.case),
        );
    }
}
