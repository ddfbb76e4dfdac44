#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| perfbee_fuzz::verifier_log(data));
