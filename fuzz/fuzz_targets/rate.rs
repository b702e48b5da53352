#![no_main]

use throttle::policy::parse::{self, Unit};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for unit in [Unit::Count, Unit::Bytes] {
        if let Ok(rate) = parse::rate(text, unit) {
            assert!(rate.per_second.is_finite() && rate.per_second > 0.0);
        }
        assert_ne!(parse::amount(text, unit).ok(), Some(0));
    }
    if let Ok(share) = parse::share(text, 1.0) {
        assert!(share > 0.0 && share <= 1.0);
    }
    if let Ok(prefix) = parse::prefix(text) {
        assert_eq!(parse::prefix(&prefix.to_string()).ok(), Some(prefix));
    }
    drop((parse::duration(text), parse::port(text)));
});
