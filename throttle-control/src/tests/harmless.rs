//! Servers with workers to spare. Unprotected they serve everyone promptly, so nothing may be refused.

use fastrand::Rng;

use super::*;
use crate::simulation::{Arrivals, Discipline};

const QUICK: u32 = 0;
const OTHER: u32 = 1;

#[track_caller]
fn assert_unharmed(stages: impl IntoIterator<Item = Stage>, streams: &[Stream]) {
    assert_unharmed_but((&[], 0.0), stages, streams);
}

/// With the `known` seeds, up to `most` are refused.
#[track_caller]
fn assert_unharmed_but(
    (known, most): (&[u64], f64),
    stages: impl IntoIterator<Item = Stage>,
    streams: &[Stream],
) {
    let workload = Workload {
        streams: streams.to_vec(),
        timeout_s: 5.0,
        ..Workload::new(stages)
    };
    assert_figures_but(
        &[("refused", known, 0.0..=most)],
        &workload,
        [("refused", 0.0..=0.0)],
        |trace| [refused(trace.sent(0.0..f64::MAX))],
    );
}

fn exponential(millis: u64) -> ServiceTime {
    let mean = Duration::from_millis(millis);
    ServiceTime::Exponential { mean }
}

/// Inside TLS they share a class with the quick requests.
#[test]
fn long_polls_begin_beside_quick_requests() {
    for class in [OTHER, QUICK] {
        for (work, timeout_s) in [
            (Work::Poll, 7.0),
            (Work::Poll, 2.0),
            (Work::Waits(exponential(3000)), 30.0),
            (Work::Waits(ServiceTime::millis(4000)), 30.0),
        ] {
            let polls = Stream::new(class, work, 100.0, 4.0..20.0).with_timeout(timeout_s);
            assert_unharmed([usual(22.0, 100.0)], &[polls]);
        }
    }
}

#[test]
fn a_server_has_nothing_but_long_polls() {
    for work in [Work::Poll, Work::Events, Work::Waits(exponential(3000))] {
        for timeout_s in [2.0, 30.0] {
            let polls = Stream::new(QUICK, work, 50.0, 0.0..20.0).with_timeout(timeout_s);
            assert_unharmed([usual(20.0, 0.0)], &[polls]);
        }
    }
}

#[test]
fn a_slow_route_suddenly_gets_traffic() {
    for class in [OTHER, QUICK] {
        for time in [ServiceTime::millis(1000), exponential(1000)] {
            let reports = Stream::new(class, Work::Takes(time), 150.0, 8.0..20.0);
            assert_unharmed([Stage::new(22.0, 1000, TWENTY_MS, 50.0)], &[reports]);
        }
    }
}

#[test]
fn event_streams_pile_up() {
    for class in [OTHER, QUICK] {
        let events = Stream::new(class, Work::Events, 50.0, 3.0..13.0).with_timeout(12.0);
        assert_unharmed([usual(26.0, 100.0)], &[events]);
    }
}

#[test]
fn websockets_inside_tls_send_heartbeats() {
    for quick_until_s in [28.0, 12.0] {
        let sockets = Stream::new(QUICK, Work::Socket, 40.0, 3.0..15.0).with_timeout(15.0);
        let stages = [usual(quick_until_s, 30.0), usual(31.0 - quick_until_s, 0.0)];
        assert_unharmed(stages, &[sockets]);
    }
}

#[test]
fn the_server_pauses_and_warms_up() {
    let stages = [
        (6.0, 400, 20),
        (1.5, 0, 70),
        (1.0, 400, 70),
        (1.0, 400, 50),
        (1.0, 400, 30),
        (5.0, 400, 20),
    ];
    let stage = |(seconds, workers, millis)| {
        Stage::new(seconds, workers, ServiceTime::millis(millis), 150.0)
    };
    assert_unharmed(stages.map(stage), &[]);
}

/// Its requests lie unread meanwhile, so a long pause does get a limit.
#[test]
fn a_limit_that_a_pause_caused_goes_with_the_pause() {
    let stage = |seconds, workers| Stage::new(seconds, workers, TWENTY_MS, 150.0);
    let workload = Workload {
        kernel: Kernel::SeesReads,
        threads: 40,
        timeout_s: 5.0,
        ..Workload::new([stage(6.0, 40), stage(1.5, 0), stage(5.0, 40)])
    };
    assert_figures(
        &workload,
        [("refused after it resumed", 0.0..=0.0)],
        |trace| [refused(trace.sent(7.8..12.5))],
    );
}

#[test]
fn work_gets_slower_at_once_or_by_degrees() {
    let stage = |seconds, millis| {
        let mean = Duration::from_secs_f64(millis / 1000.0);
        Stage::new(
            seconds,
            5000,
            ServiceTime::LogNormal { mean, sigma: 0.5 },
            200.0,
        )
    };
    assert_unharmed([stage(3.0, 20.0), stage(8.0, 200.0)], &[]);
    for millis in [1000.0, 1800.0] {
        // Its first few answers happen to lie on a rising line.
        assert_unharmed_but(
            (&[38], 2100.0),
            [stage(3.0, 20.0), stage(12.0, millis)],
            &[],
        );
    }
    let slowing = (0..30).map(|second| stage(1.0, 20.0 + 6.0 * f64::from(second)));
    assert_unharmed(slowing, &[]);
}

/// While it lasts, so steep a climb cannot be told from a queue.
#[test]
fn a_limit_that_does_not_help_is_dropped() {
    let stage = |seconds, millis| Stage::new(seconds, 5000, ServiceTime::millis(millis), 200.0);
    let climb = (1..=20).map(|step| stage(0.1, 20 + 30 * step));
    let stages = [stage(3.0, 20)].into_iter().chain(climb);
    let workload = Workload {
        timeout_s: 5.0,
        ..Workload::new(stages.chain([stage(10.0, 620)]))
    };
    assert_figures(&workload, [("refused", 0.0..=0.0)], |trace| {
        [refused(trace.sent(10.5..15.0))]
    });
}

/// The same for any rate, spread and climb. The limit may come, and must be gone within a few
/// latencies, and so must the capacity that it went by.
#[test]
fn no_such_limit_stays() {
    let is_stuck = |seed| {
        let mut random = Rng::with_seed(seed);
        let sigma = [0.1, 0.4, 0.8][seed as usize % 3];
        let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
        let (per_second, climb_s) = (between(10.0, 150.0), between(0.5, 5.0));
        let (quick_s, slow_s) = (between(0.01, 0.1), between(0.7, 2.0));
        let stage = |seconds, mean_s| {
            let mean = Duration::from_secs_f64(mean_s);
            Stage::new(
                seconds,
                5000,
                ServiceTime::LogNormal { mean, sigma },
                per_second,
            )
        };
        let climb = (1..=20).map(|it| {
            stage(
                climb_s / 20.0,
                quick_s + (slow_s - quick_s) * f64::from(it) / 20.0,
            )
        });
        let stages = [stage(6.0, quick_s)].into_iter().chain(climb);
        let workload = Workload {
            timeout_s: 30.0,
            jitter_s: 0.0003,
            seed,
            ..Workload::new(stages.chain([stage(12.0 * slow_s, slow_s)]))
        };
        let trace = simulate(&workload, Settings::default());
        show(&trace, seed);
        let late = 6.0 + climb_s + 8.0 * slow_s..f64::MAX;
        let seems_overloaded = refused(trace.sent(0.0..late.start)) > 0.0
            && trace.between(late.clone()).moments[0].decision.load > 2.0;
        (refused(trace.sent(late)) > 0.0 || seems_overloaded).then_some(seed)
    };
    assert_only_known(
        each_seed(0..300, is_stuck).into_iter().flatten(),
        &[29, 52, 133, 161, 253, 259, 263, 278],
    );
}

#[test]
fn a_large_burst_is_left_to_drain() {
    let burst = Stage {
        burst: 150,
        ..usual(3.0, 200.0)
    };
    assert_unharmed([usual(4.0, 200.0), burst, burst], &[]);
}

#[test]
fn a_slow_answer_is_not_the_wait_of_the_burst_that_follows_it() {
    for (millis, gap_s) in [(1400, 0.01), (1400, 0.1), (3000, 0.05)] {
        let once = |class, millis, count, at_s| {
            Stream::new(
                class,
                Work::Takes(ServiceTime::millis(millis)),
                0.0,
                at_s..12.0,
            )
            .arriving(Arrivals::Burst(count))
        };
        let slow_at_s = 8.0 - gap_s - millis as f64 / 1000.0;
        let workload = Workload {
            streams: vec![
                Stream::new(OTHER, Work::Takes(ServiceTime::millis(100)), 5.0, 0.0..4.0),
                once(OTHER, millis, 1, slow_at_s),
                once(QUICK, 20, 100, 8.0),
            ],
            kernel: Kernel::SeesReads,
            threads: 8,
            timeout_s: 5.0,
            ..Workload::new([usual(12.0, 100.0)])
        };
        assert_figures(&workload, [("refused", 0.0..=0.0)], |trace| {
            [refused(trace.sent(0.0..12.0))]
        });
    }
}

/// A mix of routes, waiting requests and a pause, on a server of any kind at up to 70% load.
fn any_workload(seed: u64) -> Workload {
    let mut random = Rng::with_seed(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
    let (workers, mean_s) = (between(1.0, 200.0) as u32, between(0.005, 0.5));
    let load = between(0.1, 0.7);
    let seconds = (3000.0 * mean_s / f64::from(workers))
        .max(15.0)
        .max(40.0 * mean_s);
    let mut streams = Vec::new();
    let routes = 1 + seed as u32 % 4;
    for route in 0..routes {
        let mean = Duration::from_secs_f64(mean_s * between(0.3, 10.0));
        let sigma = between(0.02, 1.0);
        let per_second = load * f64::from(workers) / f64::from(routes) / mean.as_secs_f64();
        let start_s = if route == 0 {
            0.0
        } else {
            seconds * between(0.01, 0.6)
        };
        let work = Work::Takes(ServiceTime::LogNormal { mean, sigma });
        streams.push(Stream::new(route, work, per_second, start_s..seconds));
    }
    let waiting = [
        Work::Poll,
        Work::Events,
        Work::Socket,
        Work::Waits(exponential(5000)),
    ];
    if let Some(&work) = waiting.get(seed as usize / 4 % 5) {
        let start_s = seconds * between(0.01, 0.6);
        let stream = Stream::new(routes, work, between(1.0, 60.0), start_s..start_s + 30.0);
        streams.push(stream.with_timeout(between(2.0, 30.0)));
    }
    // Inside TLS there is one class.
    if seed.is_multiple_of(3) {
        for stream in &mut streams {
            stream.class = 0;
        }
    }
    let stage = |seconds, workers| Stage::new(seconds, workers, TWENTY_MS, 0.0);
    let pause = stage(mean_s * between(0.1, 5.0), 0);
    Workload {
        streams,
        discipline: [
            Discipline::Fifo,
            Discipline::ProcessorSharing,
            Discipline::Thrashing,
            Discipline::PerWorkerQueues,
            Discipline::AnyOrder,
        ][seed as usize / 20 % 5],
        timeout_s: 1000.0 * mean_s,
        jitter_s: 0.0002,
        seed,
        ..Workload::new([
            stage(0.7 * seconds, workers),
            pause,
            stage(0.3 * seconds, workers),
        ])
    }
}

#[test]
fn nothing_is_refused_that_would_have_been_served_promptly() {
    let (mut prompt, mut harmed) = (0, Vec::new());
    for seed in 0..500 {
        let workload = any_workload(seed);
        let protected = simulate(&workload, Settings::default());
        show(&protected, seed);
        if refused(protected.sent(0.0..f64::MAX)) == 0.0 {
            prompt += 1;
            continue;
        }
        // Prompt: 99 requests in 100 take less than ten times their work.
        let slowdown = simulate(&workload, UNPROTECTED)
            .between(0.0..f64::MAX)
            .slowdown(0.99);
        if slowdown < 10.0 {
            harmed.push((seed, 1.0 - protected.between(0.0..f64::MAX).refused_share()));
        }
    }
    println!("{prompt} workloads had nothing refused");
    // Their floors are of the share that is admitted.
    assert_floors(
        &harmed,
        &[
            (234, 0.35),
            (313, 0.2),
            (355, 0.75),
            (413, 0.45),
            (455, 0.2),
        ],
    );
    assert!(prompt >= 450);
}
