//! Workloads on which other controllers fail.

use super::*;

fn two_humps(fast_ms: u64, slow_ms: u64, slow_share: f64) -> ServiceTime {
    ServiceTime::TwoHumped {
        fast: Duration::from_millis(fast_ms),
        slow: Duration::from_millis(slow_ms),
        slow_share,
    }
}

fn patient(stages: impl IntoIterator<Item = Stage>) -> impl Iterator<Item = Trace> {
    traces_with(
        Workload {
            timeout_s: 30.0,
            ..Workload::new(stages)
        },
        Settings::default(),
    )
}

#[test]
fn a_lucky_sample_does_not_collapse_the_limit() {
    let stage =
        |seconds, per_second| Stage::new(seconds, 30, two_humps(150, 300, 0.97), per_second);
    for trace in patient([stage(30.0, 65.0), stage(90.0, 200.0)]) {
        assert_never_limited(trace.between(0.0..30.0));
        assert_protected(trace.between(40.0..120.0), stage(0.0, 0.0));
    }
}

#[test]
fn the_limit_shrinks_when_nothing_is_answered() {
    let hung = Stage::new(5.0, 0, TWENTY_MS, 200.0);
    // Unless they are seen to lie unread, requests whose clients go on waiting are no evidence.
    for (timeout_s, kernel) in [
        (0.3, Kernel::Times),
        (1.0, Kernel::Times),
        (1000.0, Kernel::SeesReads),
    ] {
        let stages = [usual(2.0, 200.0), hung, usual(6.0, 200.0)];
        for trace in traces_with(
            Workload {
                kernel,
                timeout_s,
                ..Workload::new(stages)
            },
            Settings::default(),
        ) {
            assert!(
                trace
                    .between(5.0..7.0)
                    .moments
                    .iter()
                    .all(|it| it.decision.limit == Some(2))
            );
            assert_within(
                trace.between(10.0..13.0).refused_share(),
                ..0.005,
                "refused",
            );
        }
    }
}

#[test]
fn the_limit_shrinks_when_nothing_ever_was() {
    // Had they been read, they might be long polls that their clients cancel.
    let workload = Workload {
        kernel: Kernel::SeesReads,
        ..Workload::new([Stage::new(5.0, 0, TWENTY_MS, 200.0)])
    };
    for trace in traces_with(workload, Settings::default()) {
        assert_eq!(trace.between(4.0..5.0).limits().max(), Some(2));
    }
}

#[test]
fn latency_stays_flat_through_half_an_hour_of_mild_overload() {
    let trace = simulate(
        &Workload::new([usual(2.0, 200.0), usual(1800.0, 520.0)]),
        Settings::default(),
    );
    show(&trace, 1);
    for minute in 0..30 {
        // At this load the wait takes three seconds to reach one.
        let start = 8.0 + 60.0 * f64::from(minute);
        assert_protected(trace.between(start..start + 54.0), usual(0.0, 0.0));
    }
}

#[test]
fn slower_work_with_workers_to_spare_is_a_new_baseline() {
    let stage = |seconds, millis| Stage::new(seconds, 200, ServiceTime::millis(millis), 600.0);
    for trace in traces([stage(3.0, 10), stage(7.0, 50)]) {
        assert_never_limited(trace.between(0.0..10.0));
        let baseline = trace.between(9.0..10.0).moments[0].decision.baseline;
        assert_within(
            baseline.unwrap().as_secs_f64(),
            0.045..0.055,
            "the baseline",
        );
    }
}

#[test]
fn uneven_work_that_gets_ten_times_slower_is_no_overload() {
    for (millis, per_second) in [(10, 600.0), (20, 200.0), (50, 1000.0)] {
        let stage = |seconds, millis| {
            let mean = Duration::from_millis(millis);
            Stage::new(
                seconds,
                5000,
                ServiceTime::LogNormal { mean, sigma: 0.5 },
                per_second,
            )
        };
        for trace in patient([stage(3.0, millis), stage(11.0, 10 * millis)]) {
            assert_within(trace.between(6.0..14.0).refused_share(), ..0.002, "refused");
            let baseline = trace.between(13.5..14.0).moments[0]
                .decision
                .baseline
                .unwrap();
            assert_within(
                baseline.as_secs_f64() * 100.0 / millis as f64,
                0.8..1.2,
                "the baseline over the work",
            );
        }
    }
}

#[test]
fn a_thousand_in_flight_are_reached_in_seconds() {
    let stage = |seconds, workers, per_second| {
        Stage::new(seconds, workers, ServiceTime::millis(100), per_second)
    };
    let stages = [
        stage(2.0, 10, 50.0),
        stage(4.0, 10, 300.0),
        stage(8.0, 2000, 10_000.0),
    ];
    let trace = simulate(&Workload::new(stages), Settings::default());
    assert!(trace.between(5.0..6.0).limits().all(|limit| limit < 20));
    assert_within(trace.between(11.0..14.0).goodput(), 9800.0.., "goodput");

    let from_cold = simulate(&Workload::new([stages[2]]), Settings::default());
    assert_never_limited(from_cold.between(0.0..8.0));
}

#[test]
fn a_trickle_after_an_overload_lifts_the_limit() {
    for trace in traces([usual(2.0, 200.0), usual(4.0, 1200.0), usual(10.0, 5.0)]) {
        assert_never_limited(trace.between(7.0..16.0));
    }
}

#[test]
fn a_pause_leaves_no_cut() {
    let stage = |seconds, workers| Stage::new(seconds, workers, ServiceTime::millis(5), 2000.0);
    for trace in traces([stage(2.02, 16), stage(0.1, 0), stage(2.0, 16)]) {
        assert_never_limited(trace.between(0.0..5.0));
    }
}

#[test]
fn a_pause_during_an_overload_leaves_no_lasting_cut() {
    let stage = |seconds, workers, per_second| {
        Stage::new(seconds, workers, ServiceTime::millis(5), per_second)
    };
    let stages = [
        stage(1.0, 10, 1000.0),
        stage(3.02, 10, 4000.0),
        stage(0.1, 0, 4000.0),
        stage(4.0, 10, 4000.0),
    ];
    for trace in traces(stages) {
        assert_protected(trace.between(5.0..8.0), stages[0]);
    }
}

#[test]
fn bursts_on_a_quiet_server_meet_no_limit_and_no_probe() {
    for workers in [2, 8] {
        let second = Stage {
            burst: 20,
            ..Stage::new(1.0, workers, TWENTY_MS, 10.0)
        };
        for trace in traces([second; 120]) {
            assert_never_limited(trace.between(0.0..120.0));
        }
    }
}

#[test]
fn long_polls_neither_keep_slots_nor_skew_latency() {
    let stage = |seconds, per_second| Stage::new(seconds, 8, ServiceTime::millis(10), per_second);
    let polls = Stage {
        long_polls: 100,
        ..stage(40.0, 300.0)
    };
    for trace in traces([polls, stage(35.0, 1600.0)]) {
        let calm = trace.between(0.0..40.0);
        assert_never_limited(calm);
        assert!(
            calm.moments
                .iter()
                .all(|it| it.decision.latency < Some(Duration::from_millis(15)))
        );
        assert!(
            trace
                .between(2.0..29.0)
                .moments
                .iter()
                .all(|it| it.in_flight < 20)
        );
        assert_protected(trace.between(42.0..59.0), polls);
        assert_within(
            trace.between(59.0..75.0).goodput(),
            600.0..,
            "goodput as the polls come back",
        );
    }
}

#[test]
fn the_limit_keeps_a_floor_for_tiny_requests() {
    let stage = |seconds, per_second| {
        Stage::new(
            seconds,
            1,
            ServiceTime::Constant(Duration::from_micros(25)),
            per_second,
        )
    };
    let trace = simulate(
        &Workload::new([stage(1.0, 10_000.0), stage(3.0, 120_000.0)]),
        Settings::default(),
    );
    assert_never_limited(trace.between(0.0..1.0));
    let overload = trace.between(2.5..4.0);
    assert_eq!(overload.limits().min(), Some(2));
    assert_within(overload.goodput() / 40_000.0, 0.95.., "goodput");
}

#[test]
fn a_heavier_mix_is_not_shed_below_capacity() {
    let stage = |slow_share| Stage::new(30.0, 40, two_humps(1, 100, slow_share), 650.0);
    for trace in traces([stage(0.1), stage(0.5)]) {
        assert_within(trace.between(0.0..60.0).refused_share(), ..=0.0, "refused");
    }
}

/// As with a database's first login, and the query that cancels the waiting ones.
#[test]
fn one_slow_answer_does_not_make_waiting_commands_pass_for_work() {
    use crate::{ClassCounts, Controller, Sample, TICK, Window};

    let answer = |micros| Sample::new(0, Duration::from_micros(micros), 1);
    let waited = Sample {
        outlived_lease: true,
        ..answer(200_000)
    };
    for (first, last) in [(100, 100), (100_000, 100), (100, 13_000)] {
        let mut ticks = vec![vec![answer(100); 5]; 8];
        ticks[0][0] = answer(first);
        ticks.push([vec![answer(last)], vec![waited; 20]].concat());
        let mut controller = Controller::new(Settings::default());
        for (tick, samples) in (1..).zip(ticks) {
            let count = samples.len() as u64;
            let classes = vec![ClassCounts::new(0, [count, 0, count])];
            controller.update(&Window {
                classes,
                samples,
                ..Window::new(TICK * tick)
            });
        }
        assert_within(
            controller.decision().latency.unwrap().as_secs_f64(),
            ..0.01,
            "latency",
        );
    }
}
