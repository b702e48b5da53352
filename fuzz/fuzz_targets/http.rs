#![no_main]

use throttle_common::admission::scan::Grammar;
use throttle_fuzz::assert_cuts_do_not_matter;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_cuts_do_not_matter(Grammar::Requests, input);
    assert_cuts_do_not_matter(Grammar::Responses, input);
});
