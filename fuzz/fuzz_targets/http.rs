#![no_main]

use throttle_common::admission::protocol::Declared;
use throttle_fuzz::cuts::send_whole_and_cut;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [whole, cut] = send_whole_and_cut(Declared::Http, input).map(|it| it[0] + it[1]);
    // After bytes that make no sense, the start of a segment may be taken for a request's.
    assert!(cut >= whole, "cutting a stream hid a request");
});
