//! Sharing in virtual time, on the [`model`](super::model).

use throttle_common::admission::layout::budgets::{Pool, STANDINGS};
use throttle_common::admission::layout::rules::priority::{HIGH, LOW, NORMAL};

use super::model::{Group, Model, Visit};
use super::*;
use crate::TICK;

const WORKERS: usize = 8;
const WARM_UP_S: f64 = 3.0;
const MEASURED_S: f64 = 10.0;
const WINDOWS: usize = 5;
const ADAPTIVE: Limit = Limit {
    target: 11.0,
    harmless: 300.0,
    hard: 1e9,
    workers: Some(WORKERS as f64),
    answers_per_second: f64::INFINITY,
};

/// Principals that together offer `load` times capacity, in single requests.
#[derive(Clone, Copy)]
struct Crowd {
    principals: usize,
    load: f64,
    weight: f64,
    priority: u8,
}

fn group(principals: usize, load: f64) -> Crowd {
    Crowd {
        principals,
        load,
        weight: 1.0,
        priority: NORMAL,
    }
}

/// The part of capacity that each group gets.
fn shares<const N: usize>(capacity: f64, limit: Limit, groups: [Crowd; N]) -> [f64; N] {
    let windows = windows(capacity, limit, groups, 5);
    std::array::from_fn(|group| windows.iter().map(|it| it[group]).sum::<f64>() / WINDOWS as f64)
}

/// The same in each part of the measured time.
fn windows<const N: usize>(
    capacity: f64,
    limit: Limit,
    groups: [Crowd; N],
    seed: u64,
) -> [[f64; N]; WINDOWS] {
    let window_s = MEASURED_S / WINDOWS as f64;
    let groups = groups.map(|it| Group {
        weight: it.weight,
        priority: it.priority,
        ..Group::new(it.principals, it.load * capacity, WORKERS as f64 / capacity)
    });
    let seconds = WARM_UP_S + MEASURED_S;
    let model = Model::run((WORKERS, capacity), limit, &groups, seconds, seed);
    let mut served = [[0.0; N]; WINDOWS];
    for visit in model.visits.iter().filter(|it| it.began_s >= WARM_UP_S) {
        served[((visit.began_s - WARM_UP_S) / window_s) as usize][visit.group] +=
            visit.served as f64 / capacity / window_s;
    }
    served
}

/// What one group saw after the warm-up.
#[derive(Debug)]
struct Seen {
    /// The parts of the workers' time that went to it, and to its whole visits.
    busy: f64,
    useful: f64,
    /// The part of its visits that were whole, and their median length.
    whole: f64,
    median_s: f64,
}

/// Under the limit that a controller finds for a server whose mean request takes `work_s`.
fn serve<const N: usize>(
    (workers, work_s): (usize, f64),
    groups: [Group; N],
    seed: u64,
) -> [Seen; N] {
    let (workers_f, capacity) = (workers as f64, workers as f64 / work_s);
    let limit = Limit {
        target: 1.25 * workers_f + 3.0,
        harmless: workers_f + 0.75 * capacity,
        hard: 1e9,
        workers: Some(workers_f),
        answers_per_second: capacity,
    };
    serve_under(limit, (workers, capacity), groups, seed)
}

fn serve_under<const N: usize>(
    limit: Limit,
    server: (usize, f64),
    groups: [Group; N],
    seed: u64,
) -> [Seen; N] {
    let seconds = 2.0 * MEASURED_S;
    let model = Model::run(server, limit, &groups, WARM_UP_S + seconds, seed);
    std::array::from_fn(|group| {
        let is_measured = |it: &&Visit| it.group == group && it.began_s >= WARM_UP_S;
        let all: Vec<_> = model.visits.iter().filter(is_measured).copied().collect();
        let mut whole: Vec<_> = all.iter().filter(|it| it.refused == 0).copied().collect();
        whole.sort_by(|a, b| a.lasted_s.total_cmp(&b.lasted_s));
        let part = |visits: &[Visit]| {
            let answers: usize = visits.iter().map(|it| it.served).sum();
            answers as f64 * groups[group].work_s / seconds / server.0 as f64
        };
        Seen {
            busy: part(&all),
            useful: part(&whole),
            whole: whole.len() as f64 / all.len() as f64,
            median_s: whole
                .get(whole.len() / 2)
                .map_or(f64::NAN, |it| it.lasted_s),
        }
    })
}

/// Visitors who offer `load` times what four workers do at 20 ms each.
fn pages(load: f64, first: usize, then: usize) -> Group {
    Group {
        first,
        then,
        ..Group::new(1000, load * 200.0 / (first + then) as f64, 0.02)
    }
}

const SMALL: (usize, f64) = (4, 0.02);

#[track_caller]
fn assert_near<const N: usize>(found: [f64; N], wanted: [f64; N], tolerance: f64) {
    let is_near = |(found, wanted): (&f64, f64)| (found - wanted).abs() <= tolerance;
    assert!(found.iter().zip(wanted).all(is_near), "{found:?}");
}

#[test]
fn the_quiet_are_spared_and_the_rest_is_lent_out() {
    let found = shares(400.0, ADAPTIVE, [group(4, 0.3), group(1, 3.0)]);
    assert_near(found, [0.3, 0.7], 0.02);
}

#[test]
fn asking_for_more_gets_a_backlogged_principal_little_more() {
    let found = shares(400.0, ADAPTIVE, [group(1, 0.8), group(1, 8.0)]);
    assert_near(found, [0.5, 0.5], 0.08);
}

#[test]
fn backlogged_principals_share_by_weight() {
    let heavy = Crowd {
        weight: 3.0,
        ..group(1, 1.5)
    };
    let found = shares(400.0, ADAPTIVE, [heavy, group(1, 1.5)]);
    assert_near(found, [0.75, 0.25], 0.06);
}

#[test]
fn shares_do_not_swing_from_one_moment_to_the_next() {
    for (capacity, weight, seed) in [
        (400.0, 3.0, 1),
        (200.0, 3.0, 2),
        (3000.0, 3.0, 3),
        (3000.0, 9.0, 4),
    ] {
        let heavy = Crowd {
            weight,
            ..group(1, 1.5)
        };
        let found = windows(capacity, ADAPTIVE, [heavy, group(1, 1.5)], seed);
        assert_near(
            found.map(|it| it[0]),
            [weight / (weight + 1.0); WINDOWS],
            0.12,
        );
    }
}

#[test]
fn a_hundred_thousand_quiet_sources_are_spared_beside_a_few_loud_ones() {
    let found = shares(20_000.0, ADAPTIVE, [group(100_000, 0.6), group(10, 2.0)]);
    assert_near(found, [0.6, 0.4], 0.02);
}

#[test]
fn a_crowd_that_alone_exceeds_capacity_leaves_a_loud_source_next_to_nothing() {
    let found = shares(10_000.0, ADAPTIVE, [group(100_000, 1.5), group(1, 2.0)]);
    assert_near(found, [1.0, 0.0], 0.05);
}

#[test]
fn the_lowest_priority_is_refused_first() {
    let with = |priority, group| Crowd { priority, ..group };
    let groups = [
        with(HIGH, group(1, 0.6)),
        group(20, 3.0),
        with(LOW, group(20, 1.0)),
    ];
    assert_near(shares(400.0, ADAPTIVE, groups), [0.6, 0.4, 0.0], 0.03);
}

#[test]
fn a_fixed_limit_keeps_slots_for_the_quiet() {
    let fixed = Limit {
        target: 16.0,
        hard: 16.0,
        ..ADAPTIVE
    };
    let found = shares(400.0, fixed, [group(4, 0.3), group(1, 3.0)]);
    assert_near(found, [0.3, 0.7], 0.02);
}

#[test]
fn most_of_an_overloaded_servers_work_is_whole_visits() {
    for (load, first, then, connections, round_trip_s) in [
        (2.0, 10, 0, 10, 0.002),
        (3.0, 5, 0, 5, 0.002),
        (3.0, 1, 12, 12, 0.002),
        (3.0, 1, 30, 6, 0.05),
        (3.0, 1, 40, 40, 0.1),
    ] {
        for seed in 0..3 {
            let visitors = Group {
                connections,
                round_trip_s,
                ..pages(load, first, then)
            };
            // The controller lengthens the queue while workers idle, here to a round trip.
            let limit = Limit {
                target: 12.0 + 200.0 * round_trip_s,
                harmless: 154.0,
                workers: Some(4.0),
                ..ADAPTIVE
            };
            let [seen] = serve_under(limit, (4, 200.0), [visitors], seed);
            let case = format!("{load}x of {first} and {then}: {seen:?}");
            assert!(seen.useful > 0.8 && seen.median_s < 1.5, "{case}");
        }
    }
}

#[test]
fn visitors_who_return_soon_are_served_wholly_too() {
    for addresses in [300, 100, 50] {
        for visitors in [pages(3.0, 1, 12), pages(2.0, 10, 0), pages(3.0, 1, 30)] {
            let [seen] = serve(
                SMALL,
                [Group {
                    addresses,
                    ..visitors
                }],
                1,
            );
            assert!(seen.useful > 0.7, "{addresses}: {seen:?}");
        }
    }
}

#[test]
fn a_fixed_limit_keeps_room_for_visits_but_not_from_workers() {
    let fixed = |slots| Limit {
        target: slots,
        harmless: slots,
        hard: slots,
        workers: Some(4.0),
        answers_per_second: f64::INFINITY,
    };
    let [visitors] = serve_under(fixed(64.0), (4, 200.0), [pages(3.0, 1, 12)], 1);
    assert!(visitors.useful > 0.75, "{visitors:?}");
    let [crowd] = serve_under(fixed(5.0), (4, 200.0), [Group::new(300, 600.0, 0.02)], 1);
    assert!(crowd.busy > 0.95, "{crowd:?}");
}

#[test]
fn a_crowd_that_asks_steadily_gets_no_longer_queue() {
    for addresses in [1, 20, 200, 1000] {
        let [seen] = serve((8, 0.02), [Group::new(addresses, 1200.0, 0.02)], 1);
        // The limit of 13 on 8 workers is 33 ms.
        assert!(
            seen.busy > 0.98 && seen.median_s < 0.035,
            "{addresses}: {seen:?}"
        );
    }
}

#[test]
fn pausing_between_bursts_gains_no_more_than_a_share() {
    let bursts = Group {
        first: 150,
        ..Group::new(1, 1.0, 0.02)
    };
    let [bursts, steady] = serve(SMALL, [bursts, Group::new(4, 400.0, 0.02)], 1);
    assert!(
        bursts.busy < 0.25 && steady.busy > 0.7,
        "{bursts:?} {steady:?}"
    );
}

#[test]
fn a_better_priority_comes_before_any_visit() {
    let important = Group {
        priority: HIGH,
        ..Group::new(500, 100.0, 0.02)
    };
    let [important, visitors] = serve(SMALL, [important, pages(3.0, 1, 30)], 1);
    assert!(
        important.whole > 0.99 && visitors.useful > 0.35,
        "{important:?} {visitors:?}"
    );
}

#[test]
fn visitors_are_served_beside_a_greedy_job() {
    let job = Group {
        loops: 200,
        ..Group::new(1, 0.0, 0.02)
    };
    for visitors in [pages(0.2, 1, 0), pages(0.3, 1, 12), pages(0.3, 10, 0)] {
        let [visitors, job] = serve(SMALL, [visitors, job], 1);
        assert!(
            visitors.whole > 0.98 && visitors.busy + job.busy > 0.97,
            "{visitors:?} {job:?}"
        );
    }
}

#[test]
fn on_a_slow_server_a_visit_is_admitted_only_if_all_of_it_fits_in_time() {
    for (workers, capacity) in [(2, 12.0), (3, 13.0), (4, 15.0)] {
        let work_s = workers as f64 / capacity;
        let harmless = workers as f64 + 0.75 * capacity;
        let limit = Limit {
            target: harmless,
            harmless,
            workers: Some(workers as f64),
            ..ADAPTIVE
        };
        for seed in 0..3 {
            let clumps = Group {
                first: 5,
                ..Group::new(1000, 2.5 * capacity / 5.0, work_s)
            };
            let [seen] = serve_under(limit, (workers, capacity), [clumps], seed);
            assert!(
                seen.useful > 0.85 && seen.median_s < work_s + 0.75,
                "{workers}: {seen:?}"
            );
        }
    }
}

#[test]
fn slow_calls_on_one_endpoint_are_charged_what_they_take() {
    for (workers, light_s, heavy_s, light_addresses) in [
        (8, 0.005, 0.4, 4),
        (8, 0.005, 0.4, 1),
        (4, 0.02, 0.2, 2),
        (1, 0.002, 0.05, 2),
    ] {
        for seed in 0..3 {
            // One asks for an eighth of the workers, and the other for twice all of them.
            let light = Group::new(light_addresses, workers as f64 / 8.0 / light_s, light_s);
            let heavy = Group::new(1, 2.0 * workers as f64 / heavy_s, heavy_s);
            let mean_s = workers as f64 / (light.per_second + heavy.per_second / 2.3);
            let [light, heavy] = serve((workers, mean_s), [light, heavy], seed);
            assert!(
                light.whole > 0.97 && light.busy + heavy.busy > 0.85,
                "{workers}: {light:?} {heavy:?}"
            );
        }
    }
}

#[test]
fn slow_calls_are_told_from_quick_ones_behind_a_queue_that_stands() {
    let long = Limit {
        target: 72.0,
        ..ADAPTIVE
    };
    let groups = [Group::new(4, 200.0, 0.005), Group::new(1, 40.0, 0.4)];
    let [light, heavy] = serve_under(long, (WORKERS, 217.0), groups, 1);
    assert!(light.whole > 0.95, "{light:?} {heavy:?}");
}

/// As a limit begins, all that was offered has been admitted, so every rank seems to fit.
#[test]
fn light_requests_that_outrun_the_server_get_no_more_room_than_it_answers_in_time() {
    let first = usize::from(NORMAL) * STANDINGS;
    let (quiet, over) = (first + demand::QUIET, first + demand::OVER_SHARE);
    for (light_per_second, heavy_work) in [(200, 7), (200, 50), (2000, 100)] {
        let pool = Pool::default();
        for (rank, requests, work) in [(quiet, light_per_second, 1), (over, 5, heavy_work)] {
            let rank = &pool.ranks[rank];
            rank.offered.store(requests);
            rank.offered_work_milli.store(1000 * requests * work);
            rank.admitted_work_milli.store(1000 * requests * work);
        }
        let mut demand = Demand::default();
        demand.update(&RankCounts::read(&pool), Duration::from_secs(1));
        let limit = Limit {
            target: 30.0,
            harmless: 30.0,
            answers_per_second: 70.0,
            ..ADAPTIVE
        };
        let room =
            f64::from(ceilings(limit, &demand, &Visits::default(), true)[quiet]) - limit.target;
        assert!(
            room >= limit.target && room < limit.answers_per_second,
            "{room}"
        );
    }
}

#[test]
fn a_burst_that_retries_as_told_is_nearly_all_served() {
    for seed in 0..5 {
        let job = Group {
            until_s: 1.0,
            retries: 2,
            ..Group::new(1, 300.0, 0.05)
        };
        let limit = Limit {
            target: 4.0,
            hard: 4.0,
            ..ADAPTIVE
        };
        let visits = Model::run((2, 40.0), limit, &[job], 1.0, seed).visits;
        let lost = visits.iter().filter(|it| it.served == 0).count();
        let last_s = visits.iter().map(|it| it.lasted_s).fold(0.0, f64::max);
        assert!(
            lost <= visits.len() / 20 && last_s < 30.0,
            "{lost} lost, {last_s} s"
        );
    }
}

#[test]
fn a_level_is_entered_after_a_moment_and_left_one_step_at_a_time() {
    let thresholds = [1.0, 2.0].map(|enter| Threshold {
        enter,
        leave: enter * 0.7,
        hold: Duration::from_secs(2),
    });
    let mut levels = Levels::default();
    for (load, ticks, wanted) in [
        (5.0, 5, 0),
        (0.1, 1, 0),
        (5.0, 10, 2),
        (1.5, 100, 2),
        (0.1, 40, 1),
        (0.1, 39, 1),
        (0.1, 1, 0),
    ] {
        for _ in 0..ticks {
            levels.update(&thresholds, load, TICK);
        }
        assert_eq!(levels.current(), wanted, "after {ticks} ticks at {load}");
    }
}

#[test]
fn each_signal_is_given_once_in_an_episode() {
    let mut signals = Signals::default();
    let flicker = [(1.2, true, 2), (0.5, false, 20)].repeat(5);
    let episode = [&[(0.9, false, 20)], &flicker[..], &[(0.5, false, 60)]].concat();
    let mut heard = Vec::new();
    for (load, refused, ticks) in episode {
        for _ in 0..ticks {
            heard.extend(signals.update(load, 0.8, refused, false, TICK));
        }
    }
    assert_eq!(
        heard,
        [Signal::SoftLimit, Signal::Shedding, Signal::Recovered]
    );
}
