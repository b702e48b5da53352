#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut total = 0;
    drop(throttle::replay::capture::read(file, |_, _, frame| {
        total += frame.len();
    }));
    assert!(total <= file.len());
});
