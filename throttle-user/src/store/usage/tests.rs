use jiff::SignedDuration;
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::api::usage::Period;

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn counts(requests: u64) -> UsageCounts {
    UsageCounts {
        requests,
        cost: requests * 10,
        bytes: requests * 1000,
        refused: requests * 2,
    }
}

fn reading(meter: u32, tenant: &str, requests: u64) -> Reading {
    Reading {
        meter,
        tenant: tenant.into(),
        service: "api".into(),
        counts: counts(requests),
    }
}

fn open(dir: &TempDir, instance: u64) -> Ledger {
    let ledger = Ledger::open(dir.path(), instance).unwrap();
    // These tests commit thousands of times, and none cuts the power.
    ledger
        .database
        .execute_batch("PRAGMA synchronous = OFF")
        .unwrap();
    ledger
}

fn summary(dir: &TempDir, query: &Query) -> Vec<String> {
    let rows = read(dir.path(), query).unwrap();
    let line = |row: &Row| format!("{} {} {}", row.period, row.tenant, row.counts.requests);
    rows.iter().map(line).collect()
}

#[test]
fn growth_is_booked_under_the_hour_day_and_month_of_its_reading() {
    let dir = TempDir::new().unwrap();
    let mut ledger = open(&dir, 1);
    for (time, gold, free) in [
        ("2026-01-31T22:10:00Z", 5, 0),
        ("2026-01-31T23:59:59Z", 7, 1),
        ("2026-02-01T00:00:00Z", 17, 1),
    ] {
        let readings = [reading(1, "gold", gold), reading(2, "free", free)];
        ledger.record(at(time), &readings).unwrap();
    }
    assert_eq!(
        summary(&dir, &Query::all(Period::Month)),
        ["2026-01 free 1", "2026-01 gold 7", "2026-02 gold 10"]
    );
    assert_eq!(
        summary(
            &dir,
            &Query::during(Period::Day, at("2026-01-31T12:00:00Z"))
        ),
        ["2026-01-31 free 1", "2026-01-31 gold 7"]
    );
    let gold_hours = Query {
        since: Some(at("2026-01-31T23:30:00Z")),
        tenant: Some("gold".into()),
        ..Query::all(Period::Hour)
    };
    assert_eq!(
        summary(&dir, &gold_hours),
        ["2026-01-31 23:00 gold 2", "2026-02-01 00:00 gold 10"]
    );
}

#[test]
fn a_meter_that_is_removed_and_made_again_counts_from_zero() {
    let dir = TempDir::new().unwrap();
    let now = at("2026-05-05T05:05:05Z");
    open(&dir, 1).record(now, &[reading(1, "old", 5)]).unwrap();
    open(&dir, 1).record(now, &[]).unwrap();
    open(&dir, 1).record(now, &[reading(1, "new", 8)]).unwrap();
    assert_eq!(
        summary(&dir, &Query::all(Period::Month)),
        ["2026-05 new 8", "2026-05 old 5"]
    );
}

#[test]
fn a_full_database_takes_nothing_and_catches_up_once_there_is_room() {
    let dir = TempDir::new().unwrap();
    let now = at("2026-05-05T05:05:05Z");
    let readings: Vec<_> = (0..500).map(|n| reading(n, &format!("t{n}"), 3)).collect();
    let mut ledger = open(&dir, 1);
    ledger
        .database
        .pragma_update(None, "max_page_count", 8)
        .unwrap();
    let error = ledger.record(now, &readings).unwrap_err();
    assert!(error.to_string().contains("full"), "{error}");
    assert_eq!(read(dir.path(), &Query::all(Period::Hour)).unwrap(), []);

    open(&dir, 1).record(now, &readings).unwrap();
    let rows = read(dir.path(), &Query::all(Period::Hour)).unwrap();
    assert_eq!(rows.len(), 500);
    assert!(rows.iter().all(|row| row.counts == counts(3)));
}

#[test]
fn only_the_newest_periods_are_kept_and_the_file_stops_growing() {
    let dir = TempDir::new().unwrap();
    let mut ledger = open(&dir, 1);
    let mut time = at("2026-01-01T00:00:00Z");
    let mut sizes = Vec::new();
    for step in 1..=600 {
        time += SignedDuration::from_hours(24 * 10);
        ledger.record(time, &[reading(1, "gold", step)]).unwrap();
        sizes.push(path(dir.path()).metadata().unwrap().len());
    }
    for period in Period::ALL {
        let rows = read(dir.path(), &Query::all(period)).unwrap();
        assert_eq!(rows.len(), ledger::periods_kept(period) as usize);
        assert_eq!(rows.last().unwrap().period, period.label(time));
    }
    assert_eq!(sizes[399], sizes[599]);
}

#[test]
fn a_clock_that_leaps_ahead_erases_nothing() {
    let dir = TempDir::new().unwrap();
    let mut ledger = open(&dir, 1);
    for (time, requests) in [("2026-01-01T00:00:00Z", 1), ("2099-01-01T00:00:00Z", 2)] {
        ledger
            .record(at(time), &[reading(1, "gold", requests)])
            .unwrap();
    }
    assert_eq!(summary(&dir, &Query::all(Period::Hour)).len(), 2);
}

#[test]
fn a_newer_or_foreign_file_is_named_and_left_as_it_is() {
    let newer = TempDir::new().unwrap();
    open(&newer, 1)
        .database
        .pragma_update(None, "user_version", 2)
        .unwrap();
    let foreign = TempDir::new().unwrap();
    std::fs::write(path(foreign.path()), "tenant,requests\n".repeat(100)).unwrap();

    for (dir, cause) in [(newer, "version 2"), (foreign, "not a database")] {
        let before = std::fs::read(path(dir.path())).unwrap();
        let writing = Ledger::open(dir.path(), 1).err().unwrap();
        let reading = read(dir.path(), &Query::all(Period::Day)).unwrap_err();
        for error in [writing, reading] {
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        assert_eq!(std::fs::read(path(dir.path())).unwrap(), before);
    }
}

#[derive(Clone, Debug)]
enum Step {
    Traffic(usize, u64),
    Flush,
    Crash,
    /// A last flush, then a new set of maps.
    Detach,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..3usize, 1..50u64).prop_map(|(meter, requests)| Step::Traffic(meter, requests)),
        2 => Just(Step::Flush),
        1 => Just(Step::Crash),
        1 => Just(Step::Detach),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: proptest::test_runner::RngSeed::Fixed(58),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_crashes_and_detaches_loses_or_doubles_a_count(
        steps in prop::collection::vec(step(), 0..40),
    ) {
        let dir = TempDir::new().unwrap();
        let (mut instance, mut kernel, mut sent) = (u64::MAX, [0; 3], 0);
        let mut time = at("2026-01-31T12:00:00Z");
        let mut ledger = open(&dir, instance);
        for step in steps.into_iter().chain([Step::Flush]) {
            time += SignedDuration::from_mins(40);
            let readings = [0, 1, 2].map(|n| reading(n, "gold", kernel[n as usize]));
            match step {
                Step::Traffic(meter, requests) => {
                    kernel[meter] += requests;
                    sent += requests;
                }
                Step::Flush => ledger.record(time, &readings).unwrap(),
                Step::Crash => ledger = open(&dir, instance),
                Step::Detach => {
                    ledger.record(time, &readings).unwrap();
                    (instance, kernel) = (instance - 1, [0; 3]);
                    ledger = open(&dir, instance);
                }
            }
        }
        for period in Period::ALL {
            let mut total = UsageCounts::default();
            for row in read(dir.path(), &Query::all(period)).unwrap() {
                total += row.counts;
            }
            prop_assert_eq!(total, counts(sent));
        }
    }
}
