#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    throttle_fuzz::conversation::run(script);
});
