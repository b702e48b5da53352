//! What an operator can choose, and what holds whatever the input.

use fastrand::Rng;

use super::*;
use crate::{
    Algorithm, ClassCounts, Controller, Cpu, Outcome, Pending, RateController, RateWindow,
    Reference, Sample, Window,
};

fn overloaded(settings: Settings) -> Trace {
    simulate(
        &Workload::new([usual(2.0, 200.0), usual(20.0, 1200.0)]),
        settings,
    )
}

#[test]
fn every_algorithm_stays_within_the_bounds() {
    for algorithm in Algorithm::ALL {
        let trace = overloaded(Settings {
            algorithm,
            min_limit: Some(14),
            max_limit: Some(30),
            ..Settings::default()
        });
        let moments = trace.between(0.0..22.0).moments;
        assert!(
            moments
                .iter()
                .all(|it| (Some(14)..=Some(30)).contains(&it.decision.limit)),
            "{algorithm}"
        );
    }
}

#[test]
fn a_floor_above_the_workers_does_not_raise_the_baseline() {
    let trace = overloaded(Settings {
        min_limit: Some(20),
        ..Settings::default()
    });
    assert_eq!(trace.between(4.0..22.0).limits().max(), Some(20));
}

#[test]
fn under_a_fixed_limit_the_capacity_is_no_less_than_what_is_answered() {
    let settings = Settings {
        fixed_limit: Some(16),
        ..Settings::default()
    };
    for seed in 0..100 {
        let workload = Workload {
            seed,
            jitter_s: 0.003,
            ..Workload::new([usual(8.0, 500.0 + 10.0 * seed as f64)])
        };
        let trace = simulate(&workload, settings);
        let period = trace.between(5.0..8.0);
        for moment in period.moments {
            let capacity = moment.decision.capacity_per_second.unwrap();
            assert_within(capacity / period.goodput(), 0.95.., "capacity over goodput");
        }
    }
}

#[test]
fn a_fixed_limit_never_moves() {
    let trace = overloaded(Settings {
        fixed_limit: Some(9),
        ..Settings::default()
    });
    assert!(
        trace
            .between(0.0..22.0)
            .moments
            .iter()
            .all(|it| it.decision.limit == Some(9))
    );
}

#[test]
fn a_latency_target_is_held() {
    let latency_target = Some(Duration::from_millis(100));
    let trace = overloaded(Settings {
        latency_target,
        ..Settings::default()
    });
    assert_within(trace.between(5.0..22.0).latency_s(0.5), 0.09..0.11, "p50");
}

#[test]
fn a_queue_allowance_is_held() {
    let trace = overloaded(Settings {
        queue_allowance: Some(16),
        ..Settings::default()
    });
    assert_within(trace.between(5.0..22.0).latency_s(0.5), 0.054..0.066, "p50");
}

#[test]
fn where_requests_are_deferred_the_queue_takes_half_a_deferral_within_the_patience() {
    for (patience_ms, wait_s) in [(1000, 0.1), (200, 0.06)] {
        let trace = overloaded(Settings {
            deferral: Duration::from_millis(200),
            patience: Some(Duration::from_millis(patience_ms)),
            ..Settings::default()
        });
        let waited_s = trace.between(5.0..22.0).latency_s(0.5) - 0.02;
        assert_within(
            waited_s / wait_s,
            0.9..1.1,
            "the wait over the one intended",
        );
    }
}

#[test]
fn the_reference_algorithms_follow_their_definitions() {
    let limits = |algorithm, samples: &[(u64, u32, bool)]| -> Vec<u32> {
        let mut reference = Reference::new(algorithm).unwrap();
        samples
            .iter()
            .map(|&(millis, in_flight, dropped)| {
                reference.observe(Duration::from_millis(millis), in_flight, dropped)
            })
            .collect()
    };
    // 50 + 7; unused; 57 × 0.8 + 0.2 × (28.5 + 7); 52.7 × 0.98.
    let samples = [
        (10, 50, false),
        (10, 1, false),
        (80, 50, false),
        (10, 50, true),
    ];
    assert_eq!(limits(Algorithm::Gradient, &samples), [57, 57, 52, 51]);
    // Four fifths of a slot each time, until latency is far above its average.
    let samples = [
        (10, 20, false),
        (10, 20, true),
        (10, 20, false),
        (10, 1, false),
        (900, 20, false),
    ];
    assert_eq!(limits(Algorithm::Gradient2, &samples), [20, 21, 22, 22, 20]);
    // A baseline; no queue; a queue of 13; dropped; a queue of 2.
    let samples = [
        (100, 20, false),
        (100, 20, false),
        (200, 20, false),
        (100, 20, true),
        (105, 20, false),
    ];
    assert_eq!(limits(Algorithm::Vegas, &samples), [20, 26, 25, 24, 25]);
    let samples = [
        (10, 10, false),
        (10, 10, false),
        (5000, 20, false),
        (10, 20, false),
        (5001, 20, false),
    ];
    assert_eq!(limits(Algorithm::Aimd, &samples), [21, 21, 22, 23, 20]);
}

#[test]
fn a_change_of_mix_between_classes_is_no_slowdown() {
    let mut controller = Controller::new(Settings::default());
    for tick in 1..400 {
        let (slow, in_flight) = if tick < 100 { (10, 10) } else { (100, 100) };
        let sample = |index: u64| {
            let class = u32::from(index * 37 % 100 < slow);
            let latency = Duration::from_millis(1 + 49 * u64::from(class));
            Sample {
                class,
                latency,
                in_flight,
                ..Sample::default()
            }
        };
        let decision = controller.update(&Window {
            in_flight,
            classes: [(0, 100 - slow), (1, slow)]
                .map(|(class, it)| ClassCounts::new(class, [it, 0, it]))
                .into(),
            samples: (0..100).map(sample).collect(),
            ..Window::new(Duration::from_millis(50 * tick))
        });
        assert_eq!(decision.limit, None);
    }
}

/// As the record after a TLS session ticket is, which only later turns out to have been the reply.
#[test]
fn an_ending_may_be_reported_long_after_it_happened() {
    let (mut controller, mut random) = (Controller::new(Settings::default()), Rng::with_seed(1));
    for tick in 20..2000 {
        let samples = [(); 6].map(|()| Sample {
            ago: Duration::from_millis(random.u64(..900) >> random.u32(..5)),
            ..Sample::new(
                0,
                Duration::from_millis(random.u64(20..30)),
                random.u32(1..6),
            )
        });
        let decision = controller.update(&Window {
            samples: samples.into(),
            ..Window::new(Duration::from_millis(50 * tick))
        });
        assert_eq!(decision.limit, None);
    }
}

/// JSON has no infinity and no NaN, so a state that survives it has neither.
#[test]
fn any_input_leaves_a_usable_limit_and_a_state_that_can_be_saved() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let algorithm = Algorithm::ALL[(seed as usize % 10).saturating_sub(5)];
        let settings = Settings {
            algorithm,
            outbound: random.bool(),
            ..Settings::default()
        };
        let (mut controller, mut rate) = (Controller::new(settings), RateController::new(settings));
        let mut now = Duration::ZERO;
        let mut any = |bits: u32| random.u64(..1 << bits) >> random.u32(..=bits);
        for _ in 0..500 {
            now = if any(20) == 1 {
                Duration::ZERO
            } else {
                now + Duration::from_micros(any(24))
            };
            let latencies: Vec<_> = (0..any(7)).map(|_| Duration::from_nanos(any(44))).collect();
            let samples = latencies.iter().map(|&latency| Sample {
                latency,
                in_flight: any(32) as u32,
                class: any(3) as u32,
                outcome: [Outcome::Answered, Outcome::Failed, Outcome::Abandoned]
                    [any(2) as usize % 3],
                outlived_lease: any(2) == 1,
                unread: (any(2) > 0).then(|| Duration::from_nanos(any(44))),
                ago: Duration::from_micros(any(24)),
                is_late: any(3) == 7,
            });
            let samples = samples.collect();
            let (admitted, refused, in_flight) = (any(40), any(40), any(32) as u32);
            let pending = (0..any(7)).map(|_| Pending {
                class: any(3) as u32,
                age: Duration::from_nanos(any(44)),
                is_unread: any(1) == 1,
            });
            let decision = controller.update(&Window {
                pending: pending.collect(),
                in_flight,
                refused,
                samples,
                classes: [0, 1, 2]
                    .map(|it| ClassCounts::new(it, [any(12), any(12), any(40)]))
                    .into(),
                cpu: (seed % 3 == 0)
                    .then(|| Cpu::new(Duration::from_micros(any(24)), any(4) as f64)),
                ..Window::new(now)
            });
            assert!(
                decision.limit != Some(0) && decision.load.is_finite(),
                "{decision:?}"
            );
            let decision = rate.update(&RateWindow {
                now,
                offered: admitted + refused,
                admitted,
                latencies: &latencies,
            });
            assert!(
                decision.per_second.is_none_or(|rate| rate >= 1.0) && decision.load.is_finite(),
                "{decision:?}"
            );
        }
        let saved = serde_json::to_string(&(&controller, &rate)).unwrap();
        let (restored, _): (Controller, RateController) = serde_json::from_str(&saved).unwrap();
        assert_eq!(restored.decision().limit, controller.decision().limit);
    }
}
