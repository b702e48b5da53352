#![no_main]

use throttle_common::admission::protocol::Declared;

libfuzzer_sys::fuzz_target!(|input: &[u8]| throttle_fuzz::cgi::survives(Declared::FastCgi, input));
