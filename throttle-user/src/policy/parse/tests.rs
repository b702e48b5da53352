//! Properties of the parsers, over seeded random input.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const PERIODS: &[(&str, f64)] = &[
    ("s", 1.0),
    ("sec", 1.0),
    ("Second", 1.0),
    ("10s", 10.0),
    ("m", 60.0),
    ("min", 60.0),
    ("h", 3_600.0),
    ("day", 86_400.0),
];
const COUNTS: &[(&str, f64)] = &[
    ("", 1.0),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("req", 1.0),
    ("k requests", 1e3),
];
const SIZES: &[(&str, f64)] = &[
    ("B", 1.0),
    ("kB", 1e3),
    ("MB", 1e6),
    ("KiB", 1_024.0),
    ("MiB", 1_048_576.0),
    ("kbit", 125.0),
    ("Mbit", 125e3),
];
/// Pieces of rates, so that random text gets past the first check.
const NEARLY_A_RATE: &str = "[-+ ]?([0-9]{1,22}|[.,_e]|inf|NaN){0,4} ?(k|M|Gi|b|B|bit|é|ps){0,2}(/| per )?([0-9]{0,22}(s|ns|min|day|y)?)";

fn suffixes() -> impl Strategy<Value = (Unit, (&'static str, f64))> {
    prop_oneof![
        (Just(Unit::Count), select(COUNTS)),
        (Just(Unit::Bytes), select(SIZES))
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 1_000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_rate_is_its_number_times_its_scale_over_its_period(
        hundredths in 100..10_000_000_u32,
        (unit, (suffix, scale)) in suffixes(),
        (period, seconds) in select(PERIODS),
        space in " ?",
        over in select(&["/", " / ", " per "][..]),
    ) {
        let number = f64::from(hundredths) / 100.0;
        let parsed = rate(&format!("{number}{space}{suffix}{over}{period}"), unit).unwrap();
        let expected = number * scale / seconds;
        prop_assert!((parsed.per_second / expected - 1.0).abs() < 1e-12);
        prop_assert!(parsed.burst >= 1 && (parsed.burst as f64 - number * scale).abs() < 1.0);
    }

    #[test]
    fn a_whole_amount_is_exactly_the_burst(hundreds in 1..1_000_000_u64, (period, _) in select(PERIODS)) {
        let text = format!("{}.{}k/{period}", hundreds / 10, hundreds % 10);
        prop_assert_eq!(rate(&text, Unit::Count).unwrap().burst, hundreds * 100);
    }

    #[test]
    fn a_printed_rate_reads_back_the_same(power in -4.9..11.9_f64) {
        let original = crate::policy::Rate::per_second(10_f64.powf(power));
        let parsed = rate(&original.to_string(), Unit::Count).unwrap();
        prop_assert!((parsed.per_second / original.per_second - 1.0).abs() < 0.01);
    }

    #[test]
    fn any_text_is_a_usable_rate_or_one_harmless_line(
        text in prop_oneof![NEARLY_A_RATE, ".*"],
        unit in select(&[Unit::Count, Unit::Bytes][..]),
    ) {
        match rate(&text, unit) {
            Ok(rate) => prop_assert!(rate.per_second.is_normal() && rate.per_second > 0.0 && rate.burst >= 1),
            Err(error) => prop_assert!(!error.to_string().contains(crate::text::is_unprintable)),
        }
        prop_assert!(amount(&text, unit).ok().is_none_or(|amount| amount >= 1));
        prop_assert!(share(&text, 1.0).ok().is_none_or(|share| share > 0.0 && share <= 1.0));
        prop_assert!(duration(&text).ok().is_none_or(|duration| duration <= MAX_DURATION));
    }

    #[test]
    fn a_prefix_holds_its_address_in_the_family_that_packets_have(ip: std::net::IpAddr, length in 0..=128_u8) {
        if let Ok(parsed) = prefix(&format!("{ip}/{length}")) {
            prop_assert_eq!(parsed, parsed.trunc());
            prop_assert!(parsed.contains(&ip) || parsed.contains(&ip.to_canonical()));
        } else {
            prop_assert!(ip.is_ipv4() && length > 32);
        }
    }
}
