//! The rate controller against a fluid queue that a probe times ten times a second.

use std::collections::VecDeque;

use super::*;
use crate::{RateController, RateDecision, RateWindow};

const STEP_S: f64 = 0.05;
const PROBE_TIMEOUT_S: f64 = 1.0;

#[derive(Clone, Copy)]
struct Service {
    capacity: f64,
    unloaded_s: f64,
    /// Work beyond this many seconds' worth is lost, as in a socket's buffer.
    buffer_s: f64,
    /// Each latency is off by up to this share.
    noise: f64,
}

const SERVICE: Service = Service {
    capacity: 1000.0,
    unloaded_s: 0.02,
    buffer_s: f64::INFINITY,
    noise: 0.2,
};

struct Bench {
    controller: RateController,
    random: fastrand::Rng,
    steps: u32,
    queue: f64,
    /// When each probe is answered, and its latency.
    probes: VecDeque<(f64, f64)>,
}

#[derive(Debug, Default)]
struct Means {
    admitted: f64,
    served: f64,
    latency_s: f64,
}

impl Bench {
    fn calm(service: Service) -> Self {
        let mut bench = Self {
            controller: RateController::new(Settings::default()),
            random: fastrand::Rng::with_seed(1),
            steps: 0,
            queue: 0.0,
            probes: VecDeque::new(),
        };
        bench.offer(service, 500.0, 3.0);
        bench
    }

    fn offer(&mut self, service: Service, per_second: f64, seconds: f64) -> Means {
        let mut means = Means::default();
        for _ in 0..(seconds / STEP_S) as u32 {
            self.steps += 1;
            let now_s = f64::from(self.steps) * STEP_S;
            let rate = self
                .decision()
                .per_second
                .map_or(per_second, |rate| rate.min(per_second));
            let admitted = (rate * STEP_S + self.random.f64()).floor();
            let served = (self.queue + admitted).min(service.capacity * STEP_S);
            self.queue = (self.queue + admitted - served).min(service.capacity * service.buffer_s);
            let latency_s = service.unloaded_s + self.queue / service.capacity;
            if self.steps.is_multiple_of(2) {
                let seen_s = latency_s
                    + service.unloaded_s * service.noise * (2.0 * self.random.f64() - 1.0);
                let seen_s = seen_s.min(PROBE_TIMEOUT_S);
                self.probes.push_back((now_s + seen_s, seen_s));
            }
            let answered = self
                .probes
                .iter()
                .take_while(|probe| probe.0 <= now_s)
                .count();
            let latencies: Vec<_> = self
                .probes
                .drain(..answered)
                .map(|probe| Duration::from_secs_f64(probe.1))
                .collect();
            self.controller.update(&RateWindow {
                now: Duration::from_secs_f64(now_s),
                offered: (per_second * STEP_S) as u64,
                admitted: admitted as u64,
                latencies: &latencies,
            });
            means.admitted += admitted / seconds;
            means.served += served / seconds;
            means.latency_s += latency_s * STEP_S / seconds;
        }
        means
    }

    fn decision(&self) -> RateDecision {
        self.controller.decision()
    }

    #[track_caller]
    fn assert_protects(&mut self, service: Service, per_second: f64, settling_s: f64) {
        self.offer(service, per_second, settling_s);
        let means = self.offer(service, per_second, 20.0);
        assert_within(
            means.served / service.capacity,
            0.95..,
            "served over capacity",
        );
        assert_within(
            means.latency_s / service.unloaded_s,
            ..2.0,
            "latency over unloaded",
        );
    }
}

#[test]
fn a_healthy_service_with_noisy_latency_is_left_alone() {
    let noisy = Service {
        noise: 0.9,
        ..SERVICE
    };
    assert_within(
        Bench::calm(noisy).offer(noisy, 700.0, 600.0).admitted,
        699.0..,
        "admitted",
    );
}

#[test]
fn the_rate_settles_at_capacity() {
    for (per_second, settling_s) in [(1200.0, 3.0), (3000.0, 5.0), (10_000.0, 30.0)] {
        Bench::calm(SERVICE).assert_protects(SERVICE, per_second, settling_s);
    }
}

#[test]
fn a_full_buffer_does_not_hide_the_overload() {
    let lossy = Service {
        buffer_s: 0.1,
        ..SERVICE
    };
    Bench::calm(lossy).assert_protects(lossy, 3000.0, 6.0);
}

#[test]
fn the_rate_follows_capacity_down_and_up() {
    let mut bench = Bench::calm(SERVICE);
    for capacity in [1000.0, 400.0, 2000.0] {
        bench.assert_protects(
            Service {
                capacity,
                ..SERVICE
            },
            3000.0,
            6.0,
        );
    }
}

#[test]
fn the_rate_lifts_when_the_surge_ends() {
    let mut bench = Bench::calm(SERVICE);
    bench.offer(SERVICE, 3000.0, 8.0);
    assert!(bench.decision().shedding);
    bench.offer(SERVICE, 600.0, 1.5);
    assert_eq!(bench.decision().per_second, None);
}

#[test]
fn slower_work_becomes_the_baseline() {
    let slower = Service {
        unloaded_s: 0.1,
        ..SERVICE
    };
    let mut bench = Bench::calm(SERVICE);
    bench.offer(slower, 500.0, 5.0);
    assert_within(
        bench.offer(slower, 500.0, 20.0).admitted,
        499.0..,
        "admitted",
    );
}

#[test]
fn the_rate_lapses_when_latencies_stop_coming() {
    let mut bench = Bench::calm(SERVICE);
    bench.offer(SERVICE, 3000.0, 8.0);
    let silent = RateWindow {
        now: Duration::from_secs(30),
        offered: 100,
        admitted: 30,
        latencies: &[],
    };
    assert_eq!(bench.controller.update(&silent).per_second, None);
}

/// Four workers of 40 ms at three times their capacity, after 1.5 s of calm. Gives the share of the
/// capacity that clients get from three seconds into the surge on, and their mean latency.
fn small_service_surge(seed: u64, is_probed: bool) -> (f64, f64) {
    const WORK_S: f64 = 0.04;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut controller = RateController::new(Settings::default());
    let mut free_at_s = [0.0_f64; 4];
    let mut serve = |at_s: f64, jitter_s: f64| {
        free_at_s.sort_by(f64::total_cmp);
        free_at_s[0] = free_at_s[0].max(at_s) + WORK_S + jitter_s;
        free_at_s[0] - at_s
    };
    let (mut arrival_s, mut paid_until_s) = (0.0, 0.0_f64);
    let (mut told, mut judged) = (Vec::new(), Vec::new());
    for step in 1..=220 {
        let now_s = f64::from(step) * STEP_S;
        let (mut offered, mut admitted) = (0, 0);
        let interval_s = controller.decision().per_second.map_or(0.0, f64::recip);
        while arrival_s < now_s {
            offered += 1;
            if paid_until_s < arrival_s + (3.0 * interval_s).max(f64::EPSILON) {
                paid_until_s = paid_until_s.max(arrival_s) + interval_s;
                admitted += 1;
                let latency_s = serve(arrival_s, 0.002 * random.f64());
                told.extend((!is_probed).then_some((arrival_s, latency_s)));
                judged.extend((arrival_s > 4.5 && latency_s < 1.0).then_some(latency_s));
            }
            arrival_s -= random.f64().ln() / if arrival_s < 1.5 { 40.0 } else { 300.0 };
        }
        if is_probed && step % (if interval_s > 0.0 { 5 } else { 2 }) == 0 {
            told.push((now_s, serve(now_s, 0.0).min(2.0)));
        }
        let answered = told.extract_if(.., |(at_s, latency_s)| *at_s + *latency_s <= now_s);
        let latencies: Vec<_> = answered.map(|it| Duration::from_secs_f64(it.1)).collect();
        controller.update(&RateWindow {
            now: Duration::from_secs_f64(now_s),
            offered,
            admitted,
            latencies: &latencies,
        });
    }
    let count = judged.len() as f64;
    (count / 650.0, judged.iter().sum::<f64>() / count)
}

#[test]
fn a_small_service_is_at_capacity_three_seconds_into_a_surge() {
    for (is_probed, least, usual) in [(true, 0.8, 0.9), (false, 0.95, 0.96)] {
        let mut sum = 0.0;
        for seed in 1..=8 * SEEDS {
            let (goodput, latency_s) = small_service_surge(seed, is_probed);
            assert_within(goodput, least.., "goodput");
            assert_within(latency_s, ..0.2, "the mean latency");
            sum += goodput;
        }
        assert_within(sum / (8 * SEEDS) as f64, usual.., "the mean goodput");
    }
}
