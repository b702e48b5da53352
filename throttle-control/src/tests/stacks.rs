//! Servers as they are deployed: few workers, mixed routes, health checks and long polls.

use std::ops::Range;

use super::*;
use crate::{
    Confidence,
    simulation::{Arrivals, Discipline},
};

const PAGES: u32 = 0;
const OTHER: u32 = 1;
const ANY: f64 = f64::INFINITY;

fn takes(class: u32, millis: u64, per_second: f64, seconds: Range<f64>) -> Stream {
    Stream::new(
        class,
        Work::Takes(ServiceTime::millis(millis)),
        per_second,
        seconds,
    )
}

fn pages(per_second: f64, seconds: Range<f64>) -> Stream {
    takes(PAGES, 100, per_second, seconds)
}

fn served_by(workers: u32, timeout_s: f64, streams: impl IntoIterator<Item = Stream>) -> Workload {
    let streams: Vec<_> = streams.into_iter().collect();
    let end_s = streams.iter().map(|it| it.seconds.end).fold(0.0, f64::max);
    Workload {
        streams,
        timeout_s,
        ..Workload::new([Stage::new(end_s + timeout_s, workers, TWENTY_MS, 0.0)])
    }
}

fn of_class(trace: &Trace, class: u32, seconds: Range<f64>) -> Vec<Attempt> {
    let attempts = trace.sent(seconds).iter().copied();
    attempts.filter(|it| it.class == class).collect()
}

/// How many were answered within `deadline_s`.
fn served(attempts: &[Attempt], deadline_s: f64) -> f64 {
    attempts
        .iter()
        .filter(|it| it.latency_s < deadline_s)
        .count() as f64
}

fn served_share(attempts: &[Attempt]) -> f64 {
    served(attempts, ANY) / attempts.len() as f64
}

fn latency_s(attempts: &[Attempt], quantile: f64) -> f64 {
    let latencies = attempts.iter().map(|it| it.latency_s);
    let mut latencies: Vec<_> = latencies.filter(|it| it.is_finite()).collect();
    latencies.sort_by(f64::total_cmp);
    let index = quantile * (latencies.len() as f64 - 1.0);
    latencies.get(index as usize).copied().unwrap_or(ANY)
}

#[test]
fn a_new_instance_sees_health_checks_first() {
    let checks = takes(OTHER, 1, 10.0, 0.0..30.0);
    let streams = [
        checks,
        pages(20.0, 6.0..9.0),
        pages(100.0, 9.0..17.0),
        pages(20.0, 17.0..30.0),
    ];
    let bounds = [
        ("checks refused", 0.0..=0.0),
        ("goodput", 0.85..=ANY),
        ("served afterwards", 0.995..=1.0),
    ];
    assert_figures(&served_by(4, 3.0, streams), bounds, |trace| {
        [
            refused(&of_class(trace, OTHER, 0.0..30.0)),
            served(&of_class(trace, PAGES, 12.0..17.0), 1.0) / 200.0,
            served_share(&of_class(trace, PAGES, 18.5..30.0)),
        ]
    });
}

#[test]
fn routes_differ_two_hundredfold() {
    let mix = [(0, 0.35, 100), (1, 0.6, 5), (2, 0.05, 1000)];
    let streams = [(20.0, 0.0..10.0), (112.0, 10.0..35.0)].map(|(rate, seconds)| {
        mix.map(|(class, share, millis)| takes(class, millis, rate * share, seconds.clone()))
    });
    let bounds = [
        ("refused before", 0.0..=0.0),
        ("useful work", 0.9..=ANY),
        ("pages' p50", 1.0..=2.5),
    ];
    assert_figures(&served_by(4, 3.0, streams.concat()), bounds, |trace| {
        let work =
            |(class, _, millis)| served(&of_class(trace, class, 14.0..35.0), ANY) * millis as f64;
        [
            refused(trace.sent(0.0..10.0)),
            mix.map(work).iter().sum::<f64>() / 84_000.0,
            latency_s(&of_class(trace, PAGES, 14.0..35.0), 0.5) / 0.1,
        ]
    });
}

#[test]
fn a_dependency_slows_down_and_recovers() {
    let streams = [
        pages(20.0, 0.0..8.0),
        takes(PAGES, 500, 20.0, 8.0..32.0),
        pages(20.0, 32.0..44.0),
    ];
    let bounds = [("goodput", 0.85..=ANY), ("served afterwards", 0.99..=1.0)];
    let known: [Known<'_>; _] = [(
        "served afterwards",
        &[1, 8, 12, 16, 17, 23, 32, 34, 36],
        0.88..=1.0,
    )];
    assert_figures_but(&known, &served_by(4, 3.0, streams), bounds, |trace| {
        [
            served(trace.sent(14.0..32.0), 2.0) / 144.0,
            served_share(trace.sent(34.0..44.0)),
        ]
    });
}

#[test]
fn a_small_server_is_protected_in_time_in_each_surge() {
    let streams = [
        pages(20.0, 0.0..8.0),
        pages(100.0, 8.0..14.0),
        pages(20.0, 14.0..22.0),
        pages(100.0, 22.0..28.0),
    ];
    let bounds = [
        ("first wait", 0.0..=1.25),
        ("second wait", 0.0..=1.25),
        ("goodput", 0.85..=ANY),
    ];
    let known: [Known<'_>; _] = [("second wait", &[11], 0.0..=1.3)];
    assert_figures_but(&known, &served_by(4, 9.0, streams), bounds, |trace| {
        [
            latency_s(trace.sent(8.0..14.0), 1.0),
            latency_s(trace.sent(22.0..28.0), 1.0),
            served(trace.sent(24.0..28.0), 1.0) / 160.0,
        ]
    });
}

#[test]
fn a_rising_load_is_seen_before_it_is_an_overload() {
    let rising = (0..40)
        .map(f64::from)
        .map(|at| pages(16.0 + 0.8 * at, 15.0 + at..16.0 + at));
    let workload = served_by(4, 3.0, rising.chain([pages(16.0, 0.0..15.0)]));
    for discipline in [Discipline::Fifo, Discipline::ProcessorSharing] {
        let workload = Workload {
            discipline,
            ..workload.clone()
        };
        let known: [Known<'_>; _] = [("load at the warning", &[10, 13], 0.55..=1.05)];
        assert_figures_but(
            &known,
            &workload,
            [("load at the warning", 0.55..=0.95)],
            |trace| {
                let mut half_seconds = trace.between(0.0..55.0).moments.windows(10);
                let warning = half_seconds.find(|it| it.iter().all(|it| it.decision.load >= 0.8));
                [warning.map_or(ANY, |it| 0.4 + 0.02 * (it[9].at_s - 15.0))]
            },
        );
    }
}

#[test]
fn an_estimate_is_not_called_a_measurement() {
    let trace = simulate(
        &served_by(4, 3.0, [pages(24.0, 0.0..30.0), pages(100.0, 30.0..35.0)]),
        Settings::default(),
    );
    for (at_s, confidence) in [(29.0, Confidence::High), (34.0, Confidence::Measured)] {
        let moment = trace.between(at_s..35.0).moments[0];
        assert_eq!(
            (moment.decision.workers, moment.decision.confidence),
            (Some(4), confidence)
        );
        assert_within(
            moment.decision.capacity_per_second.unwrap(),
            39.0..41.0,
            "capacity",
        );
    }
}

#[test]
fn a_server_with_workers_to_spare_gives_no_warning() {
    let pause = Stage::new(0.06, 0, TWENTY_MS, 500.0);
    for time in [TWENTY_MS, UNEVEN] {
        let stages = [Stage::new(1.5, 1000, time, 500.0), pause].repeat(8);
        assert_figures(&Workload::new(stages), [("load", 0.0..=0.7)], |trace| {
            let moments = trace.between(0.0..13.0).moments.iter();
            [moments.map(|it| it.decision.load).fold(0.0, f64::max)]
        });
    }
}

/// Even work at `load` times the capacity, after `calm_s` at half of it.
#[track_caller]
fn assert_surge_is_met(
    workers: u32,
    millis: u64,
    load: f64,
    calm_s: f64,
    judged_s: Range<f64>,
    [goodput, median]: [f64; 2],
) {
    let time_s = millis as f64 / 1000.0;
    let capacity = f64::from(workers) / time_s;
    let calm = takes(PAGES, millis, capacity / 2.0, 0.0..calm_s);
    let surge = takes(PAGES, millis, capacity * load, calm_s..judged_s.end);
    let bounds = [
        ("goodput", goodput..=ANY),
        ("p50", 1.0..=median),
        ("p99", 1.0..=4.0),
    ];
    // A lone worker that takes seconds gives too few answers to shorten the queue in time.
    let known: &[_] = if workers == 1 { &[6, 11, 37] } else { &[] };
    assert_figures_but(
        &[("p50", known, 1.0..=3.0)],
        &served_by(workers, (15.0 * time_s).max(1.0), [calm, surge]),
        bounds,
        |trace| {
            let attempts = trace.sent(judged_s.clone());
            [
                served(attempts, 5.0 * time_s) / capacity / (judged_s.end - judged_s.start),
                latency_s(attempts, 0.5) / time_s,
                latency_s(attempts, 0.99) / time_s,
            ]
        },
    );
}

#[test]
fn the_queue_is_as_short_as_the_best_fixed_limit_makes_it() {
    assert_surge_is_met(8, 20, 3.0, 2.0, 4.0..12.0, [0.98, 1.3]);
}

#[test]
fn streamed_answers_are_protected() {
    assert_surge_is_met(16, 200, 3.0, 5.0, 9.0..20.0, [0.95, 2.0]);
}

#[test]
fn two_workers_are_protected() {
    assert_surge_is_met(2, 20, 3.0, 3.0, 7.0..15.0, [0.95, 2.0]);
}

#[test]
fn the_first_request_is_part_of_an_overload() {
    assert_surge_is_met(8, 20, 3.0, 0.0, 6.0..14.0, [0.95, 2.0]);
    assert_surge_is_met(4, 100, 3.0, 0.0, 8.0..20.0, [0.9, 2.0]);
    assert_surge_is_met(2, 100, 3.5, 0.0, 12.0..24.0, [0.9, 2.0]);
}

#[test]
fn requests_that_take_many_seconds_are_protected() {
    assert_surge_is_met(1, 2000, 3.0, 200.0, 260.0..500.0, [0.9, 2.0]);
    assert_surge_is_met(8, 10_000, 3.0, 200.0, 400.0..800.0, [0.9, 2.0]);
}

#[test]
fn waiting_requests_take_no_slots_under_a_limit() {
    for (work, start_s) in [
        (Work::Poll, 0.0),
        (Work::Events, 0.0),
        (Work::Poll, 10.0),
        (Work::Events, 10.0),
    ] {
        let waiting = Stream::new(OTHER, work, 60.0, start_s..25.0).with_timeout(12.0);
        let streams = [
            takes(PAGES, 20, 200.0, 0.0..8.0),
            takes(PAGES, 20, 1200.0, 8.0..25.0),
            waiting,
        ];
        let bounds = [
            ("goodput", 0.95..=ANY),
            ("p50", 1.0..=2.0),
            ("polls refused", 0.0..=0.0),
        ];
        let known: [Known<'_>; _] = [("p50", &[6, 15, 29], 1.0..=8.5)];
        assert_figures_but(&known, &served_by(8, 1.0, streams), bounds, |trace| {
            let quick = of_class(trace, PAGES, 17.0..25.0);
            [
                served(&quick, 0.25) / 3200.0,
                latency_s(&quick, 0.5) / 0.02,
                refused(&of_class(trace, OTHER, 17.0..25.0)),
            ]
        });
    }
}

/// At first they look like long polls: many at once, while the health checks are prompt.
#[test]
fn long_answers_are_limited_once_they_queue() {
    let checks = Stream::new(OTHER, Work::Waits(ServiceTime::millis(1)), 5.0, 0.0..150.0);
    let streams = [
        checks,
        takes(PAGES, 3000, 8.0, 0.0..40.0),
        takes(PAGES, 3000, 48.0, 40.0..150.0),
    ];
    let bounds = [
        ("goodput", 0.9..=ANY),
        ("p50", 1.0..=2.0),
        ("checks refused", 0.0..=0.0),
    ];
    assert_figures(&served_by(48, 60.0, streams), bounds, |trace| {
        let answers = of_class(trace, PAGES, 100.0..150.0);
        [
            served(&answers, 15.0) / 800.0,
            latency_s(&answers, 0.5) / 3.0,
            refused(&of_class(trace, OTHER, 0.0..150.0)),
        ]
    });
}

/// As a web server's static files are, beside an application.
#[test]
fn a_class_that_stays_prompt_is_not_refused_at_any_rate() {
    let work = Work::Waits(ServiceTime::millis(1));
    // Visits a second, their requests, and when they begin. Those that begin under the limit must be seen once.
    for (rate, clump, start_s) in [
        (1.0, 1, 0.0),
        (3.0, 30, 0.0),
        (300.0, 1, 0.0),
        (5000.0, 1, 0.0),
        (50.0, 1, 10.0),
    ] {
        let files = Stream::new(OTHER, work, rate, start_s..16.0).arriving(Arrivals::Clumps(clump));
        let streams = [files, pages(20.0, 0.0..6.0), pages(120.0, 6.0..16.0)];
        let bounds = [("files refused", 0.0..=0.0), ("goodput", 0.9..=ANY)];
        assert_figures(&served_by(4, 3.0, streams), bounds, |trace| {
            [
                refused(&of_class(trace, OTHER, start_s + 1.0..16.0)),
                served(&of_class(trace, PAGES, 10.0..16.0), 0.5) / 240.0,
            ]
        });
    }
}

#[test]
fn a_class_with_rare_slow_requests_is_not_cheap() {
    let work = Work::Takes(ServiceTime::two_humped(Duration::from_secs(1)));
    let streams = [(2.0, 0.0..200.0), (12.0, 200.0..400.0)]
        .map(|(rate, seconds)| Stream::new(PAGES, work, rate, seconds));
    let workload = served_by(4, 100.0, streams);
    // Two thirds is right.
    assert_figures(&workload, [("refused", 0.4..=0.92)], |trace| {
        let attempts = trace.sent(300.0..400.0);
        [refused(attempts) / attempts.len() as f64]
    });
}

#[test]
fn many_cheap_classes_share_one_budget() {
    let cheap = (1..60).map(|class| takes(class, 2, 10.0, 0.0..16.0));
    let streams = cheap.chain([pages(10.0, 0.0..6.0), pages(120.0, 6.0..16.0)]);
    assert_figures(
        &served_by(4, 3.0, streams),
        [("cheap ones served", 0.0..=0.6)],
        |trace| {
            let attempts = trace.sent(11.0..16.0).iter().copied();
            [served_share(
                &attempts.filter(|it| it.class != PAGES).collect::<Vec<_>>(),
            )]
        },
    );
}

#[test]
fn servers_that_thrash_or_have_a_queue_for_each_worker_are_protected() {
    for (discipline, goodput, median) in [
        (Discipline::Thrashing, 0.9, 2.0),
        // Throughput comes first, and only a long queue keeps all of these workers busy.
        (Discipline::PerWorkerQueues, 0.7, 6.0),
    ] {
        let workload = Workload {
            discipline,
            ..Workload::new([usual(4.0, 160.0), usual(16.0, 1200.0)])
        };
        assert_figures(
            &workload,
            [("goodput", goodput..=ANY), ("p50", 1.0..=median)],
            |trace| {
                let period = trace.between(10.0..20.0);
                [period.goodput() / 400.0, period.latency_s(0.5) / 0.02]
            },
        );
    }
}

#[test]
fn the_limit_follows_a_loss_of_workers_and_their_return() {
    let stage = |seconds, workers| Stage::new(seconds, workers, TWENTY_MS, 900.0);
    let bounds = [
        ("goodput", 0.95..=ANY),
        ("p99", 1.0..=4.0),
        ("served afterwards", 0.99..=1.0),
    ];
    assert_figures(
        &Workload::new([stage(3.0, 32), stage(9.0, 8), stage(7.0, 64)]),
        bounds,
        |trace| {
            let attempts = trace.sent(5.0..12.0);
            [
                served(attempts, 0.25) / 2800.0,
                latency_s(attempts, 0.99) / 0.02,
                served_share(trace.sent(14.0..18.0)),
            ]
        },
    );
}

#[test]
fn uneven_work_keeps_its_goodput_and_its_tail() {
    let stages = [
        Stage::new(3.0, 8, UNEVEN, 200.0),
        Stage::new(14.0, 8, UNEVEN, 1200.0),
    ];
    let bounds = [
        ("goodput", 0.9..=ANY),
        ("p50", 0.0..=2.0),
        ("p99", 0.0..=9.0),
    ];
    assert_figures(&Workload::new(stages), bounds, |trace| {
        let attempts = trace.sent(6.0..16.0);
        [
            served(attempts, 0.25) / 4000.0,
            latency_s(attempts, 0.5) / 0.02,
            latency_s(attempts, 0.99) / 0.02,
        ]
    });
}

/// Its baseline has a handful of samples, and its answers are too few for a test of their rate.
#[test]
fn one_worker_is_protected_soon_after_it_starts() {
    let streams = [
        takes(PAGES, 1000, 0.5, 0.0..15.0),
        takes(PAGES, 1000, 3.0, 15.0..120.0),
    ];
    assert_figures(
        &served_by(1, 30.0, streams),
        [("seconds to the first refusal", 0.0..=45.0)],
        |trace| {
            let first = trace.sent(0.0..120.0).iter().find(|it| it.is_refused);
            [first.map_or(ANY, |it| it.sent_s - 15.0)]
        },
    );
}

#[test]
fn a_queue_is_found_even_after_it_has_outgrown_its_clients_patience() {
    // Workers and milliseconds, and the seconds for which there were eight times as many workers.
    for (workers, millis, calm_s) in [
        (1, 40, 3.0),
        (2, 100, 0.0),
        (1, 200, 5.0),
        (4, 250, 0.0),
        (2, 60, 5.0),
    ] {
        let time = ServiceTime::millis(millis);
        let capacity = f64::from(workers) / time.mean_s();
        for (load, timeout_s) in [(2.0, 1.0), (3.2, 1.0), (6.0, 2.0)] {
            let stages = [(calm_s, 8 * workers), (60.0, workers)]
                .map(|(seconds, workers)| Stage::new(seconds, workers, time, load * capacity));
            let workload = Workload {
                timeout_s,
                ..Workload::new(stages)
            };
            let name = format!("{workers} x {millis} ms at {load}: goodput");
            assert_figures(&workload, [(&name, 0.9..=ANY)], |trace| {
                [trace.between(40.0..58.0).goodput() / capacity]
            });
        }
    }
}

/// Demand stays as it was, so only the order of the few answers tells this from slower work.
#[test]
fn a_loss_of_most_workers_is_met_within_a_few_dozen_answers() {
    for (before, after, millis, sigma) in [(8, 1, 40, 0.01), (8, 1, 40, 0.3), (16, 2, 100, 0.1)] {
        let mean = Duration::from_millis(millis);
        let time = ServiceTime::LogNormal { mean, sigma };
        let capacity = f64::from(after) / time.mean_s();
        let stages = [(3.0, before), (6.0, after)]
            .map(|(seconds, workers)| Stage::new(seconds, workers, time, 3.2 * capacity));
        let bounds = [("answers before the first refusal", 0.0..=40.0)];
        assert_figures(&Workload::new(stages), bounds, |trace| {
            let first = trace.sent(0.0..9.0).iter().find(|it| it.is_refused);
            [first.map_or(ANY, |it| (it.sent_s - 3.0) * capacity)]
        });
    }
}

/// Its silence must not make its requests pass for long polls, which no limit holds.
#[test]
fn a_buried_processor_stays_limited_while_it_answers_nothing() {
    for (cores, millis, load) in [(2, 120, 7.0), (1, 50, 10.0), (4, 300, 10.0)] {
        let time = ServiceTime::millis(millis);
        let capacity = f64::from(cores) / time.mean_s();
        let stages = [(20.0, 0.6), (30.0, load)]
            .map(|(seconds, load)| Stage::new(seconds, cores, time, load * capacity));
        let workload = Workload {
            discipline: Discipline::ProcessorSharing,
            timeout_s: 15.0,
            ..Workload::new(stages)
        };
        assert_figures(
            &workload,
            [("admitted over capacity", 0.0..=1.5)],
            |trace| {
                let attempts = trace.sent(25.0..50.0);
                [(attempts.len() as f64 - refused(attempts)) / 25.0 / capacity]
            },
        );
    }
}

#[test]
fn an_event_loop_that_answers_out_of_turn_is_counted_as_one_worker() {
    const SLOW_TO_SETTLE: &[u64] = &[
        3, 4, 7, 9, 10, 12, 13, 14, 17, 18, 19, 20, 21, 24, 28, 29, 31, 34, 40,
    ];
    for (millis, sigma) in [(20, 0.01), (5, 0.1), (100, 0.2)] {
        let mean = Duration::from_millis(millis);
        let (time, mean_s) = (ServiceTime::LogNormal { mean, sigma }, mean.as_secs_f64());
        let unit_s = (100.0 * mean_s).max(1.5);
        let stages = [(4.0, 0.5), (9.0, 3.0)]
            .map(|(units, load)| Stage::new(units * unit_s, 1, time, load / mean_s));
        let workload = Workload {
            discipline: Discipline::AnyOrder,
            timeout_s: 100.0 * mean_s,
            ..Workload::new(stages)
        };
        let bounds = [
            ("workers before the surge", 1.0..=1.0),
            ("goodput", 0.9..=ANY),
            ("p50", 1.0..=2.5),
        ];
        let known: [Known<'_>; _] = [
            ("workers before the surge", &[13, 21, 28, 32, 33], 0.0..=1.0),
            ("p50", SLOW_TO_SETTLE, 1.0..=5.6),
        ];
        assert_figures_but(&known, &workload, bounds, |trace| {
            let calm = trace.between(3.9 * unit_s..4.0 * unit_s).moments[0];
            // Random order makes a shallow staircase, so the first backlog may be long.
            let period = trace.between(9.0 * unit_s..13.0 * unit_s);
            [
                calm.decision.workers.map_or(0.0, f64::from),
                period.goodput() * mean_s,
                period.latency_s(0.5) / mean_s,
            ]
        });
    }
}

/// An autoscaler needs the figure to scale in, and must not scale in too far.
#[test]
fn a_server_that_never_queues_has_a_utilisation_that_errs_high() {
    for per_second in [0.0, 1.0, 50.0, 1000.0] {
        let stage = Stage::new(30.0, 200, TWENTY_MS, per_second);
        let bounds = [("utilisation", per_second / stage.capacity()..=0.7)];
        assert_figures(&Workload::new([stage]), bounds, |trace| {
            let last = trace.between(29.0..30.0).moments[0].decision;
            [last.utilisation().unwrap()]
        });
    }
}
