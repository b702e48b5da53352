#![no_main]

use throttle_common::admission::protocol::Declared;
use throttle_fuzz::cuts::send_whole_and_cut;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for declared in [Declared::Tls, Declared::Tcp, Declared::Auto] {
        send_whole_and_cut(declared, input);
    }
});
