#![no_main]

use throttle::policy::Policy;
use throttle::policy::tables::admission::{Ids, compile};
use throttle::text::is_unprintable;
use throttle_common::hash::Key;

// As a fleet's policy, which may name no file to read.
libfuzzer_sys::fuzz_target!(|text: &str| {
    match Policy::parse_for_fleet("fuzz", text) {
        Ok(policy) => {
            let ids = Ids::default().assigned(&policy);
            compile(&policy, &ids, Key([3, 5, 7, 11]));
        }
        Err(error) => assert!(!error.to_string().replace('\n', "").contains(is_unprintable)),
    }
});
