//! Sharing in virtual time, against a model of the programs and of a server with eight workers.

use std::collections::VecDeque;

use throttle_common::admission::debt::Debt;
use throttle_common::admission::layout::budgets::{RANKS, Standing, rank};
use throttle_common::admission::layout::rules::priority::{HIGH, LOW, NORMAL};

use super::*;

const TICK: Duration = Duration::from_millis(50);
const WORKERS: usize = 8;
const WARM_UP_S: f64 = 3.0;
const MEASURED_S: f64 = 10.0;
const WINDOWS: usize = 5;
const ADAPTIVE: Limit = Limit {
    target: 11.0,
    hard: 1e9,
};

/// Principals that together offer `load` times capacity.
#[derive(Clone, Copy)]
struct Group {
    principals: usize,
    load: f64,
    weight: f64,
    priority: u8,
}

fn group(principals: usize, load: f64) -> Group {
    Group {
        principals,
        load,
        weight: 1.0,
        priority: NORMAL,
    }
}

#[derive(Default)]
struct Pool {
    demand: Demand,
    fair_rate: FairRate,
    signals: Signals,
    counts: RankCounts,
    ceilings: [u32; RANKS],
    /// When each request in flight ends, earliest first.
    ends: VecDeque<f64>,
}

impl Pool {
    fn tick(&mut self, limit: Limit) {
        let counts = std::mem::take(&mut self.counts);
        let refused = counts.offered != counts.admitted;
        self.signals.update(0.0, 1.0, refused, false, TICK);
        let shedding = self.signals.shedding();
        self.demand.update(&counts, TICK);
        self.fair_rate.update(&counts, &self.demand, shedding, TICK);
        self.ceilings = ceilings(limit, &self.demand, shedding);
    }

    fn offer(&mut self, now: f64, work_s: f64, group: Group, owed: &mut Debt) -> bool {
        while self.ends.pop_front_if(|end| *end <= now).is_some() {}
        let cost = self.fair_rate.unit_debt().as_secs_f64() / group.weight;
        let most = self.fair_rate.share_debt().as_secs_f64();
        let (now_ns, most_ns) = ((now * 1e9) as u64, (most * 1e9) as u64);
        let debt = (owed.at(now_ns, most_ns) as f64 / 1e9).min(most + cost);
        let standing = match debt {
            _ if debt <= self.fair_rate.quiet_debt().as_secs_f64() => Standing::Quiet,
            _ if debt <= most => Standing::AtShare,
            _ => Standing::OverShare,
        };
        let rank = rank(group.priority, standing);
        self.counts.offered[rank] += 1;
        if self.ends.len() >= self.ceilings[rank] as usize {
            return false;
        }
        self.counts.admitted[rank] += 1;
        if standing != Standing::OverShare {
            *owed = Debt::new(((debt + cost) * 1e9) as u64, now_ns, most_ns);
        }
        let ahead = self.ends.len().checked_sub(WORKERS);
        (self.ends).push_back(ahead.map_or(now, |index| self.ends[index]) + work_s);
        true
    }
}

/// The part of capacity that each group gets.
fn shares<const N: usize>(capacity: f64, limit: Limit, groups: [Group; N]) -> [f64; N] {
    let windows = windows(capacity, limit, groups, 5);
    std::array::from_fn(|group| windows.iter().map(|it| it[group]).sum::<f64>() / WINDOWS as f64)
}

/// The same in each part of the measured time.
fn windows<const N: usize>(
    capacity: f64,
    limit: Limit,
    groups: [Group; N],
    seed: u64,
) -> [[f64; N]; WINDOWS] {
    let window_s = MEASURED_S / WINDOWS as f64;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut debts = groups.map(|group| vec![Debt(0); group.principals]);
    let load: f64 = groups.iter().map(|group| group.load).sum();
    let (mut pool, mut served) = (Pool::default(), [[0.0; N]; WINDOWS]);
    let (mut now, mut next_tick) = (0.0, 0.0);
    while now < WARM_UP_S + MEASURED_S {
        while next_tick <= now {
            pool.tick(limit);
            next_tick += TICK.as_secs_f64();
        }
        let mut pick = random.f64() * load;
        let index = groups.iter().position(|group| {
            pick -= group.load;
            pick <= 0.0
        });
        let index = index.unwrap_or_default();
        let owed = &mut debts[index][random.usize(..groups[index].principals)];
        if pool.offer(now, WORKERS as f64 / capacity, groups[index], owed) && now >= WARM_UP_S {
            served[((now - WARM_UP_S) / window_s) as usize][index] += 1.0 / capacity / window_s;
        }
        now -= (1.0 - random.f64()).ln() / (load * capacity);
    }
    served
}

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
    let heavy = Group {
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
        let heavy = Group {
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
    let with = |priority, group| Group { priority, ..group };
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
    };
    let found = shares(400.0, fixed, [group(4, 0.3), group(1, 3.0)]);
    assert_near(found, [0.3, 0.7], 0.02);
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
