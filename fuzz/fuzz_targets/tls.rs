#![no_main]

use throttle_common::admission::layout::rules::protocol;
use throttle_fuzz::cuts::send_whole_and_cut;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for declared in [protocol::TLS, protocol::TCP, protocol::AUTO] {
        send_whole_and_cut(declared, input);
    }
});
