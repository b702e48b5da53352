//! Overloads that come and go, and servers that change under them.

use std::collections::VecDeque;

use super::*;
use crate::{Outcome, Slots, TICK, simulation::Arrivals};

#[test]
fn a_surge_is_in_hand_before_anyone_has_waited_too_long() {
    for trace in traces([usual(2.0, 200.0), usual(10.0, 1200.0)]) {
        assert_within(
            trace.between(0.0..12.0).latency_s(1.0),
            ..1.25,
            "the longest latency",
        );
        assert_protected(trace.between(4.0..12.0), usual(0.0, 0.0));
    }
}

#[test]
fn the_first_request_may_be_part_of_an_overload() {
    for trace in traces([usual(14.0, 1200.0)]) {
        assert_protected(trace.between(3.0..14.0), usual(0.0, 0.0));
    }
}

#[test]
fn a_baseline_learned_from_a_first_burst_is_not_believed() {
    for burst in [40, 100, 200] {
        for calm_s in [0.3, 0.6, 1.0, 2.0] {
            let first = Stage {
                burst,
                ..usual(calm_s, 200.0)
            };
            for trace in traces([first, usual(10.0, 1200.0)]) {
                assert_protected(trace.between(calm_s + 3.0..calm_s + 10.0), first);
            }
        }
    }
}

#[test]
fn quick_errors_do_not_hide_a_queue() {
    let (mut slots, mut queue) = (Slots::new(Settings::default()), VecDeque::new());
    let is_limited_at = |tick: u32| {
        for step in 0..10 {
            let now = TICK * tick + TICK / 10 * step;
            // One worker takes 5 ms. From the third second on it is offered three times that.
            if let Some(ticket) = queue.pop_front() {
                slots.end(ticket, Outcome::Answered, now);
            }
            let (requests, errors) = if tick < 60 { (step % 2, 0) } else { (3, 2) };
            queue.extend((0..requests).filter_map(|_| slots.admit(0, now)));
            for ticket in (0..errors)
                .filter_map(|_| slots.admit(0, now))
                .collect::<Vec<_>>()
            {
                slots.end(ticket, Outcome::Failed, now + Duration::from_micros(200));
            }
        }
        slots.tick(TICK * (tick + 1), None).limit.is_some()
    };
    let first = (0..200).position(is_limited_at).unwrap();
    assert_within(first as f64, 60.0..80.0, "the first tick with a limit");
}

#[test]
fn two_workers_get_a_shorter_queue() {
    let small = |seconds, per_second| Stage::new(seconds, 2, TWENTY_MS, per_second);
    for trace in traces([small(3.0, 40.0), small(12.0, 300.0)]) {
        assert_protected(trace.between(6.0..15.0), small(0.0, 0.0));
    }
}

#[test]
fn the_limit_follows_capacity_down() {
    for per_second in [900.0, 3000.0] {
        let before = Stage::new(3.0, 32, TWENTY_MS, per_second);
        for trace in traces([before, usual(9.0, per_second)]) {
            assert_protected(trace.between(5.0..12.0), usual(0.0, 0.0));
        }
    }
}

#[test]
fn more_workers_end_the_refusals() {
    let grown = Stage::new(6.0, 64, TWENTY_MS, 1200.0);
    for trace in traces([usual(2.0, 200.0), usual(4.0, 1200.0), grown]) {
        assert_within(trace.between(7.0..12.0).refused_share(), ..0.002, "refused");
        assert_never_limited(trace.between(10.0..12.0));
    }
}

#[test]
fn the_limit_lifts_within_a_second_of_the_end() {
    for trace in traces([usual(2.0, 200.0), usual(5.0, 1200.0), usual(6.0, 240.0)]) {
        assert_never_limited(trace.between(7.8..13.0));
    }
}

#[test]
fn uneven_work_is_left_alone_below_capacity() {
    for trace in traces([Stage::new(60.0, 8, UNEVEN, 270.0)]) {
        assert_never_limited(trace.between(0.0..60.0));
    }
}

#[test]
fn uneven_work_is_protected_above_it() {
    for trace in traces([
        Stage::new(3.0, 8, UNEVEN, 200.0),
        Stage::new(13.0, 8, UNEVEN, 1200.0),
    ]) {
        let period = trace.between(6.0..16.0);
        assert_within(period.useful_workers() / 8.0, 0.93.., "work done");
        assert_within(period.latency_s(0.5) / UNEVEN.median_s(), ..2.0, "p50");
    }
}

#[test]
fn work_may_get_slower_or_faster_during_an_overload() {
    for millis in [5, 14, 28, 60] {
        let changed = Stage::new(25.0, 8, ServiceTime::millis(millis), 3000.0);
        for trace in traces([usual(2.0, 200.0), usual(3.0, 3000.0), changed]) {
            assert_protected(trace.between(9.0..30.0), changed);
        }
    }
}

#[test]
fn slower_work_may_be_what_causes_the_overload() {
    let slower = Stage::new(15.0, 8, ServiceTime::millis(60), 300.0);
    for trace in traces([usual(3.0, 300.0), slower]) {
        assert_protected(trace.between(10.0..18.0), slower);
    }
}

#[test]
fn looping_clients_are_limited_only_if_they_would_wait_too_long() {
    let stage = |seconds, per_second| Stage::new(seconds, 4, ServiceTime::millis(40), per_second);
    for (looping_clients, is_too_many) in [
        (32, false),
        (64, false),
        (75, false),
        (150, true),
        (400, true),
    ] {
        let crowd = Stage {
            looping_clients,
            ..stage(21.0, 0.0)
        };
        let workload = Workload {
            timeout_s: 10.0,
            ..Workload::new([stage(3.0, 30.0), crowd])
        };
        let refusals = if is_too_many {
            1.0..=f64::INFINITY
        } else {
            0.0..=0.0
        };
        let bounds = [
            ("goodput", 0.9..=1.05),
            ("p50", 0.0..=0.8),
            ("refused", refusals),
        ];
        assert_figures(&workload, bounds, |trace| {
            let period = trace.between(12.0..24.0);
            [
                period.goodput() / 100.0,
                period.latency_s(0.5),
                refused(trace.sent(0.0..24.0)),
            ]
        });
    }
}

/// Refused, they ask again at once, which must not pass for demand.
#[test]
fn a_job_that_outlasts_a_surge_is_let_go() {
    let stage = |seconds, per_second| Stage::new(seconds, 4, ServiceTime::millis(40), per_second);
    let job = Stream::new(0, Work::Takes(ServiceTime::millis(40)), 0.0, 2.0..40.0)
        .arriving(Arrivals::Clients(32));
    let workload = Workload {
        streams: vec![job],
        timeout_s: 10.0,
        retry_delay_s: 0.01,
        ..Workload::new([stage(6.0, 10.0), stage(8.0, 3000.0), stage(26.0, 10.0)])
    };
    let bounds = [
        ("refused in the surge", 1.0..=f64::INFINITY),
        ("refused afterwards", 0.0..=0.0),
    ];
    assert_figures(&workload, bounds, |trace| {
        [
            refused(trace.sent(6.0..14.0)),
            refused(trace.sent(28.0..40.0)),
        ]
    });
}

#[test]
fn a_queue_is_kept_shorter_once_clients_have_shown_less_patience() {
    let stages = [
        usual(2.0, 200.0),
        usual(4.0, 600.0),
        usual(4.0, 200.0),
        usual(4.0, 600.0),
    ];
    let workload = Workload {
        timeout_s: 0.4,
        ..Workload::new(stages)
    };
    assert_figures(
        &workload,
        [("timeouts in the second surge", 0.0..=0.07)],
        |trace| {
            let attempts = trace.sent(10.0..13.0);
            let lost = attempts
                .iter()
                .filter(|it| !it.is_refused && it.latency_s.is_infinite());
            [lost.count() as f64 / attempts.len() as f64]
        },
    );
}

#[test]
fn looping_clients_with_workers_to_spare_are_left_alone() {
    let fast = Stage {
        looping_clients: 50,
        ..Stage::new(3.0, 200, ServiceTime::millis(10), 0.0)
    };
    for trace in traces([fast, Stage::new(10.0, 200, ServiceTime::millis(50), 0.0)]) {
        assert_never_limited(trace.between(0.0..13.0));
    }
}

#[test]
fn a_backlog_that_clients_gave_up_on_is_outlasted() {
    for trace in traces([usual(2.0, 200.0), usual(20.0, 8000.0)]) {
        assert_protected(trace.between(10.0..22.0), usual(0.0, 0.0));
    }
}

#[test]
fn a_jittery_machine_keeps_its_goodput() {
    let pause = Stage::new(0.015, 0, TWENTY_MS, 1200.0);
    let jitter = [usual(0.6, 1200.0), pause].repeat(30);
    for trace in traces([vec![usual(2.0, 200.0)], jitter].concat()) {
        let period = trace.between(4.0..20.0);
        assert_within(period.goodput() / 400.0, 0.95.., "goodput");
        assert_within(period.latency_s(0.5) / 0.02, ..1.7, "p50");
    }
}
